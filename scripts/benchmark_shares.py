#!/usr/bin/env python3
"""How far each function's seconds are from those by its thread's own clock. Run it on a quiet machine.

Each case runs as each kind of user, alone and beside two busy loops for each CPU. The figures are points of
the program's CPU time: the larger of the two functions' mean errors, then the time that has no stack.
"""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import peers
from locations import WORKLOADS

CASES = "python", "kernel", "sleeps", "threads"
LOOPS_A_CPU = 2
NO_STACK = "no stack"


@contextlib.contextmanager
def busy(count: int) -> Iterator[None]:
    with contextlib.ExitStack() as cleanup:
        for _ in range(count):
            loop = cleanup.enter_context(subprocess.Popen(["sh", "-c", "while :; do :; done"]))
            cleanup.callback(loop.kill)
        yield


def errors(contender: peers.Contender, case: str, seconds: float) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        workload = str(WORKLOADS / "known_shares.py"), case, str(seconds)
        told, total_s = json.loads(peers.run(folder, *contender.command, *workload))
        export = "pyprof", "export", "out.dtps", "--format"
        interval_s = json.loads(peers.run(folder, *export, "json"))["sample_interval_seconds"]
        found = dict.fromkeys([*told, NO_STACK], 0.0)
        for line in peers.run(folder, *export, "folded").splitlines():
            frames, count = line.rsplit(" ", 1)
            names = {frame.partition(" ")[0] for frame in frames.split(";")}
            for key in names & told.keys() | ({NO_STACK} if names & {"[not", "[dropped"} else set()):
                found[key] += int(count) * interval_s
    return {key: 100 * (value - told.get(key, 0)) / total_s for key, value in found.items()}


def cell(runs: list[dict[str, float]]) -> str:
    means = {key: statistics.mean(run[key] for run in runs) for key in runs[0]}
    no_stack = means.pop(NO_STACK)
    return f"{max(map(abs, means.values())):.1f}, {no_stack:.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=2, help="of CPU time in each run")
    parser.add_argument("--python", default=sys.executable, help="the interpreter to profile")
    options = parser.parse_args()
    contenders = peers.each_kind_of_user(options.python)
    print("| Profiler | Machine | " + " | ".join(CASES) + " |\n" + "| --- " * (len(CASES) + 2) + "|")
    for load, loops in ("idle", 0), ("busy", LOOPS_A_CPU * len(os.sched_getaffinity(0))):
        results = defaultdict(list)
        with busy(loops):
            for _ in range(options.runs):
                for contender in contenders:
                    for case in CASES:
                        results[contender.name, case].append(errors(contender, case, options.seconds))
        for contender in contenders:
            cells = (cell(results[contender.name, case]) for case in CASES)
            print(f"| {contender.name} | {load} | " + " | ".join(cells) + " |", flush=True)


if __name__ == "__main__":
    main()
