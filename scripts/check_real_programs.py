#!/usr/bin/env python3
"""Runs other people's programs with pyprof and without, and compares their results.

Where a program has a planted hot function, a bare launch must also give that function's seconds to within
5%, and over 99% of the stacks whole.

It needs gcc, make, Redis, PyTorch, pip install '.[real]', and CPython 3.11 and 3.13 with their test package,
on PATH or under pyenv. Servers listen on loopback only. A difference, a wrong answer, a program that could
not run, or rows that are more than 2% off the kernel's CPU time, gives exit status 1.
"""

import argparse
import contextlib
import os
import shutil
import signal
import sys
import tempfile
from pathlib import Path

from real_programs import batch, cpython, frameworks, servers
from real_programs.answers import answer_of
from real_programs.cpu_rows import cpu_rows
from real_programs.running import CheckError, Program, Run

ROW = "{:<22} {:<9} {:>7} {:>9} {:>8} {:>12} {:>9}  {}"
PLAIN_RERUNS = 2
MOST_SHOWN = 20


def differing(expected: dict[str, str], got: dict[str, str]) -> list[str]:
    return sorted(name for name in expected.keys() | got.keys() if expected.get(name) != got.get(name))


def check(program: Program, ways: list[str], folder: Path, python: str) -> bool:
    """Prints a row for each way of running the program, and under it each result that differs."""
    plain = Run("without", folder / "without", python)
    expected = program.results(plain)
    print(ROW.format(program.name, plain.way, len(expected), "", f"{plain.seconds:.1f}", "", "", "").rstrip())
    is_same = True
    for way in (way for way in program.ways if way in ways):
        run = Run(way, folder / way, python)
        got = program.results(run)
        processes, recorded = run.recorded()
        on_rows, off = cpu_rows(run.bundle)
        names = differing(expected, got)
        known = {name: why for name in names if way != "bare" and (why := program.excuse(name))}
        wrong, unsteady = [name for name in names if name not in known], []
        # A run under pyprof is never repeated: that would hide harm that it does only now and then.
        for attempt in range(PLAIN_RERUNS):
            if wrong and program.again:
                again = Run("without", folder / f"without-{way}-{attempt}", python)
                without = program.again(again, wrong)
                unsteady += (same := [name for name in wrong if without.get(name, "") == got.get(name)])
                wrong = [name for name in wrong if name not in same]
        counts = {"DIFFER": wrong, "see the hooks": known, "vary without pyprof": unsteady}
        verdict = ", ".join(f"{len(some)} {word}" for word, some in counts.items() if some) or "same"
        seconds = f"{run.seconds:.1f}", f"{recorded:.1f}"
        print(ROW.format(program.name, way, len(got), processes, *seconds, f"{on_rows:.1%}", verdict))
        for rows in off[:MOST_SHOWN]:
            print(f"    ROWS ARE OFF in {rows}")
        for name in [*wrong, *unsteady][:MOST_SHOWN]:
            note = "" if name in wrong else ", and so in another run without"
            print(f"    {name}: {expected.get(name)} without, {got.get(name)} with{note}")
        is_same &= not wrong and not off
        if program.has_hot_function and way == "bare":
            print(f"    {(answer := answer_of(run))}")
            is_same &= answer.is_right
    return is_same


def main() -> int:
    programs = [*batch.PROGRAMS, *servers.PROGRAMS, *frameworks.PROGRAMS, *cpython.PROGRAMS]
    ways = ["bare", "all", "attached"]
    parser = argparse.ArgumentParser(description=__doc__, epilog=", ".join(each.name for each in programs))
    parser.add_argument(
        "--only", nargs="+", metavar="TEXT", help="the programs whose names hold one of these"
    )
    parser.add_argument("--ways", nargs="+", choices=ways, default=ways, help="how to run pyprof")
    parser.add_argument("--python", default=sys.executable, help="the Python that has the programs installed")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="leave the bundles and logs in a new folder")
    arguments = parser.parse_args()
    chosen = [each for each in programs if any(text in each.name for text in arguments.only or [""])]
    if not chosen:
        parser.error(f"--only matches none of {parser.epilog}")
    if arguments.keep and arguments.keep.exists():
        parser.error(f"{arguments.keep} exists: give --keep a new folder")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the servers are stopped.
    sys.stdout.reconfigure(line_buffering=True)
    figures = "Results", "Processes", "Run (s)", "Recorded (s)", "Rows/CPU"
    print(ROW.format("Program", "pyprof", *figures, "Verdict"))
    is_same, python = True, os.path.abspath(shutil.which(arguments.python) or arguments.python)
    with contextlib.ExitStack() as cleanup:
        top = arguments.keep or Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="real-")))
        for program in chosen:
            try:
                is_same &= check(program, arguments.ways, top.resolve() / program.name, python)
            except CheckError as error:
                print(f"{program.name:<22} FAILED: {error}")
                is_same = False
    return 0 if is_same else 1


if __name__ == "__main__":
    sys.exit(main())
