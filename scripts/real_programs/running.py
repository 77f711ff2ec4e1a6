"""Runs a command in one of four ways: without pyprof, bare, under all instruments, or attached."""

import contextlib
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

from pyprof.bundle.reader import Bundle
from pyprof.instruments.catalog import INSTRUMENTS

WORKLOADS = Path(__file__).resolve().parent.with_name("workloads")
EVERYTHING = ["-T", "0", "-allthreadstates", *(f"-{entry.name}" for entry in INSTRUMENTS)]
FAILURES = {"instrument-failed", "naming-failed"}
PATIENCE_SECONDS = 600


class CheckError(Exception):
    """A run gave no results to compare."""


def tool(name: str) -> str:
    if path := shutil.which(name):
        return path
    raise CheckError(f"{name} is not on PATH: install it")


def wait_until(is_so: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + 60
    while not is_so():
        if time.monotonic() > deadline:
            raise CheckError(f"waited a minute for {what}")
        time.sleep(0.02)


class Run:
    """One run, in a folder of its own. The program's output and pyprof's go to logs there."""

    def __init__(self, way: str, folder: Path, python: str) -> None:
        self.way, self.folder = way, folder
        self.python = python
        """The one that has the program installed."""
        self.seconds = 0.0
        """With pyprof's start and its summaries."""
        self.bundle = folder / "recording.dtps"
        self._pyprof = [sys.executable, "-m", "pyprof", "-d", str(folder), "-o", self.bundle.stem]
        folder.mkdir(parents=True)

    def to_its_end(self, command: Sequence[str]) -> str:
        """Returns the exit status."""
        with self.started(command) as process:
            return self.status_of(process)

    @contextlib.contextmanager
    def started(self, command: Sequence[str], descriptors: Sequence[int] = ()) -> Iterator[psutil.Popen]:
        launcher = {"bare": self._pyprof, "all": self._pyprof + EVERYTHING}.get(self.way, [])
        began = time.monotonic()
        with self._process([*launcher, *command], "run", descriptors) as process:
            yield process
        self.seconds = time.monotonic() - began

    @contextlib.contextmanager
    def attached(self, pid: int) -> Iterator[None]:
        """Records a started server for the length of the block, if that is the way."""
        if self.way != "attached":
            yield
            return
        with self._process([*self._pyprof, *EVERYTHING, "-a", str(pid)], "attach") as pyprof:
            wait_until(lambda: "recording" in self.log("attach.err") or pyprof.poll(), "pyprof to attach")
            yield
            pyprof.send_signal(signal.SIGINT)
            if self.status_of(pyprof) != "0":
                raise CheckError(f"pyprof -a failed: {self.log('attach.err')}")

    def status_of(self, process: psutil.Popen) -> str:
        try:
            return str(int(process.wait(PATIENCE_SECONDS)))
        except psutil.TimeoutExpired:
            raise CheckError(f"{self.way}: still running after {PATIENCE_SECONDS} s") from None

    def beside(self, command: list[str], log: str) -> contextlib.AbstractContextManager[psutil.Popen]:
        """Runs something that the program needs for the length of the block, and does not record it."""
        return self._process(command, log)

    def program(self, launched: psutil.Popen) -> psutil.Process:
        """The launched process itself, or the child of pyprof that is the program."""
        if self.way == "without":
            return launched
        with contextlib.closing(Bundle(self.bundle)) as bundle:
            return next(each for each in launched.children() if each.pid == bundle.processes[0].pid)

    def server(self, launched: psutil.Popen) -> psutil.Process:
        """The launched process, or the one below it, that the file pid names."""
        pid = int(self.log("pid"))
        return next(each for each in [launched, *launched.children()] if each.pid == pid)

    def log(self, name: str) -> str:
        return (self.folder / name).read_text(errors="replace")

    def recorded(self) -> tuple[int, float]:
        """How many processes, for how many seconds. Equal results prove nothing if pyprof gave up."""
        with contextlib.closing(Bundle(self.bundle)) as bundle:
            failures = [notice.message for notice in bundle.warnings if notice.code in FAILURES]
            if failures or not bundle.recording.complete:
                raise CheckError(f"{self.way}: the recording is not whole. {' '.join(failures)}")
            return len(bundle.processes), bundle.recording.duration_ns / 1e9

    @contextlib.contextmanager
    def _process(self, words: list[str], log: str, descriptors: Sequence[int] = ()) -> Iterator[psutil.Popen]:
        with open(self.folder / f"{log}.out", "w") as out, open(self.folder / f"{log}.err", "w") as err:
            process = psutil.Popen(
                words, cwd=self.folder, stdin=subprocess.DEVNULL, stdout=out, stderr=err, pass_fds=descriptors
            )
        try:
            yield process
        finally:
            if process.is_running():
                for each in [*process.children(recursive=True), process]:
                    with contextlib.suppress(psutil.NoSuchProcess):
                        each.kill()
                process.wait()


@dataclass(frozen=True)
class Program:
    name: str
    results: Callable[[Run], dict[str, str]]
    ways: tuple[str, ...] = ("bare", "all")
    excuse: Callable[[str], str | None] = lambda name: None
    """Why a result may differ under the instruments that run inside the target."""
    again: Callable[[Run, list[str]], dict[str, str]] | None = None
    """Gets some results anew, where they can depend on timing."""
    has_hot_function: bool = False
    """Whether it calls one of workloads/planted, so that pyprof's answer can be checked."""
