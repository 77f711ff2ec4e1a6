"""Writes the line tables of real code to one file, and what co_lines() makes of them to another."""

import argparse
import asyncio.base_events
import sys


def codes(code):
    yield code
    for constant in code.co_consts:
        if isinstance(constant, type(code)):
            yield from codes(constant)


sources = ["def far():\n return [x" + "\n" * 70000 + " for x in y]"]
for module in [argparse, asyncio.base_events]:
    with open(module.__file__, encoding="utf-8") as file:
        sources.append(file.read())

with open(sys.argv[1], "wb") as tables, open(sys.argv[2], "w") as lines:
    for source in sources:
        for code in codes(compile(source, "source", "exec")):
            sizes = code.co_firstlineno, len(code.co_code), len(code.co_linetable)
            tables.write(b"%d %d %d\n" % sizes + code.co_linetable)
            print(
                *(line or 0 for start, end, line in code.co_lines() for _ in range(start, end, 2)),
                "",
                file=lines,
            )
