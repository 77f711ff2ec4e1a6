#!/usr/bin/env python3
"""Checks that `pyprof compare --fail-above 5` neither cries wolf nor misses a regression.

The workload does a set amount of work, and the sides are recorded in turn. Of the pairs of equal sides, 19 in
20 must pass. Each side in which `layout` makes the whole 10% longer must fail, and name it. A miss gives exit
status 1.
"""

import argparse
import contextlib
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

WORKLOAD = Path(__file__).with_name("workloads") / "set_work.py"
PYPROF = [sys.executable, "-m", "pyprof"]


@contextlib.contextmanager
def busy(processes: int) -> Iterator[None]:
    spinners = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(processes)]
    try:
        yield
    finally:
        for spinner in spinners:
            spinner.kill()
            spinner.wait()


def record(folder: str, name: str, python: str, rounds: int, extra: int) -> None:
    work = [rounds * 5 // 10, rounds * 3 // 10 + extra, rounds * 2 // 10]
    command = [*PYPROF, "-d", folder, "-o", name, python, str(WORKLOAD), *map(str, work)]
    subprocess.run(command, check=True, capture_output=True)


def judge(folder: str, after: str) -> tuple[int, str]:
    """The exit status, and the verdict."""
    command = [*PYPROF, "compare", "before-*.dtps", f"{after}-*.dtps", "--fail-above", "5"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=folder)
    return done.returncode, done.stdout.split("\n\n")[-1].strip() or done.stderr


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=20, help="of equal sides")
    parser.add_argument("--regressions", type=int, default=5)
    parser.add_argument("--runs", type=int, default=5, help="a side")
    parser.add_argument("--rounds", type=int, default=1000, help="of the workload; each takes about 1 ms")
    parser.add_argument("--busy", type=int, default=len(os.sched_getaffinity(0)), help="processes that spin")
    parser.add_argument("--python", default=sys.executable)
    options = parser.parse_args()
    passed = named = 0
    with busy(options.busy):
        for pair in range(options.pairs):
            extras = {"before": 0, "same": 0}
            if pair < options.regressions:
                extras["slow"] = options.rounds // 10
            with tempfile.TemporaryDirectory() as folder:
                for run in range(options.runs):
                    for side, extra in extras.items():
                        record(folder, f"{side}-{run}", options.python, options.rounds, extra)
                status, verdict = judge(folder, "same")
                passed += status == 0
                print(f"equal   {verdict}", flush=True)
                if "slow" in extras:
                    status, verdict = judge(folder, "slow")
                    named += status == 1 and " is in layout " in verdict
                    print(f"slower  {verdict}", flush=True)
    regressions = min(options.regressions, options.pairs)
    print(f"{passed} of {options.pairs} equal pairs passed; {named} of {regressions} regressions were named")
    return int(20 * passed < 19 * options.pairs or named < regressions)


if __name__ == "__main__":
    sys.exit(main())
