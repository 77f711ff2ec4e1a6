"""The recorder that `pyprof.record` starts. It prints the bundle's path once it records, and "finished"."""

import contextlib
import json
import os
import signal
import sys

from pyprof import seccomp
from pyprof.cli import planning
from pyprof.cli.parsing import parse
from pyprof.cli.scanning import scan
from pyprof.errors import PyprofError, UsageError
from pyprof.instruments import catalog
from pyprof.recording.observer import Started
from pyprof.recording.recorder import record
from pyprof.text import printable

_THREAD_STATES = "allthreadstates"


class _Handshake:
    def __init__(self) -> None:
        self._unsent = ""

    def started(self, started: Started) -> None:
        self._unsent = json.dumps(str(started.bundle))

    def progress(self, elapsed_ns: int) -> None:
        if self._unsent:
            _tell(self._unsent)
            self._unsent = ""

    def say(self, message: str) -> None:
        print(message, file=sys.stderr)

    def suspended(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def stopped(self) -> None:
        pass

    def prepare_ending(self) -> None:
        pass


def main() -> None:
    pid, name, directory, more_flags, *instruments = sys.argv[2:]
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    sys.stdin.readline()
    try:
        seccomp.guard()
        flags = [*_instrument_flags(instruments), "-T", "0", "-d", directory, "-o", name, "-a", pid]
        flags += json.loads(more_flags)
        plan = planning.plan_of(parse(scan(flags)))._replace(is_block=True)
        record(plan, catalog.load(plan.instruments), _Handshake())
    except PyprofError as error:
        sys.exit(str(error))
    _tell("finished")


def _instrument_flags(names: list[str]) -> list[str]:
    known = [*(entry.name for entry in catalog.INSTRUMENTS), _THREAD_STATES]
    chosen = [name.lstrip("-").lower() for name in names]
    for name in chosen:
        if name not in known:
            raise UsageError(f"there is no instrument '{printable(name)}'. Choose from: {', '.join(known)}.")
    usual = [*(entry.name for entry in catalog.INSTRUMENTS if entry.in_bare_launch), _THREAD_STATES]
    return [f"-{name}" for name in chosen or usual]


def _tell(line: str) -> None:
    try:
        os.write(1, f"{line}\n".encode())
    except BrokenPipeError:  # The process has died, and the bundle is all the more wanted.
        return
