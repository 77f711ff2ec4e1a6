#!/usr/bin/env python3
"""What sampling at 1 kHz costs a busy Python thread, beside py-spy and perf. Run it on a quiet machine.

Runs are interleaved, and each figure is a median. "Taken" is the share of wall time in which the thread was
held up, less that of the run with no profiler. It misses a slowdown that is spread evenly, which the
run-time ratio shows. "Own CPU" is all that the profiler used from its start to its exit, over the length
of the run. "Wait" is from the program's last line to the profiler's exit: perf has named nothing by then.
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
import sysconfig
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import psutil

TOOLS = Path(sysconfig.get_path("scripts"))
WORKLOAD = Path(__file__).absolute().parent / "workloads" / "busy_thread.py"
BARE, PEER = "no profiler", "py-spy"
TITLES = ["Profiler", "Taken", "Of py-spy's", "Run time", "Own CPU", "Samples of those due"]
TITLES += ["Never existed", "Bytes a sample", "Wait", "Memory"]


def pyprof_stacks(folder: Path) -> list[str]:
    command = [TOOLS / "pyprof", "export", folder / "out.dtps", "--format", "folded"]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()


def py_spy_stacks(folder: Path) -> list[str]:
    return (folder / "out").read_text().splitlines()


def perf_stacks(folder: Path) -> list[str]:
    command = ["perf", "script", "-i", folder / "out", "-F", "tid"]
    return [f"native {len(subprocess.run(command, capture_output=True, check=True).stdout.split())}"]


@dataclass(frozen=True)
class Contender:
    name: str
    command: tuple[str | Path, ...] = ()
    stacks: Callable[[Path], list[str]] | None = None
    sleepers: int = 0


def pyprof(*flags: str, sleepers: int = 0) -> Contender:
    name = " ".join(["pyprof", *flags]) + f", {sleepers} sleeping" * bool(sleepers)
    return Contender(name, (TOOLS / "pyprof", "-o", "out", *flags), pyprof_stacks, sleepers)


def py_spy(*flags: str, sleepers: int = 0) -> Contender:
    name = " ".join(["py-spy", *flags]) + f", {sleepers} sleeping" * bool(sleepers)
    command = (TOOLS / "py-spy", "record", "-r", "1000", "-f", "raw", "-o", "out", *flags, "--")
    return Contender(name, command, py_spy_stacks, sleepers)


PERF = ("perf", "record", "-e", "task-clock", "-F", "1000", "--call-graph", "dwarf", "-o", "out")
CONTENDERS = [
    Contender(BARE),
    pyprof(),
    pyprof("--trigger", "ptrace"),
    pyprof("--nonblocking"),
    py_spy(),
    py_spy("--nonblocking"),
    *[Contender("perf record --call-graph dwarf", PERF, perf_stacks)] * bool(shutil.which("perf")),
    pyprof("-allthreadstates"),
    pyprof("-allthreadstates", sleepers=200),
    py_spy("--idle", sleepers=200),
]


def memory_bytes(profiler: psutil.Process) -> int:
    """Of the profiler and its helpers, without the program."""
    total = 0
    with contextlib.suppress(psutil.Error):
        for process in [profiler, *profiler.children(recursive=True)]:
            if process.cmdline()[1:2] != [str(WORKLOAD)]:
                total += process.memory_info().rss
    return total


def measure(contender: Contender, python: str, seconds: float) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as name:
        folder, findings_file = Path(name), Path(name, "findings")
        command = [*contender.command, python, WORKLOAD, findings_file, str(seconds), str(contender.sleepers)]
        profiler = psutil.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        peak_bytes, ended = 0, os.pidfd_open(profiler.pid)
        while not select.select([ended], [], [], 0.25)[0]:
            if not findings_file.exists():
                peak_bytes = max(peak_bytes, memory_bytes(profiler))
        exited = time.monotonic()
        os.close(ended)
        usage = os.wait4(profiler.pid, 0)[2]
        findings = json.loads(findings_file.read_text())
        figures = {"lost": findings["lost"], "turn_seconds": seconds / findings["turns"]}
        if not contender.stacks:
            return figures
        counts = [
            (stack, int(count)) for stack, count in (line.rsplit(" ", 1) for line in contender.stacks(folder))
        ]
        samples = sum(count for _, count in counts)
        wrong = sum(count for stack, count in counts if ";left" in stack and ";right" in stack)
        files = [file for file in (folder / "out", *folder.glob("out.dtps/*")) if file.is_file()]
        return figures | {
            "own_cpu": (usage.ru_utime + usage.ru_stime - findings["cpu_seconds"]) / seconds,
            "samples": samples / (1000 * findings["cpu_seconds"]),
            "wrong": wrong / samples,
            "sample_bytes": sum(file.stat().st_size for file in files) / samples,
            "wait_seconds": exited - findings["end"],
            "peak_bytes": peak_bytes,
        }


def row(name: str, medians: dict[str, dict[str, float]]) -> str:
    own, bare = medians[name], medians[BARE]
    taken = own["lost"] - bare["lost"]
    of_peer = f"{taken / (medians[PEER]['lost'] - bare['lost']):.2f}" if PEER in medians else "-"
    cells = [
        f"`{name}`",
        f"{taken:.1%}",
        of_peer,
        f"{own['turn_seconds'] / bare['turn_seconds']:.2f}",
        f"{own['own_cpu']:.0%}",
        f"{own['samples']:.0%}",
        f"{own['wrong']:.1%}",
        f"{own['sample_bytes']:,.0f}",
        f"{own['wait_seconds']:.2f} s",
        f"{own['peak_bytes'] / 1e6:.0f} MB",
    ]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--runs", type=int, default=7)
    parser.add_argument("--seconds", type=float, default=2)
    parser.add_argument("--python", default=sys.executable, help="the interpreter to profile")
    parser.add_argument("--only", nargs="+", metavar="NAME", help="contenders, named as in the table")
    options = parser.parse_args()
    contenders = [each for each in CONTENDERS if not options.only or each.name in (BARE, *options.only)]

    runs: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for number in range(options.runs):
        print(f"run {number + 1} of {options.runs}", file=sys.stderr)
        for contender in contenders:
            for figure, value in measure(contender, options.python, options.seconds).items():
                runs[contender.name][figure].append(value)
    medians = {
        name: {figure: statistics.median(values) for figure, values in figures.items()}
        for name, figures in runs.items()
    }
    print(f"With no profiler the thread lost {medians[BARE]['lost']:.1%}.\n")
    print(f"| {' | '.join(TITLES)} |\n{'| --- ' * len(TITLES)}|")
    for contender in contenders[1:]:
        print(row(contender.name, medians))


if __name__ == "__main__":
    main()
