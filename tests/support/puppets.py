"""Drives programs/puppet.py, and a pyprof that records it, through handshakes."""

import contextlib
import json
import os
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from pyprof.recording import access, bpf_access
from support.interpreters import python
from support.running import PROGRAMS, PYPROF, NotMadeYet, reading, wait_until

PUPPET = PROGRAMS / "puppet.py"
BUNDLE = Path("out.dtps")
TRIGGERS = ["perf", "ptrace"]
WAYS = [*TRIGGERS, "py-spy"]


def flags(way):
    """The options that make pyprof sample in one of WAYS, or by bpf."""
    if refusal := {"bpf": bpf_access.refusal, "perf": access.perf_events}.get(way, access.stopping_threads)():
        pytest.skip(f"this machine cannot sample by {way}: {refusal.cause}")
    return ["--sampler", "py-spy"] if way == "py-spy" else ["--trigger", way]


def needs(*prefix):
    """A command prefix such as unshare or setpriv, if it works here."""
    if os.geteuid() and any(word.startswith("--bounding-set") for word in prefix):
        pytest.skip("only root has capabilities to drop")  # For other users, setpriv does nothing.
    with contextlib.suppress(FileNotFoundError):
        if subprocess.run([*prefix, "true"], capture_output=True).returncode == 0:
            return list(prefix)
    pytest.skip(f"this machine or user cannot run {' '.join(prefix)}")


def as_if_under_yama():
    """A command prefix under which pyprof reads that Yama's scope is 1, and lacks CAP_SYS_PTRACE."""
    settings = "/proc/sys/kernel"
    mock = f"mount -t tmpfs none {settings} && mkdir {settings}/yama && echo 1 >{settings}/yama/ptrace_scope"
    without_capability = ["setpriv", "--bounding-set=-sys_ptrace", "--inh-caps=-sys_ptrace"]
    return needs("unshare", "--mount", "sh", "-c", f'{mock} && exec "$@"', "sh", *without_capability)


def puppet_command(*arguments, version=None):
    return [python(version) if version else sys.executable, "-S", PUPPET, *arguments]


class Puppet:
    """`process` is the puppet, or whatever launched it with the same streams."""

    def __init__(self, process):
        self.process = process
        self.pid = self.answer()

    def answer(self):
        line = self.process.stdout.readline()
        assert line.startswith("= "), line or (self.process.stderr and self.process.stderr.read())
        return json.loads(line[2:])

    def tell(self, expression):
        print(expression, file=self.process.stdin, flush=True)

    def ask(self, expression):
        self.tell(expression)
        return self.answer()


def record(start, *arguments, prefix=(), **options):
    """Starts pyprof, which writes BUNDLE."""
    return start(*prefix, PYPROF, "-o", BUNDLE.stem, *arguments, stderr=subprocess.PIPE, **options)


def attach(start, pid, *arguments, **options):
    """Returns once the recording is under way."""
    recorder = record(start, "-T", 0, *arguments, "-a", pid, **options)
    line = recorder.stderr.readline()
    assert "recording" in line, line
    wait_until(lambda: rows("SELECT 1 FROM recording WHERE end_ns > start_ns"))
    return recorder


def finish(recorder, status=0):
    """Waits for pyprof, and returns what it said."""
    assert recorder.wait(60) == status, recorder.poll() is not None and _said(recorder)
    said = _said(recorder)
    assert "Traceback" not in said, said
    return said


def _said(recorder):
    """Without waiting for the end of the stream, which the target may hold open."""
    os.set_blocking(recorder.stderr.fileno(), False)
    return (recorder.stderr.buffer.read() or b"").decode(errors="replace")


def rows(query, bundle=BUNDLE):
    """From the bundle's documented tables, also while they are being written."""
    for file in Path(bundle).glob("*.sqlite"):
        with contextlib.suppress(NotMadeYet), reading(file) as database:
            cursor = database.execute(query)
            names = [column[0] for column in cursor.description]
            return [SimpleNamespace(**dict(zip(names, row, strict=True))) for row in cursor]
    return []


def processes(bundle=BUNDLE):
    """By pid, in order of ID, each with its number of samples."""
    samples = "SELECT count(*) FROM samples JOIN threads t ON t.id = thread WHERE t.process = p.id"
    return {
        row.pid: row for row in rows(f"SELECT *, ({samples}) samples FROM processes p ORDER BY id", bundle)
    }


def is_complete(bundle=BUNDLE):
    return rows("SELECT complete FROM recording", bundle)[0].complete == 1


def await_samples():
    """Returns once the bundle has more samples than it had."""

    def samples():
        return rows("SELECT count(*) n FROM samples")[0].n

    before = samples()
    wait_until(lambda: samples() > before)


def state(pid):
    """The kernel's letter; X for a process that is gone."""
    try:
        return re.search(r"State:\s(.)", Path(f"/proc/{pid}/status").read_text())[1]
    except OSError:
        return "X"


def has_ended(pid):
    return state(pid) in "XZ"


def helpers_of(recorder, target):
    return [child.pid for child in psutil.Process(recorder.pid).children(True) if child.pid != target]
