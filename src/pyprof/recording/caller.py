"""The environment and the signals that pyprof was started with, which a launched program must get.

native/launcher/launcher.c notes them before Python starts, and explains the format.
"""

import os
import signal
from pathlib import Path
from typing import NamedTuple

_NOTE = b"PYPROF_CALLER"
IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)
"""Before pyprof's first line runs, with no record of how they were."""


class Caller(NamedTuple):
    environment: dict[bytes, bytes]
    ignored: frozenset[int] | None = None
    """None under ``python -m pyprof``, where no launcher has noted the signals."""
    blocked: frozenset[int] = frozenset()

    @classmethod
    def read(cls) -> "Caller":
        # Not os.environ: Python adds LC_CTYPE to that when the locale is C.
        own = _variables(Path("/proc/self/environ").read_bytes().split(b"\0"))
        pid, *masks = own.get(_NOTE, b"").split(b":")
        if pid != b"%d" % os.getpid():
            return cls(own)
        notes = sorted((name for name in own if name.startswith(_NOTE + b"_")), key=lambda n: (len(n), n))
        return cls(_variables([own[name] for name in notes]), *map(_signals, masks))

    def restore_signals(self) -> None:
        """For a child of pyprof that is about to exec."""
        if self.ignored is None:
            for number in IGNORED_BY_PYTHON:
                signal.signal(number, signal.SIG_DFL)
            return
        for each in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
            signal.signal(each, signal.SIG_IGN if each in self.ignored else signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, self.blocked)


def _variables(entries: list[bytes]) -> dict[bytes, bytes]:
    parts = (entry.partition(b"=") for entry in entries)
    return {name: value for name, found, value in parts if name and found}


def _signals(mask: bytes) -> frozenset[int]:
    return frozenset(number for number in signal.valid_signals() if int(mask, 16) >> (number - 1) & 1)
