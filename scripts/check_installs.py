"""Installs pyprof in two roots of Debian 11 that have conda-forge's Python 3.11, and uses it there.

    scripts/release
    .venv/bin/python scripts/check_installs.py [wheel] [source]

wheel:  the root has no compiler. An ordinary user profiles a program with the wheel from dist/, and this
        machine's pyprof attaches -allocations to a process there.
source: the root also has gcc. The README's first commands run as they are typed.

It needs Debian, root and micromamba. pip in a root installs from wheels that were downloaded outside it.
"""

import argparse
import contextlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import pyprof
from machines import debian

PROJECT = Path(__file__).absolute().parents[1]
_BASE = ["bash", "coreutils", "dash"]
_NOBODY = "65534:65534"
_ENVIRONMENT = ["PATH=/opt/python/bin:/usr/bin", "HOME=/tmp", "PIP_NO_INDEX=1", "PIP_FIND_LINKS=/wheels"]
_ENTER = (
    'mount -t proc proc "$0/proc" && mount --rbind /dev "$0/dev" && mount --rbind /sys "$0/sys" && exec "$@"'
)
_SLOW_LINE = "if word not in seen"
_BLOCK_BYTES = 1 << 20
_ALLOCATING = f"""
import select, sys
def remember():
    return bytearray({_BLOCK_BYTES})
print("ready", flush=True)
while not select.select([sys.stdin], [], [], 0.01)[0]:
    remember()
"""


def expect(is_true: object, claim: str, said: str = "") -> None:
    if not is_true:
        raise SystemExit(f"{said}\nFAILED: {claim}")
    print(f"passed: {claim}", flush=True)


def conda_python() -> Path:
    def fetch(folder: Path) -> None:
        create = ["micromamba", "create", "--quiet", "--yes", "--channel", "conda-forge"]
        subprocess.run([*create, "--prefix", folder, "python=3.11", "pip"], check=True)
        (folder / "bin/pip").write_text('#!/bin/sh\nexec /opt/python/bin/python -m pip "$@"\n')  # It moves.

    return debian.cached("conda-python-3.11", fetch)


@contextlib.contextmanager
def new_root(name: str, packages: list[str]) -> Iterator[Path]:
    base = debian.cached(f"root-bullseye-{name}", partial(debian.userland, "bullseye", "amd64", packages))
    settings = tomllib.loads((PROJECT / "pyproject.toml").read_text())
    wanted = settings["project"]["dependencies"] + settings["build-system"]["requires"]
    platforms = [f"--platform={tag}_x86_64" for tag in ("manylinux_2_28", "manylinux2014")]
    with tempfile.TemporaryDirectory() as work:
        root = Path(work, "root")
        shutil.copytree(base, root, symlinks=True)
        shutil.copytree(conda_python(), root / "opt/python", symlinks=True)
        for folder in ("dev", "proc", "sys", "tmp"):
            (root / folder).mkdir(exist_ok=True)
        (root / "tmp").chmod(0o1777)
        download = ["download", "--quiet", "--only-binary=:all:", "--python-version=3.11", *platforms]
        subprocess.run(
            [sys.executable, "-m", "pip", *download, "--dest", root / "wheels", *wanted], check=True
        )
        yield root


def inside(root: Path, *command: str, user: str = "0:0") -> list[str | Path]:
    """A command whose mounts end with it."""
    entered = ["chroot", f"--userspec={user}", root, "/usr/bin/env", "-i", *_ENVIRONMENT, *command]
    return ["unshare", "--mount", "sh", "-c", _ENTER, root, *entered]


def type_in(root: Path, folder: str, line: str, user: str = "0:0") -> str:
    command = inside(root, "bash", "-c", f"cd {folder} && {line}", user=user)
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    expect(done.returncode == 0, line, done.stdout)
    return done.stdout


def check_wheel() -> None:
    wheels = list(PROJECT.glob("dist/*x86_64.whl"))
    expect(wheels, "scripts/release has made a wheel")
    with new_root("bare", _BASE) as root:
        type_in(root, "/", "! type gcc && ! type cc")
        shutil.copy(wheels[0], root / "tmp")
        shutil.copy(PROJECT / "examples/concordance.py", root / "tmp")
        type_in(root, "/tmp", f"pip install {wheels[0].name}")
        for flags in ("", "-allocations -timeprofiler "):
            said = type_in(root, "/tmp", f"pyprof {flags}python3 concordance.py", _NOBODY)
            expect(_SLOW_LINE in said, "it names the slow line", said)
        expect(re.search(r"Allocations: .* in words_of", said), "it names what allocates", said)
        check_attach(root)


def check_attach(root: Path) -> None:
    command = inside(root, "python3", "-c", _ALLOCATING, user=_NOBODY)
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as target:
        assert target.stdout
        target.stdout.readline()
        attach = [Path(sys.executable).with_name("pyprof"), "-allocations", "-T", "1", "-a", str(target.pid)]
        done = subprocess.run([*attach, "-o", "attached"], cwd=root.parent, capture_output=True, text=True)
    expect(done.returncode == target.returncode == 0, "an attach from outside harms nothing", done.stderr)
    functions = pyprof.open(root.parent / "attached.dtps").profile("allocated").functions()
    total = sum(row.total for row in functions if row.function == "remember")
    expect(total >= _BLOCK_BYTES, "it sees the function that allocates", done.stderr)


def check_source() -> None:
    lines = (PROJECT / "README.md").read_text().split("```")[1].strip().splitlines()
    files = subprocess.check_output(["git", "ls-files", "-z"], cwd=PROJECT, text=True).split("\0")[:-1]
    with new_root("gcc", [*_BASE, "gcc", "libc6-dev"]) as root:
        (root / "pyprof").mkdir()
        subprocess.run(["cp", "--parents", "-t", root / "pyprof", *files], cwd=PROJECT, check=True)
        said = [type_in(root, "/pyprof", line) for line in lines][-1]
        expect(_SLOW_LINE in said, "it names the slow line", said)


def main() -> None:
    checks = {"wheel": check_wheel, "source": check_source}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("checks", nargs="*", metavar="CHECK", help=", ".join(checks))
    chosen = parser.parse_args().checks or list(checks)
    if unknown := set(chosen) - set(checks):
        parser.error(f"no check is called {unknown.pop()}")
    if os.geteuid():
        parser.error("it needs root, to enter the roots that it makes")
    for name in chosen:
        checks[name]()


if __name__ == "__main__":
    main()
