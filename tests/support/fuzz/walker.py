"""Runs the walker, under sanitizers, over spoilt ELF files and spoilt memory of real interpreters.

Addresses differ from run to run, so a seed may have to be repeated before it finds the same fault in memory.
"""

import os
import platform
import resource
import subprocess
from pathlib import Path

from support.interpreters import WALKED, installed
from support.once import once
from support.running import PROGRAMS

NATIVE = PROGRAMS.parent.parent / "src/pyprof/native"
WRAPPED = "-Wl,--wrap=process_vm_readv,--wrap=memory_at,--wrap=memory_in_heap,--wrap=mempcpy,--wrap=elf_read"
# Without -no-pie, older sanitizers crash at random where the kernel spreads addresses widely.
SANITIZED = ["-g", "-no-pie", "-D_GNU_SOURCE", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]


def _build(folder):
    sources = [
        *NATIVE.glob("base/*.c"),
        *NATIVE.glob("walk/*.c"),
        NATIVE / f"walk/arch/{platform.machine()}.c",
    ]
    gcc = ["gcc", *SANITIZED, "-fno-builtin-mempcpy", f"-I{NATIVE}"]
    subprocess.run([*gcc, "-c", *sources], check=True, cwd=folder)
    for name, more in ("walk_harness", []), ("walk_memory_harness", [WRAPPED]):
        command = [*gcc, *more, *sorted(folder.glob("*.o")), PROGRAMS / f"{name}.c", "-o", folder / name]
        subprocess.run(command, check=True)


def harness(name):
    return once("walk harnesses", _build) / name


def run(name, *arguments):
    """What a harness prints. The sanitizer reserves terabytes, so it is held to resident memory instead."""
    done = subprocess.run(
        [harness(name), *map(str, arguments)],
        capture_output=True,
        encoding="utf-8",
        env=os.environ | {"ASAN_OPTIONS": "hard_rss_limit_mb=600:quarantine_size_mb=32"},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (resource.RLIM_INFINITY,) * 2),
    )
    assert (done.returncode, done.stderr) == (0, ""), f"status {done.returncode}\n{done.stderr}"
    return done.stdout


def read_spoilt_memory(python, seed, rounds, *arguments):
    """The names of the frames in sound memory, and how many rounds read something else."""
    printed = run("walk_memory_harness", seed, rounds, python, "-S", PROGRAMS / "walk_at_rest.py", *arguments)
    *names, changed = printed.split()
    return names, int(changed)


def prepare(folder):
    subprocess.run(
        ["gcc", "-O2", "-rdynamic", PROGRAMS / "stacks_native.c", "-o", folder / "program"], check=True
    )
    libc = subprocess.check_output(["gcc", "-print-file-name=libc.so.6"], text=True).strip()
    pythons = [path for version, path in installed().items() if version in WALKED]
    harness("walk_harness")
    return [folder / "program", harness("walk_harness"), Path(libc)], pythons


def trial(dice, prepared):
    (files, pythons), seed = prepared, dice.randrange(10**9)
    if dice.randrange(3):
        print("the memory of", python := dice.choice(pythons))
        read_spoilt_memory(python, seed, 300)
    else:
        print("the file", file := dice.choice(files + pythons[-2:]))
        run("walk_harness", "mutate", file, 300, seed)
