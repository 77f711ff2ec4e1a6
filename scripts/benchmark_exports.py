#!/usr/bin/env python3
"""Times every export and grind of ten million samples, and wherehot on a 100 MB HPROF file.

The bundle is the one of benchmark_reading.py. Each command runs as a user would run it, in a process of its
own. The targets are 20 s and 1 GB for a bundle, and 10 s for the HPROF file; a miss gives exit status 1.
"""

import argparse
import multiprocessing
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmark_reading import generate

from pyprof.formats.catalog import FORMATS

BUNDLE_LIMIT_S, HPROF_LIMIT_S, LIMIT_MB = 20, 10, 1000
DISTINCT_FRAMES = 100_000


def generate_hprof(path: Path, size_bytes: int) -> None:
    """Traces of 4 to 40 frames, every one of them sampled."""
    dice = random.Random(1)
    frames = [
        f"\torg.example.part{n // 1000}.Type{n // 50}.step{n // 5 % 10}(Type{n // 50}.java:{n % 50 + 1})\n"
        for n in range(DISTINCT_FRAMES)
    ]
    with path.open("w") as file:
        written_bytes, traces = file.write("JAVA PROFILE 1.0.1, created Wed Jan  1 00:00:00 2025\n"), 0
        while written_bytes < size_bytes:
            traces += 1
            written_bytes += file.write(
                f"TRACE {traces}:\n" + "".join(dice.sample(frames, dice.randint(4, 40)))
            )
        file.write(f"CPU SAMPLES BEGIN (total = {traces})\nrank   self  accum   count trace method\n")
        file.writelines(f"{trace} 0.00% 0.00% 1 {trace} step\n" for trace in range(1, traces + 1))
        file.write("CPU SAMPLES END\n")


def measure(words: list[str], folder: Path) -> tuple[float, float, float, float]:
    """Seconds, seconds of CPU, peak RSS in MB, and the output's size in MB."""
    with (folder / "output").open("wb") as out, (folder / "messages").open("wb") as messages:
        start = time.perf_counter()
        child = subprocess.Popen([sys.executable, "-m", "pyprof", *words], stdout=out, stderr=messages)
        _, child.returncode, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - start
    if child.returncode:
        sys.exit((folder / "messages").read_text())
    output_mb = (folder / "output").stat().st_size / 1e6
    return seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6, output_mb


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=10_000_000)
    parser.add_argument("--nodes", type=int, default=300_000)
    parser.add_argument("--processes", type=int, default=1_000)
    parser.add_argument("--uniform", action="store_true", help="sample every stack equally often")
    parser.add_argument("--hprof-mb", type=int, default=100)
    parser.add_argument("--runs", type=int, default=3, help="of each command, interleaved; the median counts")
    parser.add_argument("--bundle", type=Path, help="read this bundle, and generate none")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder, hprof = Path(name), Path(name, "java.hprof.txt")
        # A child's peak memory starts from its parent's, so this process must stay small.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as worker:
            bundle = options.bundle or worker.submit(generate, folder, options).result()
            worker.submit(generate_hprof, hprof, options.hprof_mb * 10**6).result()
        commands = [
            *(f"export --format={format}" for format in FORMATS),
            "export --format=folded --from=1",
            "grind --mode=sample --aggregation-level=line",
            "grind --mode=profile",
            "wherehot step_1.*",
        ]
        jobs = {command: ([*command.split(), str(bundle)], BUNDLE_LIMIT_S) for command in commands}
        jobs["wherehot step1 (HPROF)"] = ["wherehot", "step1", str(hprof)], HPROF_LIMIT_S
        runs = [
            {job: measure(words, folder) for job, (words, _) in jobs.items()} for _ in range(options.runs)
        ]
    print(f"{'':45}{'seconds':>8}{'CPU s':>8}{'peak MB':>9}{'output MB':>11}")
    misses = 0
    for job, (_, limit_s) in jobs.items():
        seconds, cpu_s, peak_mb, output_mb = map(
            statistics.median, zip(*(run[job] for run in runs), strict=True)
        )
        misses += (missed := seconds > limit_s or peak_mb > LIMIT_MB)
        print(f"{job:45}{seconds:8.1f}{cpu_s:8.1f}{peak_mb:9.0f}{output_mb:11.1f}{'  missed' * missed}")
    return int(misses > 0)


if __name__ == "__main__":
    sys.exit(main())
