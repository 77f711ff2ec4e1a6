#!/usr/bin/env python3
"""What -systemtrace adds to a system call, beside strace and perf trace; and what -counters costs.

Run it as root, on a quiet machine. Runs are interleaved, each figure is a median, and each program times
itself, so a profiler's own start and end are not in the figures.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from locations import PYPROF

RECORD = [PYPROF, "-T", "0", "-o", "out"]
PROJECT = Path(__file__).absolute().parent.parent
BARE = "no profiler"
# perf trace needs tracefs, which this gives it without changing the machine.
WITH_TRACEFS = [
    "unshare",
    "--mount",
    "sh",
    "-c",
    'mount -t tracefs none /sys/kernel/tracing; exec "$@"',
    "sh",
]

TRACERS = {
    BARE: [],
    "pyprof -systemtrace": [*RECORD, "-systemtrace"],
    "pyprof -systemtrace --trigger ptrace": [*RECORD, "-systemtrace", "--trigger", "ptrace"],
    "strace -f": ["strace", "-f", "-o", "out"],
    "perf trace": [*WITH_TRACEFS, "perf", "trace", "-o", "out"],
}
COUNTERS = {
    BARE: [],
    "pyprof -counters": [*RECORD, "-counters"],
    "perf stat -I 100": ["perf", "stat", "-I", "100", "-o", "out"],
}


def medians(
    contenders: dict[str, list[str]], runs: int, measure: Callable[[list[str]], float]
) -> dict[str, float]:
    rounds = [{name: measure(prefix) for name, prefix in contenders.items()} for _ in range(runs)]
    return {name: statistics.median(each[name] for each in rounds) for name in contenders}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=7)
    parser.add_argument("--calls", type=int, default=100_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:

        def run(*command: object) -> str:
            words = list(map(str, command))
            return subprocess.run(words, cwd=folder, capture_output=True, text=True, check=True).stdout

        def call_ns(prefix: list[str]) -> float:
            stops_target = any(word in ("strace", "ptrace") for word in prefix)
            return float(run(*prefix, "./calls", "timed", options.calls // (5 if stops_target else 1)))

        def lost(prefix: list[str]) -> float:
            run(*prefix, sys.executable, PROJECT / "scripts/workloads/busy_thread.py", "findings", 1, 0)
            return float(json.loads(Path(folder, "findings").read_text())["lost"])

        run("gcc", "-O2", "-pthread", PROJECT / "tests/programs/trace_calls.c", "-o", "calls")
        calls = medians(TRACERS, options.runs, call_ns)
        added = {name: time_ns - calls[BARE] for name, time_ns in calls.items() if name != BARE}
        print(f"With no profiler a call took {calls[BARE]:.0f} ns.\n")
        print("| Tracer | Added to a call | Of strace's | Of perf trace's |\n| --- | --- | --- | --- |")
        for name, ns in added.items():
            ratios = f"{ns / added['strace -f']:.3f} | {ns / added['perf trace']:.2f}"
            print(f"| `{name}` | {ns / 1000:.2f} us | {ratios} |")

        shares = medians(COUNTERS, options.runs, lost)
        print("\n| Counter | Time taken from a busy thread |\n| --- | --- |")
        for name in list(COUNTERS)[1:]:
            print(f"| `{name}` | {shares[name] - shares[BARE]:.2%} |")


if __name__ == "__main__":
    main()
