#!/usr/bin/env python3
"""How far each function's seconds are from those by its thread's own clock. Run it on a quiet machine.

Each case runs as each kind of user: alone, beside two busy loops for each CPU, and beside as many in sessions
of their own, which Linux may schedule apart. The figures are points of the program's CPU time: the larger of
the two functions' errors in the median run and in the worst, then the median time that has no stack.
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

CASES = "python", "kernel", "sleeps", "threads", "in step", "kernel in step"
LOOPS_A_CPU = 2
NO_STACK = "no stack"


@contextlib.contextmanager
def busy(count: int, apart: bool) -> Iterator[None]:
    with contextlib.ExitStack() as cleanup:
        for _ in range(count):
            command = "sh", "-c", "while :; do :; done"
            loop = cleanup.enter_context(subprocess.Popen(command, start_new_session=apart))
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
    larger = [max(abs(error) for key, error in run.items() if key != NO_STACK) for run in runs]
    no_stack = statistics.median(run[NO_STACK] for run in runs)
    return f"{statistics.median(larger):.1f} ({max(larger):.1f}), {no_stack:.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=2, help="of CPU time in each run")
    parser.add_argument("--python", default=sys.executable, help="the interpreter to profile")
    options = parser.parse_args()
    contenders = peers.each_kind_of_user(options.python)
    print("| Profiler | Machine | " + " | ".join(CASES) + " |\n" + "| --- " * (len(CASES) + 2) + "|")
    loops = LOOPS_A_CPU * len(os.sched_getaffinity(0))
    for load, count, apart in ("idle", 0, False), ("busy", loops, False), ("busy, apart", loops, True):
        results = defaultdict(list)
        with busy(count, apart):
            for _ in range(options.runs):
                for contender in contenders:
                    for case in CASES:
                        results[contender.name, case].append(errors(contender, case, options.seconds))
        for contender in contenders:
            cells = (cell(results[contender.name, case]) for case in CASES)
            print(f"| {contender.name} | {load} | " + " | ".join(cells) + " |", flush=True)


if __name__ == "__main__":
    main()
