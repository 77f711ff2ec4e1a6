import contextlib
import os
import signal
import subprocess

import pytest
from hypothesis import settings

from support.running import PROGRAMS

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def in_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def start():
    """Starts a process in a group of its own, which is killed after the test.

    With `ready`, waits for the first line that it prints.
    """
    started = []

    def start(*command, ready=False, **options):
        options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, **options}
        started.append(subprocess.Popen(list(map(str, command)), start_new_session=True, **options))
        if ready:
            assert started[-1].stdout.readline()
        return started[-1]

    yield start
    for process in started:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        with contextlib.suppress(BrokenPipeError), process:
            pass


@pytest.fixture
def build(tmp_path):
    """Compiles a file of tests/programs with optimisation and no frame pointers."""

    def build(source, *flags, output=None):
        path = tmp_path / (output or source.rsplit(".", 1)[0])
        compiler = "g++" if source.endswith(".cpp") else "gcc"
        usual = ["-O2", "-g", "-fomit-frame-pointer", "-fno-optimize-sibling-calls", "-pthread"]
        subprocess.run([compiler, *usual, PROGRAMS / source, *flags, "-o", path], check=True)
        return path

    return build
