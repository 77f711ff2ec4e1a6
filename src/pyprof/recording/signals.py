"""Turns pyprof's signals into something that its loop can wait for."""

import contextlib
import os
import select
import signal
from collections.abc import Iterable
from typing import Self

ENDING = (
    signal.SIGINT,
    signal.SIGTERM,
    signal.SIGHUP,
    signal.SIGQUIT,
    signal.SIGUSR1,
    signal.SIGUSR2,
    signal.SIGALRM,
)
"""Sent by people and job schedulers, and fatal by default. They are meant for a launched program."""


class Signals:
    def __init__(self, others: Iterable[int]) -> None:
        self._numbers = (*ENDING, *others)

    def __enter__(self) -> Self:
        self._reading, self._writing = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(self._writing, warn_on_full_buffer=False)
        # A shell starts background jobs with SIGINT ignored, yet kill -INT is how a script ends one.
        self._before = {
            number: signal.signal(number, _only_wake)
            for number in self._numbers
            if number == signal.SIGINT or signal.getsignal(number) != signal.SIG_IGN
        }
        return self

    def __exit__(self, *exception: object) -> None:
        for number, handler in self._before.items():
            signal.signal(number, handler)
        signal.set_wakeup_fd(-1)
        os.close(self._reading)
        os.close(self._writing)

    def wait(self, seconds: float, descriptors: Iterable[int]) -> bytes:
        """Waits for a signal, a readable descriptor or the timeout. Returns the signals that came."""
        poll = select.poll()
        for descriptor in (self._reading, *descriptors):
            poll.register(descriptor, select.POLLIN)
        poll.poll(max(seconds, 0) * 1000)
        with contextlib.suppress(BlockingIOError):
            return os.read(self._reading, 256)
        return b""

    @staticmethod
    def suspend() -> None:
        """Does what SIGTSTP would have done, and returns after SIGCONT."""
        signal.signal(signal.SIGTSTP, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTSTP)
        signal.signal(signal.SIGTSTP, _only_wake)


def _only_wake(number: int, frame: object) -> None:
    """The signal's number reaches the pipe without this doing anything."""
