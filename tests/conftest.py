import compileall
import contextlib
import os
import re
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

import pyprof
from support.nobody import Nobody
from support.once import ROOT, once
from support.optional import tool
from support.running import PROGRAMS

pytest_plugins = ["support.optional", "support.scheduling", "support.skips"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

SELF_CONTAINED = re.compile(r"-(shared|static|pie|no-pie|fPI[CE]|s|O\d|D[\w=]+|l(dl|m)|foptimize-[a-z-]+)")
"""Compiler flags that read and write no file of the test's own, so that one build serves the whole run."""


def pytest_configure(config):
    # nohup, or a shell that runs a command in the background, ignores these. Every child would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for number in (signal.SIGQUIT, signal.SIGHUP, signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)  # Unlike SIG_IGN, a handler ends at an exec.
    os.environ.pop("DEBUGINFOD_URLS", None)  # Some distributions set it, and no test may use the network.
    if not hasattr(config, "workerinput"):
        # Under PYTHONDONTWRITEBYTECODE, every start of the command would compile the package again.
        compileall.compile_dir(pyprof.__path__[0], quiet=2)
        shared = os.environ[ROOT] = tempfile.mkdtemp(prefix="pyprof-tests-")
        os.chmod(shared, 0o711)  # Some tests run as another user, to whom pytest's own folders are closed.
        os.environ["PYPROF_INDEX_CACHE"] = f"{shared}/indexes"  # Or each recording indexes libc's DWARF.
        for variable in ("DOCKER_HOST", "CONTAINER_HOST", "CONTAINER_RUNTIME_ENDPOINT"):
            os.environ[variable] = (
                f"unix://{shared}/no-daemon"  # -a asks these of a name that no process has.
            )
        config.add_cleanup(lambda: shutil.rmtree(shared, ignore_errors=True))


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
        compiler = tool("g++") if source.endswith(".cpp") else "gcc"
        usual = ["-O2", "-g", "-fomit-frame-pointer", "-fno-optimize-sibling-calls", "-pthread"]
        command = [compiler, *usual, str(PROGRAMS / source), *map(str, flags), "-o"]
        if "/" in source or not all(SELF_CONTAINED.fullmatch(str(flag)) for flag in flags):
            subprocess.run([*command, path], check=True)
        else:
            built = once(command, lambda folder: subprocess.run([*command, folder / "built"], check=True))
            path.unlink(missing_ok=True)
            shutil.copy(built / "built", path)
        return path

    return build


@pytest.fixture(scope="session")
def installed_for_nobody():
    return Nobody(once("nobody", Nobody))


@pytest.fixture
def nobody(installed_for_nobody, in_empty_directory, monkeypatch):
    """Also moves to an empty directory in which that user can write."""
    directory = Path(tempfile.mkdtemp(dir=installed_for_nobody.home))
    directory.chmod(0o777)
    monkeypatch.chdir(directory)
    return installed_for_nobody
