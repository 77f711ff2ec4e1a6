"""Three functions that each do a set amount of work, so their CPU time varies as a real program's does.

The arguments are the rounds of each: PARSE, LAYOUT and PAINT. A round is about the same work in all three.
"""

import sys


def parse(rounds):
    for _ in range(rounds):
        seen = {}
        for number in range(10_000):
            seen[number % 1000] = str(number)


def layout(rounds):
    for _ in range(rounds):
        seen = {}
        for number in range(10_000):
            seen[number % 1000] = str(number)


def paint(rounds):
    for _ in range(rounds):
        seen = {}
        for number in range(10_000):
            seen[number % 1000] = str(number)


for function, rounds in zip((parse, layout, paint), sys.argv[1:], strict=True):
    function(int(rounds))
