#!/usr/bin/env python3
"""pyprof beside the other profilers, on one busy Python thread. Run it on a quiet machine.

scripts/benchmark installs the peers and runs this. Runs are interleaved, and each figure is a median.
docs/internals/performance.md explains the columns.
"""

import argparse
import contextlib
import json
import os
import select
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import peers
import psutil
from peers import Contender, Race, Stacks
from workloads.busy_thread import DEPTH

WORKLOAD = str(Path(__file__).absolute().parent / "workloads" / "busy_thread.py")
BARE = "no profiler"
LEAST_TAKEN = 0.005
"""Less is noise, and no base for a ratio."""
Figures = dict[str, float]


def memory_bytes(profiler: psutil.Process, target_pid: int) -> int:
    """Of the profiler and its helpers, without the program."""
    total = 0
    with contextlib.suppress(psutil.Error):
        for process in [profiler, *profiler.children(recursive=True)]:
            if process.pid != target_pid and process.name() != "pyprof-poller":  # That shares pyprof's.
                total += process.memory_info().rss
    return total


def judge(stacks: Stacks) -> Figures:
    """A whole stack has every frame of the recursion. One with both left and right never existed."""
    within = {stack: weight for stack, weight in stacks.items() if {"work", "left", "right"} & set(stack)}
    if not (total := sum(within.values())):
        return {}

    def is_wrong(stack: tuple[str, ...]) -> bool:
        return {name.partition("_")[0] for name in stack} >= {"left", "right"}

    whole = (weight for stack, weight in within.items() if stack.count("work") == DEPTH + 1)
    wrong = (weight for stack, weight in within.items() if is_wrong(stack))
    return {"whole": sum(whole) / total, "wrong": sum(wrong) / total}


def measure(race: Race, contender: Contender, seconds: float) -> Figures:
    with tempfile.TemporaryDirectory() as name:
        folder, findings_file, pid_file = Path(name), Path(name, "findings"), Path(name, "findings.pid")
        arguments = [findings_file, seconds, contender.sleepers, *["system"] * race.makes_system_calls]
        profiler = psutil.Popen(
            [*contender.command, WORKLOAD, *map(str, arguments)],
            cwd=folder,
            env=os.environ | {"PATH": peers.PATH},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        peak_bytes, ended = 0, os.pidfd_open(profiler.pid)
        while not select.select([ended], [], [], 0.25)[0]:
            if pid_file.exists() and not findings_file.exists():
                peak_bytes = max(peak_bytes, memory_bytes(profiler, int(pid_file.read_text() or 0)))
        os.close(ended)
        usage = os.wait4(profiler.pid, 0)[2]
        findings = json.loads(findings_file.read_text())
        size_bytes = sum(
            file.stat().st_size for file in (*folder.glob("out*"), *folder.glob("out*/*")) if file.is_file()
        )
        if contender.report:
            peers.run(folder, *contender.report)
        figures = {
            "report_seconds": time.time() - findings["end"],
            "lost": findings["lost"],
            "turn_seconds": seconds / findings["turns"],
            "own_cpu": (usage.ru_utime + usage.ru_stime - findings["cpu_seconds"]) / seconds,
            "turn_bytes": size_bytes / findings["turns"],
            "peak_bytes": peak_bytes,
        }
        stacks = contender.stacks(folder) if contender.stacks else Stacks()
        return figures | judge(stacks) | {"sample_bytes": size_bytes / max(stacks.total(), 1)}


def run_all(races: dict[str, Race], runs: int, seconds: float) -> dict[str, dict[str, Figures]]:
    """The medians, by race and contender."""
    results: dict[tuple[str, str], list[Figures]] = defaultdict(list)
    for number in range(runs):
        print(f"run {number + 1} of {runs}", file=sys.stderr)
        for title, race in races.items():
            bare = Contender(BARE, (race.python,), sleepers=race.contenders[0].sleepers)
            for contender in (bare, *(each for each in race.contenders if each.is_installed)):
                results[title, contender.name].append(measure(race, contender, seconds))
    medians: dict[str, dict[str, Figures]] = defaultdict(dict)
    for (title, name), each in results.items():
        keys = {key for figures in each for key in figures}
        medians[title][name] = {key: statistics.median(f[key] for f in each if key in f) for key in keys}
        for key in ("lost", "turn_seconds"):
            values = [figures[key] for figures in each]
            medians[title][name] |= {f"least {key}": min(values), f"most {key}": max(values)}
    return medians


def cells(own: Figures, bare: Figures, best: Figures | None) -> dict[str, str]:
    taken = own["lost"] - bare["lost"]
    best_taken = best["lost"] - bare["lost"] if best else 0
    least, most = (100 * (own[f"{end} lost"] - bare["lost"]) for end in ("least", "most"))
    fastest, slowest = (own[f"{end} turn_seconds"] / bare["turn_seconds"] for end in ("least", "most"))
    return {
        "Taken": f"{taken:.1%} ({least:.1f} to {most:.1f})",
        "Of the best exact peer's": f"{taken / best_taken:.2f}" if best_taken > LEAST_TAKEN else "-",
        "Run time": f"{own['turn_seconds'] / bare['turn_seconds']:.2f} ({fastest:.2f} to {slowest:.2f})",
        "Of the peer's": f"{own['turn_seconds'] / best['turn_seconds']:.2f}" if best else "",
        "Own CPU": f"{own['own_cpu']:.0%}",
        "Wrong stacks": f"{own['wrong']:.1%}" if "wrong" in own else "-",
        "Whole stacks": f"{own['whole']:.1%}" if "whole" in own else "-",
        "Bytes a sample": f"{own['sample_bytes']:,.0f}",
        "Bytes a turn": f"{own['turn_bytes']:,.2f}",
        "To a report": f"{own['report_seconds']:.2f} s",
        "Memory": f"{own['peak_bytes'] / 1e6:.0f} MB",
    }


def print_table(races: dict[str, Race], medians: dict[str, dict[str, Figures]], columns: list[str]) -> None:
    print(f"| Job | Profiler | {' | '.join(columns)} |\n{'| --- ' * (2 + len(columns))}|")
    for title, race in races.items():
        results = medians[title]
        rivals = [results[each.name] for each in race.contenders if each.name in results and not each.is_ours]
        if "Taken" in columns:
            rivals = [rival for rival in rivals if rival.get("wrong", 1) < 0.001]
        best = min(rivals, key=lambda rival: rival["lost"], default=None)
        for contender in race.contenders:
            if contender.name in results:
                row = cells(results[contender.name], results[BARE], best)
                print(f"| {title} | `{contender.name}` | {' | '.join(row[column] for column in columns)} |")
            else:
                print(f"| {title} | `{contender.name}` | not installed |")
            title = ""
    print()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=2)
    parser.add_argument("--python", default=sys.executable, help="the interpreter to sample")
    parser.add_argument(
        "--beside", nargs="+", default=[], metavar="PYTHON", help="more interpreters to sample"
    )
    parser.add_argument("--newest", default=shutil.which("python3.15"), help="CPython 3.15")
    parser.add_argument("--only", nargs="+", metavar="JOB", help="as named in the tables")
    options = parser.parse_args()
    sampling, tracing = (
        {title: race for title, race in races.items() if not options.only or title in options.only}
        for races in (peers.samplers(options.python, options.newest), peers.tracers())
    )
    sampling |= {python: peers.own_sampler(python) for python in options.beside}
    medians = run_all(sampling | tracing, options.runs, options.seconds)
    truth = ["Wrong stacks", "Whole stacks"]
    cost = ["Taken", "Of the best exact peer's", "Run time", "Own CPU"]
    print_table(sampling, medians, [*cost, *truth, "Bytes a sample", "To a report", "Memory"])
    print_table(tracing, medians, ["Run time", "Of the peer's", *truth, "Bytes a turn", "To a report"])
    if not options.newest:
        print("For profiling.sampling, give CPython 3.15 with --newest.")


if __name__ == "__main__":
    main()
