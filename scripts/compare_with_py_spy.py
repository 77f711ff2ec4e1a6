#!/usr/bin/env python3
"""Profiles real workloads with pyprof and py-spy, and compares each Python function's share of the samples.

Both attach to the same process at the same time, so they see the same work. Native frames count toward
the Python function that called them. py-spy does not see threads that have no Python frames, so those
samples are reported apart. It counts a thread that waits for a CPU as running: use a quiet machine.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import sysconfig
import tempfile
from collections import Counter
from pathlib import Path

TOOLS = Path(sysconfig.get_path("scripts"))
TOLERANCE_POINTS = 3
RATE_HZ = 250
"""py-spy's. It stops the program for each sample, and the stops count as the program's time."""
# Lets this script's other children attach under Yama, and waits until they have.
PRELUDE = """
import ctypes, os
ctypes.CDLL(None).prctl(0x59616D61, os.getppid(), 0, 0, 0)
print(flush=True)
input()
os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
"""
WORKLOADS = {
    "cpython-tests": """
import runpy, sys
sys.argv[1:] = ["test_" + name for name in "json re collections set fractions difflib statistics".split()]
runpy.run_module("test", run_name="__main__")
""",
    "numpy": """
import numpy
random = numpy.random.default_rng(0)
matrix, vector = random.random((900, 900)), random.random(2_000_000)
def matmul(): return matrix @ matrix
def solve(): return numpy.linalg.solve(matrix, matrix)
def sort(): return numpy.sort(vector)
def ufuncs(): return (numpy.exp(vector) * numpy.sin(vector) + vector).sum()
for _ in range(40):
    matmul(), solve(), sort(), ufuncs()
""",
}
PYTHON_FRAME = re.compile(r"(?:\S*\.)?([^.\s]+) \((.*\.py|<.*>):\d+\)")
MARKERS = {"[missing native frames]", "[truncated]"}

Stacks = Counter[tuple[str, ...]]


def parse_folded(text: str) -> Stacks:
    stacks: Stacks = Counter()
    for line in text.splitlines():
        frames, _, samples = line.rpartition(" ")
        stacks[tuple(frames.split(";"))] += int(samples)
    return stacks


def profile(python: str, source: str, folder: Path) -> tuple[Stacks, Stacks, dict[str, int]]:
    """pyprof's stacks of the workload's first process, py-spy's, and what pyprof dropped."""

    def start(*command: object) -> subprocess.Popen[bytes]:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        process = subprocess.Popen(list(map(str, command)), cwd=folder, **pipes)
        process.stdout.readline()
        return process

    def export(*options: str) -> str:
        command = [TOOLS / "pyprof", "export", folder / "ours.dtps", "--process", "0", "--format", *options]
        return subprocess.run(command, check=True, capture_output=True, encoding="utf-8").stdout

    target = start(python, "-c", PRELUDE + source)
    theirs = start(TOOLS / "py-spy", "record", "-r", RATE_HZ, "-f", "raw", "-o", "theirs", "-p", target.pid)
    ours = start(TOOLS / "pyprof", "-T", 0, "-timeprofiler", "-o", "ours", "-a", target.pid)
    for process in target, ours, theirs:
        output, _ = process.communicate(b"\n")
        if process.returncode and not (process is theirs and (folder / "theirs").exists()):
            sys.exit(f"{process.args[0]} failed with status {process.returncode}:\n{output.decode()}")
    dropped = json.loads(export("json"))["processes"][0]["dropped_by_reason"]
    return parse_folded(export("folded")), parse_folded((folder / "theirs").read_text()), dropped


def python_only(stacks: Stacks) -> Stacks:
    """Names functions as py-spy does, without their class."""
    reduced: Stacks = Counter()
    for stack, samples in stacks.items():
        matches = filter(None, map(PYTHON_FRAME.fullmatch, stack))
        if functions := tuple(f"{match[1]} ({os.path.basename(match[2])})" for match in matches):
            reduced[functions] += samples
    return reduced


def percentages(stacks: Stacks, own: bool) -> Counter[str]:
    shares: Counter[str] = Counter()
    total = stacks.total()
    for stack, samples in stacks.items():
        shares.update(dict.fromkeys(stack[-1:] if own else stack, 100 * samples / total))
    return shares


def report(mixed: Stacks, theirs: Stacks, dropped: dict[str, int]) -> None:
    ours, theirs = python_only(mixed), python_only(theirs)
    print(f"  pyprof: {mixed.total()} samples, {ours.total()} with Python frames; dropped {dropped}")
    print(f"  py-spy: {theirs.total()} samples, {theirs.total() / RATE_HZ:.1f} s")
    if theirs.total() / RATE_HZ > 1.2 * ours.total() / 1000:
        print("  The machine was busy: py-spy counted waits for a CPU, so its shares are not of CPU time.")
    cut: Counter[str] = Counter()
    for stack, samples in mixed.items():
        if marks := [at for at, frame in enumerate(stack[:-1]) if frame in MARKERS]:
            cut[stack[marks[-1] + 1]] += samples
    print(f"  whole stacks: {1 - cut.total() / mixed.total():.2%}")
    for frame, samples in cut.most_common(5):
        print(f"    {samples} cut above {frame}")
    for title, own in ("own", True), ("total", False):
        left, right = percentages(ours, own), percentages(theirs, own)
        gaps = {function: abs(left[function] - right[function]) for function in left | right}
        print(f"  {title} share, pyprof and py-spy; the largest gap is {max(gaps.values()):.1f} points")
        wide = [function for function, gap in gaps.items() if gap > TOLERANCE_POINTS]
        hottest = [function for function, _ in left.most_common(6 if own else 0)]
        for function in dict.fromkeys(hottest + wide):
            print(
                f"    {left[function]:5.1f}% {right[function]:5.1f}% {'!' * (function in wide):1} {function}"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workload", choices=WORKLOADS, help="the default is all of them")
    parser.add_argument("--python", default=sys.executable, help="needs NumPy and CPython's test package")
    arguments = parser.parse_args()
    for name in [arguments.workload] if arguments.workload else WORKLOADS:
        print(name, flush=True)
        with tempfile.TemporaryDirectory() as folder:
            report(*profile(arguments.python, WORKLOADS[name], Path(folder)))


if __name__ == "__main__":
    main()
