#!/usr/bin/env python3
"""What -allocations and -leaks cost, beside memray and heaptrack; and the leak scan's pause on a large heap.

It needs heaptrack on PATH, and memray. Runs are interleaved, each figure is a median, and each
program reports its own CPU time, so a profiler's start, end and helper processes are not in the figures.
"""

import argparse
import json
import re
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile

from interpreters import add_python_option, can_import, lend_packages
from locations import PYPROF, WORKLOADS

RECORD = [PYPROF, "-T", "0", "-o", "out"]
BARE = "no profiler"
MEMRAY = ["-m", "memray", "run", "--quiet", "--force", "-o", "out.bin"]

# Each has a command, and how many times less work it is given, as it is that much slower.
Contenders = dict[str, tuple[list[str], int]]
ON_C: Contenders = {
    BARE: ([], 1),
    "pyprof -allocations": ([*RECORD, "-allocations"], 1),
    "pyprof -leaks": ([*RECORD, "-leaks"], 50),
    "heaptrack": (["heaptrack", "-o", "out"], 50),
}


def on_python(python: str) -> Contenders:
    return {
        BARE: ([python], 1),
        "pyprof -allocations": ([*RECORD, "-allocations", python], 1),
        "pyprof -leaks": ([*RECORD, "-leaks", python], 1),
        "pyprof -allocations -everyallocation": ([*RECORD, "-allocations", "-everyallocation", python], 20),
        "memray --trace-python-allocators": ([python, *MEMRAY, "--trace-python-allocators"], 2),
    }


def compare(
    title: str, contenders: Contenders, program: list[str], work: int, runs: int, folder: str
) -> None:
    def cost_ns(prefix: list[str], divisor: int) -> float:
        command = [*prefix, *program, str(max(work // divisor, 1))]
        said = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stdout
        return float(re.findall(r"^[\d.]+$", said, re.MULTILINE)[0])

    rounds = [{name: cost_ns(*how) for name, how in contenders.items()} for _ in range(runs)]
    peer = list(contenders)[-1]
    print(f"{title} took {statistics.median(each[BARE] for each in rounds):,.1f} ns with no profiler.\n")
    print(f"| Profiler | Times as long | Of `{peer}` |\n| --- | --- | --- |")
    for name in list(contenders)[1:]:
        of_bare, of_peer = (
            statistics.median(each[name] / each[base] for each in rounds) for base in (BARE, peer)
        )
        print(f"| `{name}` | {of_bare:.2f} | {of_peer:.2f} |")
    print(flush=True)


def pause_seconds(heap_bytes: int, block_bytes: int, folder: str) -> float:
    """Two SIGINTs end the recording while the program, which ignores them, runs on."""
    program = [
        "sh",
        "-c",
        'trap "" INT; exec "$@"',
        "sh",
        "./allocate",
        "heap",
        str(heap_bytes),
        str(block_bytes),
    ]
    with subprocess.Popen(
        [*RECORD, "-leaks", *program],
        cwd=folder,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
    ) as recorder:
        assert recorder.stdout and recorder.stdout.readline()
        for _ in range(2):
            recorder.send_signal(signal.SIGINT)
            try:
                recorder.wait(0.5)
            except subprocess.TimeoutExpired:
                continue
        recorder.wait()
    exported = subprocess.check_output([PYPROF, "export", "out.dtps", "--format", "json"], cwd=folder)
    leaks = json.loads(exported)["processes"][0]["leaks"]
    assert (leaks["scan"], leaks["lost_bytes"]) == ("running", 0), leaks
    return float(leaks["scan_seconds"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--trips", type=int, default=100)
    parser.add_argument("--pairs", type=int, default=20_000_000)
    parser.add_argument("--heap-mb", type=int, default=1000)
    add_python_option(parser)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        lend_packages(options.python, folder)
        if not shutil.which("heaptrack") or not can_import(options.python, "memray"):
            sys.exit("A peer is missing. Install heaptrack from the distribution, and memray with pip.")
        subprocess.run(["gcc", "-O2", WORKLOADS / "allocate.c", "-o", "allocate"], cwd=folder, check=True)
        round_trip = [str(WORKLOADS / "json_round_trip.py")]
        compare(
            "A JSON round trip", on_python(options.python), round_trip, options.trips, options.runs, folder
        )
        compare("A malloc and free", ON_C, ["./allocate", "loop"], options.pairs, options.runs, folder)
        print(f"| A heap of {options.heap_mb:,} MB, in blocks of | The scan's pause |\n| --- | --- |")
        for block_bytes in (4000, 250):
            pauses = [
                pause_seconds(options.heap_mb * 10**6, block_bytes, folder)
                for _ in range(min(options.runs, 3))
            ]
            print(f"| {block_bytes:,} bytes | {statistics.median(pauses):.2f} s |", flush=True)


if __name__ == "__main__":
    main()
