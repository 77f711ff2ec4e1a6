"""Measures the time and the memory that `pyprof heap` takes for heaps of several shapes.

    python scripts/benchmark_heap.py [--objects 10000000] [--runs 3] [--python /usr/bin/python3] [SHAPE...]

Each figure is the median for a whole command. The target is idle.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import sysconfig
import time

# Each makes HELD, with about `count` objects.
SHAPES = {
    "records": "HELD = {n: {'name': f'n{n}', 'tags': [float(n)]} for n in range(count // 5)}",
    "instances": """
class Order:
    def __init__(self, n):
        self.price, self.state, self.note = float(n), 'open', None
HELD = [Order(n) for n in range(count // 2)]""",
    "shuffled": "HELD = [str(n) for n in range(count)]; random.shuffle(HELD)",
    "chain": "HELD = None\nfor _ in range(count): HELD = [HELD]",
}
TARGET = """
import gc, os, random, sys
gc.disable()
count = int(sys.argv[1])
{}
print(flush=True)
os.read(0, 1)
os._exit(0)
"""


def measure(pid: int) -> tuple[float, float, int, int]:
    """Wall seconds, CPU seconds, peak bytes, and the objects that were found."""
    command = [os.path.join(sysconfig.get_path("scripts"), "pyprof"), "heap", str(pid), "--format", "json"]
    began = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as child:
        [process] = json.load(child.stdout)["processes"]
        _, _, usage = os.wait4(child.pid, 0)
    seconds = time.perf_counter() - began
    if process["holders"][0]["path"] != "__main__.HELD":
        sys.exit(f"the first holder is wrong: {process['holders'][0]}")
    return seconds, usage.ru_utime + usage.ru_stime, 1024 * usage.ru_maxrss, process["objects"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("shapes", nargs="*", metavar="SHAPE", help=", ".join(SHAPES))
    parser.add_argument("--objects", type=int, default=10_000_000)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--python", default=sys.executable)
    options = parser.parse_args()
    if unknown := set(options.shapes) - SHAPES.keys():
        parser.error(f"there is no shape called {min(unknown)}")
    print(f"{'shape':10} {'objects':>11} {'seconds':>8} {'CPU s':>8} {'peak MB':>8}")
    for shape in options.shapes or SHAPES:
        command = [options.python, "-c", TARGET.format(SHAPES[shape]), str(options.objects)]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as target:
            target.stdout.readline()
            runs = [measure(target.pid) for _ in range(options.runs)]
        seconds, cpu_seconds, peak_bytes, objects = map(statistics.median, zip(*runs, strict=True))
        print(
            f"{shape:10} {objects:11,.0f} {seconds:8.1f} {cpu_seconds:8.1f} {peak_bytes / 1e6:8.0f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
