"""A hot function for other people's programs to call. Each call notes its own CPU time in a file."""

import contextlib
import os
import time
from collections.abc import Iterator

ROUNDS = 300_000


@contextlib.contextmanager
def timed() -> Iterator[None]:
    began = time.thread_time()
    yield
    seconds = time.thread_time() - began
    file = os.open("hot-seconds", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644)
    os.write(file, b"%f\n" % seconds)
    os.close(file)


def planted_hot(seed: int) -> int:
    for number in range(ROUNDS):
        seed = (seed * 31 + number) % 1_000_003
    return seed


def work(seed: int) -> int:
    with timed():
        return planted_hot(seed)
