"""libsampler, which samples, stops, scans and attaches, under AddressSanitizer, UBSan and ThreadSanitizer."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile

from support import sanitized
from support.once import once
from support.optional import runtime_for
from support.puppets import BUNDLE, TRIGGERS, Puppet, flags, processes, puppet_command, rows
from support.running import PROGRAMS, count, exported, folded, wait_until

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600), pytest.mark.parametrize("way", ["bpf", *TRIGGERS])]

SANITIZERS = {"libasan": "address,undefined", "libtsan": "thread"}
TIME = ["-timeprofiler", "-allthreadstates", "-activitymonitor"]
MAIN = """
import sys
sys.path.insert(0, sys.argv.pop(1))
from pyprof.native.files import SAMPLER
assert str(SAMPLER).startswith(sys.path[0])
from pyprof.cli.main import main
main()
"""


def loader():
    with open(sys.executable, "rb") as file:
        return next(ELFFile(file).iter_segments("PT_INTERP")).get_interp_name()


@pytest.fixture(params=SANITIZERS)
def record(request, start, way, tmp_path):
    """Starts a pyprof that has that build. A finding fails the test."""
    flag = f"-fsanitize={SANITIZERS[request.param]}"
    runtime_for(flag)
    folder = once(flag, lambda folder: sanitized.install(folder, "libsampler", ["-O0", "-g", flag]))
    # The loader's option, unlike LD_PRELOAD, does not reach the target. Older sanitizers need setarch -R.
    command = ["setarch", "-R", loader(), "--preload", sanitized.runtime(request.param), sys.executable]
    log = f"log_path={tmp_path}/finding"
    settings = {"ASAN_OPTIONS": f"{log}:detect_leaks=0", "UBSAN_OPTIONS": f"{log}:print_stacktrace=1"}
    settings["TSAN_OPTIONS"] = f"{log}:atexit_sleep_ms=0"

    def record(*arguments):
        words = [*command, "-c", MAIN, folder, "-T", 0, "-o", BUNDLE.stem, *flags(way), *arguments]
        return start(*words, env=os.environ | settings, stderr=subprocess.PIPE)

    yield record
    assert not (findings := "".join(map(Path.read_text, tmp_path.glob("finding.*")))), findings


def finish(recorder):
    printed, said = recorder.communicate(timeout=150)
    assert recorder.returncode == 0, said
    assert "Sanitizer" not in said and "runtime error" not in said, said
    assert not rows("SELECT * FROM warnings WHERE code GLOB '*-failed'")
    return printed


def test_a_launch_with_threads_waits_children_and_system_calls(record, way):
    events = ["-counters", "-eventprofiler", "-pmc", "page-faults"] * (way != "ptrace")
    puppet = Puppet(recorder := record(*TIME, "-systemtrace", *events, *puppet_command()))
    puppet.ask("[in_thread(spin, 0.02) for _ in range(3)], in_thread(signal.pause), time.sleep(0.1)")
    child = puppet.ask("os.waitpid(fork(lambda: spin(0.05)), 0)[0]")
    puppet.ask("subprocess.call(['sh', '-c', 'sleep 0.05; exit']), hold(20), copy(20)")
    wait_until(lambda: puppet.ask("spin(0.05)") and rows("SELECT 1 FROM functions WHERE name = 'spin'"))
    puppet.ask("[os.getppid() for _ in range(100)]")
    finish(recorder)
    assert child in processes()
    assert rows("SELECT 1 FROM waits WHERE reason = 'sleep'")
    assert exported(BUNDLE)["processes"][0]["syscalls"]["getppid"]["calls"] == 100


def test_fragile_calls_of_a_native_program(record, build):
    script = '"$0" write pipe writev && "$0" exec 3; echo $?'
    printed = finish(record(*TIME, "sh", "-c", script, build("fragile.c")))
    assert '{"cut": 0, "reader": 0}' in printed and printed.endswith("\n7\n")
    assert count(folded(BUNDLE), "main") > 0


def test_an_attach_with_tasks_and_a_leak_scan(record, start):
    target = start(sys.executable, PROGRAMS / "everyday.py", "serve", ready=True)
    recorder = record(*TIME, "-leaks", "-a", target.pid)
    assert "recording" in recorder.stderr.readline()
    for table in ("samples", "task_waits", "heap_sites"):
        wait_until(lambda: rows(f"SELECT 1 FROM {table}"), 90)  # noqa: B023
    recorder.send_signal(signal.SIGINT)
    finish(recorder)
    assert exported(BUNDLE)["processes"][0]["leaks"]["scan"] == "running"
    assert target.poll() is None
