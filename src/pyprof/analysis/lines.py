"""A profile by source line."""

import heapq
from collections.abc import Container
from typing import NamedTuple

from pyprof.analysis.call_tree import CallTree
from pyprof.analysis.plumbing import Part, is_interpreter, part_of
from pyprof.analysis.profile import Profile, call_tree_of
from pyprof.bundle.columns import integers
from pyprof.bundle.model import Function, Kind
from pyprof.bundle.reader import Bundle, per_bundle

_NONE = -1


class HotLine(NamedTuple):
    file: str
    line: int
    function: Function
    value: int


def _may_answer(function: Function) -> bool:
    return not is_interpreter(function) and part_of(function) is not Part.START_UP


class Lines:
    """Which lines answer for each node of a call tree. It serves every profile of that tree.

    A stack counts for its innermost Python line, and for the innermost native line beneath that whose
    source is at hand. A stack with neither counts for its innermost native line, but not for one of
    libc's that starts the process or thread: in a program with no lines, that would get nearly all.
    """

    def __init__(self, calls: CallTree, sources: Container[tuple[str, int]]) -> None:
        numbers: dict[int, int] = {}
        self._frames, self._lines = calls.frames, integers()
        """By line, the first label that has it."""
        line_of, are_python, have_source = integers(), bytearray(), bytearray()
        for label, (function, line) in enumerate(calls.frames):
            number, has_source = _NONE, False
            if function.file is not None and line is not None and _may_answer(function):
                number = numbers.setdefault(hash(f"{line}:{function.file}"), len(numbers))
                has_source = (function.file, line) in sources
                if number == len(self._lines):
                    self._lines.append(label)
            line_of.append(number)
            are_python.append(function.kind is Kind.PYTHON)
            have_source.append(has_source)
        python, sourced, native = (integers(1, _NONE) for _ in range(3))
        self._python, self._sourced, self._native = python, sourced, native
        for parent, label in zip(calls.tree.parents[1:], calls.tree.labels[1:], strict=True):
            is_python, number, is_sourced = are_python[label], line_of[label], have_source[label]
            python.append(number if is_python else python[parent])
            sourced.append(_NONE if is_python else number if is_sourced else sourced[parent])
            native.append(_NONE if is_python else number if number != _NONE else native[parent])

    def hottest(self, profile: Profile, most: int) -> list[HotLine]:
        values = [0] * (len(self._lines) + 1)  # The last is for _NONE.
        for node, value in profile.own.items():
            python, native = self._python[node], self._sourced[node]
            values[python] += value
            values[self._native[node] if python == native == _NONE else native] += value
        hottest = heapq.nlargest(most, range(len(self._lines)), key=values.__getitem__)
        found = ((self._frames[self._lines[number]], values[number]) for number in hottest if values[number])
        return [HotLine(function.file or "", line or 0, function, value) for (function, line), value in found]


@per_bundle
def line_index(bundle: Bundle) -> Lines:
    return Lines(call_tree_of(bundle), bundle.sources)
