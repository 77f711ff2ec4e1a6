"""Measures pyprof itself: a launch of nothing, the wait for the closing lines, steady CPU, and memory.

    python scripts/benchmark_weight.py [--runs 5] [--python /usr/bin/python3] [--beside OTHER/bin/pyprof]

Run it with the Python that pyprof is installed in, which should be an optimised one, with bytecode cached as
after pip install. Runs are interleaved, and each figure is a median. As root it measures an ordinary user
too, who must be able to read the installation.
"""

import argparse
import contextlib
import os
import statistics
import subprocess
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import psutil
from locations import PYPROF

NOBODY = 65534
SETTLING_S, STEADY_S, CHURN_S = 4, 3, 10
LOOK_S = 0.05

BUSY = """
import sys, time
end = time.monotonic() + float(sys.argv[1])
while time.monotonic() < end:
    sum(number * number for number in range(1000))
print(time.monotonic())
"""
NEW_CODE = """
import itertools, sys, time
end = time.monotonic() + float(sys.argv[1])
for count in itertools.takewhile(lambda _: time.monotonic() < end, itertools.count()):
    text = f"def made_{count}():\\n    for _ in range(10_000): pass\\nmade_{count}()"
    exec(compile(text, f"<made {count}>", "exec"), {})
"""

Figures = dict[str, float]


class Subject(NamedTuple):
    pyprof: str
    is_nobody: bool

    @contextlib.contextmanager
    def running(self, *arguments: str) -> Iterator[psutil.Popen]:
        user: dict[str, Any] = {"user": NOBODY, "group": NOBODY, "extra_groups": []} if self.is_nobody else {}
        with tempfile.TemporaryDirectory() as folder:
            if self.is_nobody:
                os.chown(folder, NOBODY, NOBODY)
            with psutil.Popen(
                [self.pyprof, *arguments],
                cwd=folder,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                **user,
            ) as process:
                yield process

    def check(self) -> None:
        with self.running("--version") as process:
            if process.wait():
                who = "The user nobody" if self.is_nobody else "This user"
                raise SystemExit(
                    f"{who} cannot run {self.pyprof}. Install it where all may read it, with a Python that "
                    "all may run: remove .venv, and run PYTHON=/usr/bin/python3 scripts/setup bench."
                )


def ending(process: psutil.Popen) -> tuple[float, float]:
    """Waits for it. Gives the CPU seconds of all its processes, and the highest peak of any, in MB."""
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"pyprof failed, with wait status {status}. Run it by hand to see why.")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6


def scheduled(process: psutil.Popen) -> tuple[float, int]:
    """The CPU seconds of its threads, more exactly than psutil gives them, and how often they got a CPU."""
    ran_ns = arrivals = 0
    for thread in process.threads():
        with open(f"/proc/{process.pid}/task/{thread.id}/schedstat") as file:
            fields = file.read().split()
        ran_ns, arrivals = ran_ns + int(fields[0]), arrivals + int(fields[2])
    return ran_ns / 1e9, arrivals


def with_workers_mb(process: psutil.Popen) -> float:
    total_bytes = process.memory_info().rss
    for child in process.children():
        with contextlib.suppress(psutil.Error):
            if any(word.endswith("_worker.py") for word in child.cmdline()):
                total_bytes += child.memory_info().rss
    return float(total_bytes / 1e6)


def launch(subject: Subject, python: str) -> Figures:
    began_s = time.monotonic()
    with subject.running(python, "-c", "pass") as process:
        cpu_s, _ = ending(process)
        return {"-c pass, s": time.monotonic() - began_s, "-c pass, CPU s": cpu_s}


def steady(subject: Subject, python: str) -> Figures:
    with subject.running(python, "-c", BUSY, str(SETTLING_S + STEADY_S + 1)) as process:
        settled_s, most_mb = time.monotonic() + SETTLING_S, 0.0
        while time.monotonic() < settled_s:
            most_mb = max(most_mb, with_workers_mb(process))
            time.sleep(LOOK_S)
        before = scheduled(process)
        time.sleep(STEADY_S)
        after, own_mb = scheduled(process), process.memory_info().rss / 1e6
        ended_s = float(process.stdout.readline())
        ending(process)
        return {
            "Busy thread: % of a core": 100 * (after[0] - before[0]) / STEADY_S,
            "Busy thread: wake-ups a second": (after[1] - before[1]) / STEADY_S,
            "Busy thread: MB": own_mb,
            "Busy thread: most MB with workers": max(most_mb, own_mb),
            "Busy thread: its end to pyprof's, s": time.monotonic() - ended_s,
        }


def churn(subject: Subject, python: str) -> Figures:
    figures = {}
    with subject.running("-I", "100us", python, "-c", NEW_CODE, str(3 * CHURN_S)) as process:
        for seconds in CHURN_S, 2 * CHURN_S, 3 * CHURN_S:
            time.sleep(CHURN_S)
            figures[f"New code at 10 kHz: MB after {seconds} s"] = process.memory_info().rss / 1e6
        return figures | {"New code at 10 kHz: most MB, with summaries": ending(process)[1]}


def main() -> None:
    parser = argparse.ArgumentParser(description="Measures pyprof's own time and memory.")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--python", default="/usr/bin/python3", help="the interpreter to profile")
    parser.add_argument("--beside", metavar="PYPROF", help="another installation's command")
    parser.add_argument("--no-churn", action="store_true", help="leave out the long case of ever-new code")
    options = parser.parse_args()
    commands = {"this": PYPROF} | ({"other": options.beside} if options.beside else {})
    users = {"root": False, "nobody": True} if os.geteuid() == 0 else {"user": False}
    subjects = {
        f"{name}, {user}": Subject(command, is_nobody)
        for user, is_nobody in users.items()
        for name, command in commands.items()
    }
    for subject in subjects.values():
        subject.check()
    results: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for case, runs in (launch, 3 * options.runs), (steady, options.runs), (churn, int(not options.no_churn)):
        for _ in range(runs):
            for title, subject in subjects.items():
                for figure, value in case(subject, options.python).items():
                    results[figure][title].append(value)
    print("| | " + " | ".join(subjects) + " |\n" + "| --- " * (len(subjects) + 1) + "|")
    for figure, values in results.items():
        print(
            f"| {figure} | "
            + " | ".join(f"{statistics.median(values[each]):.2f}" for each in subjects)
            + " |"
        )


if __name__ == "__main__":
    main()
