"""Prints the CPU seconds of one workload that is rich in lines. Usage: many_lines.py WORKLOAD SIZE"""

import ast
import difflib
import inspect
import sys
import time
from collections.abc import Iterator


def branches(size: int) -> None:
    total = 0
    for number in range(size):
        if number % 3 and number & 1:
            total += 1
        else:
            total -= 2 if number & 4 else 1


def functions(size: int) -> None:
    def double(number: int) -> int:
        return 2 * number

    for number in range(size):
        double(number)


def generators(size: int) -> None:
    def numbers() -> Iterator[int]:
        for number in range(size):  # noqa: UP028
            yield number

    sum([number for number in numbers() if number & 1])


def exceptions(size: int) -> None:
    def find(table: dict[int, int], key: int) -> int:
        return table[key]

    for number in range(size // 2):
        try:
            find({}, number)
        except KeyError:
            continue


def library(size: int) -> None:
    source = inspect.getsource(difflib)
    tree = ast.parse(source)
    for _ in range(max(size // 200_000, 1)):
        list(difflib.unified_diff(source.splitlines(), ast.unparse(tree).splitlines()))


began = time.thread_time()
globals()[sys.argv[1]](int(sys.argv[2]))
print(time.thread_time() - began)
