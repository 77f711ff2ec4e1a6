"""Prints the CPU seconds of one workload that is rich in calls. Usage: many_calls.py WORKLOAD SIZE"""

import ast
import difflib
import inspect
import sys
import time
from collections.abc import Iterator


def nothing() -> None:
    pass


def functions(size: int) -> None:
    for _ in range(size):
        nothing()


def builtins(size: int) -> None:
    for _ in range(size):
        len("")


def generators(size: int) -> None:
    def numbers() -> Iterator[int]:
        for number in range(size):  # noqa: UP028
            yield number

    sum(numbers())


def library(size: int) -> None:
    source = inspect.getsource(difflib)
    tree = ast.parse(source)
    for _ in range(max(size // 200_000, 1)):
        list(difflib.unified_diff(source.splitlines(), ast.unparse(tree).splitlines()))


began = time.thread_time()
globals()[sys.argv[1]](int(sys.argv[2]))
print(time.thread_time() - began)
