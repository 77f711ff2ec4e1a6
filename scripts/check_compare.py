#!/usr/bin/env python3
"""Checks that `pyprof compare --fail-above 5` neither cries wolf nor misses a regression.

The workload's functions spin for set CPU times. Of the pairs of equal runs, 19 in 20 must pass. Every run in
which `layout` makes the whole 20% longer must fail, and name it. A miss gives exit status 1.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

WORKLOAD = Path(__file__).with_name("workloads") / "set_times.py"
PYPROF = [sys.executable, "-m", "pyprof"]


def record(folder: str, name: str, run_ms: int, extra_ms: int = 0) -> Path:
    times_ms = [run_ms * 5 // 10, run_ms * 3 // 10 + extra_ms, run_ms * 2 // 10]
    command = [*PYPROF, "-d", folder, "-o", name, sys.executable, str(WORKLOAD), *map(str, times_ms)]
    subprocess.run(command, check=True, capture_output=True)
    return Path(folder, f"{name}.dtps")


def judge(before: Path, after: Path) -> tuple[int, str]:
    """The exit status, and the verdict."""
    command = [*PYPROF, "compare", str(before), str(after), "--fail-above", "5"]
    done = subprocess.run(command, capture_output=True, text=True)
    return done.returncode, done.stdout.split("\n\n")[-1].strip() or done.stderr


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=20, help="of equal runs")
    parser.add_argument("--regressions", type=int, default=5)
    parser.add_argument("--run-ms", type=int, default=600)
    options = parser.parse_args()
    passed = named = 0
    with tempfile.TemporaryDirectory() as folder:
        for pair in range(options.pairs):
            before = record(folder, f"before-{pair}", options.run_ms)
            status, verdict = judge(before, record(folder, f"same-{pair}", options.run_ms))
            passed += status == 0
            print(f"equal   {verdict}")
            if pair < options.regressions:
                status, verdict = judge(before, record(folder, "slow", options.run_ms, options.run_ms // 5))
                named += status == 1 and " is in layout " in verdict
                print(f"slower  {verdict}")
    regressions = min(options.regressions, options.pairs)
    print(f"{passed} of {options.pairs} equal pairs passed; {named} of {regressions} regressions were named")
    return int(20 * passed < 19 * options.pairs or named < regressions)


if __name__ == "__main__":
    sys.exit(main())
