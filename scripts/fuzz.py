"""Gives pyprof's parsers generated and spoilt input, and reports crashes, hangs and runaway memory.

    python scripts/fuzz.py                      every subject, for a minute each
    python scripts/fuzz.py bundles --seconds 600
    python scripts/fuzz.py bundles --seed 1234 --trials 1      repeats one finding

The subjects are in tests/support/fuzz. A seed always gives the same input, except that memory copied from
real programs holds the times of its own run. The exit status is 1 if anything was found.
"""

import argparse
import contextlib
import faulthandler
import importlib
import itertools
import os
import random
import re
import resource
import signal
import sys
import tempfile
import time
import traceback
from pathlib import Path
from types import ModuleType

import pytest

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))

SUBJECTS = ("bundles", "hprof", "shared_memory", "mpi_memory", "walker", "objects", "census")
CPU_SECONDS = 10
BLOCKED_SECONDS = 150
GROWTH_BYTES = 512 << 20
"""These three are for one trial, whose input is well under a megabyte."""


def run_trial(subject: ModuleType, prepared: object, seed: int) -> str | None:
    """In a process of its own. Returns what it printed, if it failed."""
    with tempfile.TemporaryDirectory(prefix="pyprof-fuzz-") as folder, tempfile.TemporaryFile() as log:
        sys.stdout.flush()
        if not (child := os.fork()):
            try:
                os.chdir(folder)
                confine(log.fileno(), getattr(subject, "CPU_SECONDS", CPU_SECONDS))
                subject.trial(random.Random(seed), prepared)
                os._exit(0)
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(1)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        log.seek(0)
        ending = f"ended by {signal.Signals(-status).name}\n" if status < 0 else ""
        return log.read().decode(errors="replace") + ending if status else None


def confine(log: int, cpu_seconds: int) -> None:
    os.dup2(log, 1)
    os.dup2(log, 2)
    sys.stdout.reconfigure(line_buffering=True, errors="backslashreplace")
    used_bytes = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used_bytes + GROWTH_BYTES, resource.RLIM_INFINITY))
    resource.setrlimit(resource.RLIMIT_CPU, (cpu_seconds, cpu_seconds + 1))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    faulthandler.enable(os.dup(log))
    for ending in signal.SIGXCPU, signal.SIGALRM:
        faulthandler.register(ending, os.dup(log), chain=True)
    signal.alarm(BLOCKED_SECONDS)


def kind_of(report: str) -> str:
    """Reports that end at one line, with one error, are one finding."""
    places = re.findall(r'File ".*/((?:pyprof|fuzz)/.*?)", line (\d+)', report) or [("", "")]
    place = places[0 if "most recent call first" in report else -1]
    error = re.match(r"[\w. ]*", report.splitlines()[-1])[0]
    return f"{error} at {':'.join(place)}"


def fuzz(name: str, first_seed: int, trials: int | None, seconds: float) -> int:
    subject, kinds, count = importlib.import_module(f"support.fuzz.{name}"), set(), 0
    with tempfile.TemporaryDirectory(prefix="pyprof-fuzz-") as folder:
        os.environ[importlib.import_module("support.once").ROOT] = folder
        with contextlib.chdir(folder):
            try:
                prepared = subject.prepare(Path(folder))
            except pytest.skip.Exception as lack:
                print(f"{name}: no trials, since {lack}")
                return 0
        deadline = time.monotonic() + seconds
        for seed in itertools.count(first_seed):
            if count == trials or (trials is None and time.monotonic() > deadline):
                break
            count += 1
            if (report := run_trial(subject, prepared, seed)) and kind_of(report) not in kinds:
                kinds.add(kind_of(report))
                print(f"=== {name} --seed {seed} --trials 1: {kind_of(report)}\n{report}")
    print(f"{name}: {count} trials from seed {first_seed}, {len(kinds)} findings")
    return len(kinds)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("subjects", nargs="*", metavar="SUBJECT", help=", ".join(SUBJECTS))
    parser.add_argument("--seconds", type=float, default=60, help="for each subject (default: 60)")
    parser.add_argument("--trials", type=int, help="for each subject, instead of a time")
    parser.add_argument("--seed", type=int, default=random.randrange(10**9), help="of the first trial")
    given = parser.parse_args()
    if unknown := set(given.subjects) - set(SUBJECTS):
        parser.error(f"there is no subject {min(unknown)}. Choose from: {', '.join(SUBJECTS)}")
    return int(
        sum(fuzz(name, given.seed, given.trials, given.seconds) for name in given.subjects or SUBJECTS) > 0
    )


if __name__ == "__main__":
    sys.exit(main())
