#!/usr/bin/env python3
"""What -coverage costs beside `coverage run --branch` with its C tracer, and beside gcov's counters.

Runs are interleaved, each figure is a median, and each program times itself, so a tool's own start and end
are in the last row only. For another Python, coverage.py is installed into a temporary directory.
"""

import argparse
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence

from locations import PYPROF, WORKLOADS

Command = Sequence[object]


def run(command: Command) -> str:
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, check=True).stdout


def own_seconds(command: Command) -> float:
    return float(run(command))


def wall_seconds(command: Command) -> float:
    began = time.monotonic()
    run(command)
    return time.monotonic() - began


def row(name: str, runs: int, commands: Sequence[Command], measure: Callable[[Command], float]) -> None:
    """The last two commands are the peer's and pyprof's."""
    rounds = [[measure(command) for command in commands] for _ in range(runs)]
    times = [statistics.median(each) for each in zip(*rounds, strict=True)]
    cells = " | ".join(f"{each * 1e3:.0f} ms" for each in times)
    print(f"| {name} | {cells} | {times[-1] / times[-2]:.2f} |", flush=True)


def python_table(python: str, runs: int, size: int) -> None:
    if python != sys.executable:
        run([sys.executable, "-m", "pip", "--python", python, "install", "--target=tools", "coverage"])
    plain = "env", "PYTHONPATH=tools", "COVERAGE_CORE=ctrace", python
    if "CTracer: available" not in run([*plain, "-m", "coverage", "debug", "sys"]):
        sys.exit("This coverage.py has no C tracer.")

    def commands(workload: str, size: int, everything: bool = False) -> list[Command]:
        words = WORKLOADS / "many_lines.py", workload, size
        return [
            [*plain, *words],
            [*plain, "-m", "coverage", "run", "--branch", *["--pylib"] * everything, *words],
            [PYPROF, "-coverage", *["--cover-include=all"] * everything, *plain, *words],
        ]

    print(run([python, "-VV"]))
    print(f"| Workload | Alone | With coverage.py | With `-coverage` | Of coverage.py's |\n{'| --- ' * 5}|")
    for workload in "branches", "functions", "generators", "exceptions":
        row(workload, runs, commands(workload, size), own_seconds)
    row("library, counted", runs, commands("library", size, everything=True), own_seconds)
    row("library, left out", runs, commands("library", size), own_seconds)
    row("start and end, wall time", runs, commands("branches", 0), wall_seconds)


def native_table(runs: int, size: int) -> None:
    flags = shlex.split(run([PYPROF, "--coverage-flags"]))
    print("\n| Build | Plain | Built, without pyprof | With gcov | With `-coverage` | Of gcov's |")
    print("| --- " * 6 + "|")
    for level in "-O0", "-O2":
        for name, more in ("plain", []), ("built", flags), ("gcov", ["--coverage"]):
            run(["gcc", level, *more, WORKLOADS / "many_blocks.c", "-o", name])
        commands = [["./plain"], ["./built"], ["./gcov"], [PYPROF, "-coverage", "./built"]]
        row(level, runs, [[*command, size] for command in commands], own_seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--size", type=int, default=1_000_000, help="turns of a workload's loop")
    parser.add_argument("--python", default=sys.executable)
    parser.add_argument("--only", choices=("python", "native"))
    options = parser.parse_args()
    python = os.path.abspath(options.python) if os.sep in options.python else options.python
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        if options.only != "native":
            python_table(python, options.runs, options.size)
        if options.only != "python":
            native_table(options.runs, options.size)


if __name__ == "__main__":
    main()
