#!/usr/bin/env python3
"""Measures how often `pyprof compare --fail-above 5` cries wolf, and how often it misses a regression.

It records a pool of runs in turn, and judges many random draws from that pool. The workload does a set amount
of work. Of the pairs of equal sides, 19 in 20 must pass. Of the sides in which `layout` makes the whole 10%
longer, 9 in 10 must fail and name it, and of those in which everything is, 8 in 10 must fail. A miss gives
exit status 1.
"""

import argparse
import contextlib
import os
import random
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from pyprof.analysis.comparison import compare
from pyprof.analysis.difference import Run
from pyprof.analysis.selection import Selection
from pyprof.instruments.catalog import open_bundle

WORKLOAD = Path(__file__).with_name("workloads") / "set_work.py"
PERCENTS = {"a": (50, 30, 20), "one": (50, 40, 20), "b": (50, 30, 20), "all": (55, 33, 22)}
"""For each kind of run, the parts of the rounds that parse, layout and paint do."""


@contextlib.contextmanager
def busy(processes: int) -> Iterator[None]:
    spinners = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(processes)]
    try:
        yield
    finally:
        for spinner in spinners:
            spinner.kill()
            spinner.wait()


def record(folder: Path, options: argparse.Namespace) -> None:
    with busy(options.busy):
        for number in range(options.pool):
            for kind, percents in PERCENTS.items():
                work = [str(options.rounds * percent // 100) for percent in percents]
                flags = ["-d", str(folder), "-o", f"{number}-{kind}"]
                command = [sys.executable, "-m", "pyprof", *flags, options.python, str(WORKLOAD), *work]
                subprocess.run(command, check=True, capture_output=True)


def culprit(before: Sequence[Run], after: Sequence[Run]) -> str | None:
    """None if the gate passes."""
    for total in compare(before, after, None).failures(5):
        return total.culprit.function.name if total.culprit else ""
    return None


def judge(folder: Path, runs: int, draws: int) -> bool:
    dice, passed, named, failed = random.Random(0), 0, 0, 0
    with contextlib.ExitStack() as cleanup:
        pool = {
            kind: [
                Run(cleanup.enter_context(open_bundle(path)), Selection())
                for path in sorted(folder.glob(f"*-{kind}.dtps"))
            ]
            for kind in PERCENTS
        }
        for _ in range(draws):
            equal = dice.sample(pool["a"] + pool["b"], 2 * runs)
            before = equal[:runs]
            passed += culprit(before, equal[runs:]) is None
            named += culprit(before, dice.sample(pool["one"], runs)) == "layout"
            failed += culprit(before, dice.sample(pool["all"], runs)) is not None
    print(f"Of {draws} draws, {passed} equal pairs passed.")
    print(f"Where layout is slower, {named} failed and named it. Where everything is, {failed} failed.")
    return passed >= 0.95 * draws and named >= 0.9 * draws and failed >= 0.8 * draws


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--pool", type=int, default=20, help="runs of each regression; twice as many are equal"
    )
    parser.add_argument("--draws", type=int, default=200)
    parser.add_argument("--runs", type=int, default=5, help="a side")
    parser.add_argument("--rounds", type=int, default=600, help="of the workload; each takes about 1 ms")
    parser.add_argument("--busy", type=int, default=len(os.sched_getaffinity(0)), help="processes that spin")
    parser.add_argument("--python", default=sys.executable)
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="of the pool; one that exists is reused")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch, "pool")
        if not folder.exists():
            record(folder, options)
        return int(not judge(folder, options.runs, options.draws))


if __name__ == "__main__":
    sys.exit(main())
