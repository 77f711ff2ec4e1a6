"""The list of cases, and the frames that they share."""

from support.bundles import building, py

MAIN, PARSE = py("main", 3), py("parse", 40)
LOADS = py("loads", 9, "/usr/lib/python3.12/json/__init__.py")
WAITING = ("timeprofiler", "allthreadstates")

CASES = []


def case(rule, instruments, fires, silent, text):
    """Its function fills a bundle from one value: `fires`, or each of `silent`."""

    def register(fill):
        def make(value):
            if instruments is None:
                return fill(value)
            with building(instruments) as made:
                fill(made, value)
            return made.path

        CASES.append((rule, make, fires, silent, text))
        return fill

    return register


def spread(made, samples):
    for number in range(samples):
        made.sample(1, MAIN, py(f"other{number % 20}"))
