#!/usr/bin/env python3
"""What -calls costs beside cProfile, and how close the times that each reports come to the true ones.

Runs are interleaved, each figure is a median, and each program times itself, so a profiler's own start and
end are not in the figures.
"""

import argparse
import json
import pstats
import statistics
import subprocess
import sys
import tempfile
from typing import NamedTuple

from locations import PYPROF, WORKLOADS


class Timing(NamedTuple):
    taken: float
    reported: float


def run(folder: str, *command: object) -> str:
    return subprocess.run(
        list(map(str, command)), cwd=folder, capture_output=True, text=True, check=True
    ).stdout


def with_pyprof(folder: str, workload: str, *command: object) -> Timing:
    taken = float(run(folder, PYPROF, "-calls", "-o", "out", *command))
    [process] = json.loads(run(folder, PYPROF, "export", "out.dtps", "--format", "json"))["processes"]
    [reported] = [each["seconds"] for each in process["calls"]["functions"] if each["name"] == workload]
    return Timing(taken, reported)


def with_cprofile(folder: str, workload: str, python: str, *words: object) -> Timing:
    taken = float(run(folder, python, "-m", "cProfile", "-o", "out.prof", *words))
    return Timing(
        taken, pstats.Stats(f"{folder}/out.prof").get_stats_profile().func_profiles[workload].cumtime
    )


def median(timings: list[Timing]) -> Timing:
    return Timing(*map(statistics.median, zip(*timings, strict=True)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--size", type=int, default=1_000_000, help="calls in a run")
    parser.add_argument("--python", default=sys.executable)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        print(run(folder, options.python, "-V"))
        print(
            "| Workload | No profiler | With cProfile | With `-calls` | Of cProfile's | cProfile reports "
            f"| `-calls` reports |\n{'| --- ' * 7}|"
        )
        for workload in "functions", "builtins", "generators", "library":
            command = options.python, WORKLOADS / "many_calls.py", workload, options.size
            bares, theirs, ours = [], [], []
            for _ in range(options.runs):
                bares.append(float(run(folder, *command)))
                theirs.append(with_cprofile(folder, workload, *command))
                ours.append(with_pyprof(folder, workload, *command))
            bare, peer, own = statistics.median(bares), median(theirs), median(ours)
            taken = " | ".join(f"{each * 1e3:.0f} ms" for each in (bare, peer.taken, own.taken))
            reported = " | ".join(f"{each.reported * 1e3:.0f} ms" for each in (peer, own))
            print(f"| {workload} | {taken} | {own.taken / peer.taken:.2f} | {reported} |")

        size = 5 * options.size
        run(folder, "gcc", "-O2", WORKLOADS / "many_calls.c", "-o", "plain")
        run(folder, "gcc", "-O2", "-finstrument-functions", WORKLOADS / "many_calls.c", "-o", "built")
        pairs = [
            (float(run(folder, "./plain", size)), with_pyprof(folder, "functions", "./built", size))
            for _ in range(options.runs)
        ]
        bare, own = statistics.median(pair[0] for pair in pairs), median([pair[1] for pair in pairs])
        print(
            f"\nAn empty native call takes {bare / size * 1e9:.1f} ns, and {own.taken / size * 1e9:.1f} ns "
            f"with -calls, which reports {own.reported / size * 1e9:.1f} ns."
        )


if __name__ == "__main__":
    main()
