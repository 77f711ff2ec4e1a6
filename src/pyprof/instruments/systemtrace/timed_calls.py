"""Places system calls in time: those with a row of their own exactly, and the others at their poll."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import TypeVar

_Key = TypeVar("_Key", bound=Hashable)


def unlisted(
    polls: Iterable[tuple[int, _Key, Sequence[int]]],
    listed: Callable[[], Iterable[tuple[int, _Key, Sequence[int]]]],
) -> Iterator[tuple[int, _Key, Sequence[int]]]:
    """What each poll counted beyond the listed calls. A row is a time, a key, and amounts, the count first.

    A call near a poll may be counted by the next, so it is the running totals that are compared.
    """
    polled, missing = defaultdict(list), Counter[_Key]()
    for time_ns, key, amounts in polls:
        polled[key].append((time_ns, amounts))
        missing[key] += amounts[0]
    missing.subtract(key for _, key, _ in listed())
    calls: dict[_Key, list[tuple[int, Sequence[int]]]] = {key: [] for key in +missing}
    for time_ns, key, amounts in listed() if calls else ():
        if key in calls:
            calls[key].append((time_ns, amounts))
    for key, some in calls.items():
        for time_ns, rest in _rests(sorted(polled[key]), sorted(some, reverse=True)):
            yield time_ns, key, rest


def _rests(
    polls: list[tuple[int, Sequence[int]]], latest_first: list[tuple[int, Sequence[int]]]
) -> Iterator[tuple[int, list[int]]]:
    indices = range(len(polls[0][1]))
    left = [sum(each[at] for _, each in polls) - sum(each[at] for _, each in latest_first) for at in indices]
    ahead = [0 for _ in indices]
    for time_ns, amounts in polls:
        ahead = [ahead[at] + amounts[at] for at in indices]
        while latest_first and latest_first[-1][0] <= time_ns:
            _, call = latest_first.pop()
            ahead = [ahead[at] - call[at] for at in indices]
        rest = [max(min(ahead[at], left[at]), 0) for at in indices]
        ahead, left = ([values[at] - rest[at] for at in indices] for values in (ahead, left))
        if any(rest):
            yield time_ns, rest
