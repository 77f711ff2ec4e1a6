"""Spends most of its time in one arm of a branch. With an argument, under line events."""

import sys
import time


def hot(count, never=False):
    total = 0
    for number in range(count):
        try:
            if never:
                total -= 1
            else:
                total = (total + number * number - number // 3 + number * 7 - number % 5) % 1000
        except KeyError:
            total = 0
    return total


def pairs(count):
    return sum(n * n % 7 for n in range(count)) + sum(n * 3 % 7 if n else 1 for n in range(count))


if sys.argv[1:]:
    sys.monitoring.use_tool_id(1, "lines")
    sys.monitoring.set_events(1, sys.monitoring.events.LINE)
end = time.process_time() + 0.2
while time.process_time() < end:
    hot(20000)
    pairs(20000)
