"""Makes bundles with known coverage, and reads what grind writes of any."""

import json
from collections import defaultdict

from support.bundles import building
from support.running import pyprof

TEXT = "def pick(x):\n    if x:\n        return 1\n    return 2\n"


def built(name="app", path="/app/pick.py", digest="aa" * 32, build=None, python="3.12", calls=3):
    """A bundle in which two processes each call `pick` of TEXT, always with something true."""
    with building(("coverage",), name) as builder:
        builder.process(1)
        add = builder.writer.add
        add("coverage_modules", [(1, path, build or digest, python)])
        add("coverage_listings", [(1, path if python else "/src/pick.c", digest, TEXT)])
        add(
            "coverage_routines", [(1, 1, "pick", 1, 1, 1, 0, 30, None), (2, 1, "a,b\n", 1, 1, 9, 40, 2, None)]
        )
        add("coverage_lines", [(1, 1, 2), (1, 1, 3), (1, 1, 4)])
        add("coverage_blocks", [(1, 0), (1, 10), (1, 20)])
        add("coverage_branches", [(1, 0, 10, 1, 2), (1, 0, 20, 1, 2)])
        for process in 0, 1:
            add("coverage_loads", [(process, 1)])
            add("coverage_line_counts", [(process, 1, 1, 2, calls), (process, 1, 1, 3, calls)])
            add("coverage_block_counts", [(process, 1, 0, calls, 0, 0), (process, 1, 10, calls, calls, 2)])
            add("coverage_branch_counts", [(process, 1, 0, 10, calls)])
    return builder.path


def parse_lcov(text):
    """By file and then by kind of record, the fields of each."""
    files = {}
    for row in text.splitlines():
        kind, _, rest = row.partition(":")
        if kind == "SF":
            files[rest] = records = defaultdict(list)
        elif rest:
            records[kind].append(tuple(int(field) if field.isdigit() else field for field in rest.split(",")))
    return files


def lcov(*arguments):
    return parse_lcov(pyprof("grind", *arguments, "--mode=coverage").stdout)


def modules(*arguments, mode="branch"):
    return json.loads(pyprof("grind", *arguments, f"--mode={mode}").stdout)
