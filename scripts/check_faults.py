#!/usr/bin/env python3
"""Kills pyprof or its target at seeded random moments, and checks what docs/internals/faults.md promises.

The target checks its own work, and notes when it finishes each round of it. So it is known, without pyprof,
how much each instrument must have recorded by a second before the kill. That second is of wall time, so run
this on an idle machine. A broken promise gives exit status 1, and that trial's output and bundle are kept.
"""

import argparse
import compileall
import ctypes
import itertools
import os
import shutil
import sys
import tempfile
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path

import pyprof
from faults.cases import TARGETS, Case
from faults.targets import command_for
from faults.trial import SECOND_NS, BrokenPromiseError, Result, Trial

PR_SET_CHILD_SUBREAPER = 36
CPUS = len(os.sched_getaffinity(0))


def run_case(case: Case, program: list[str], folder: Path, keep: Path) -> Result:
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    trial, kept = Trial(case, folder / str(case.seed), program), keep / str(case.seed)
    try:
        trial.run()
    except Exception as error:
        cause = str(error) if isinstance(error, BrokenPromiseError) else traceback.format_exc()
        left = [str(each.as_dict(["pid", "status", "cmdline"])) for each in trial.leftovers()]
        lines = [
            cause,
            *trial.read("complaints").splitlines()[-1:],
            *trial.read("said").splitlines()[-4:],
            *left,
        ]
        (trial.folder / "verdict").write_text("\n".join([str(case), *lines, ""]))
        trial.result.broken = "\n    ".join([*lines, f"Its files are in {kept}"])
    finally:
        trial.clear_up()
    if trial.result.broken:
        keep.mkdir(parents=True, exist_ok=True)
        shutil.rmtree(kept, ignore_errors=True)
        shutil.move(trial.folder, kept)
    else:
        shutil.rmtree(trial.folder)
    return trial.result


def run_cases(
    cases: list[Case], at_once: int, programs: dict[str, list[str]], folder: Path, keep: Path
) -> list[Result]:
    pool, results = ProcessPoolExecutor(at_once), []
    try:
        trials = [pool.submit(run_case, case, programs[case.target], folder, keep) for case in cases]
        for trial in as_completed(trials):
            results.append(result := trial.result())
            line = f"FAILED {result.case}\n    {result.broken}" if result.broken else f"ok {result.case}"
            print(line, flush=True)
    finally:
        pool.shutdown(cancel_futures=True)
    return results


def print_totals(results: list[Result]) -> None:
    for (victim, bundle), times in sorted(
        Counter((each.case.victim, each.bundle) for each in results).items()
    ):
        print(f"{times:4} times {victim} was killed, and the bundle was: {bundle}")
    for name in sorted({name for each in results for name in each.lost_ns}):
        losses_ns = [each.lost_ns[name] for each in results if name in each.lost_ns]
        print(f"{len(losses_ns):4} times -{name} lost at most {max(losses_ns) / SECOND_NS:.2f} s")
    print("Targets:", ", ".join(f"{n} {name}" for name, n in Counter(r.case.target for r in results).items()))
    print(f"{sum(not each.broken for each in results)} of {len(results)} kept every promise")


def chosen_cases(options: argparse.Namespace) -> list[Case]:
    if options.seeds:
        return list(map(Case.of, options.seeds))
    series = (case for case in map(Case.of, itertools.count(options.first)) if case.target in options.targets)
    return list(itertools.islice(series, options.times))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", type=int, nargs="*", help="only these, in place of a series")
    parser.add_argument("--first", type=int, default=0, help="the first seed of the series")
    parser.add_argument("--times", type=int, default=1000, help="how many kills (default: 1000)")
    parser.add_argument("--targets", nargs="+", choices=TARGETS, default=TARGETS, help="default: all")
    parser.add_argument("--at-once", type=int, default=CPUS + 1, help="default: CPUs + 1")
    parser.add_argument(
        "--keep", type=Path, default=Path("build/faults"), help="for failed trials (default: build/faults)"
    )
    options = parser.parse_args()
    cases, results = chosen_cases(options), []
    compileall.compile_dir(pyprof.__path__[0], quiet=2)  # Or under PYTHONDONTWRITEBYTECODE each start would.
    with tempfile.TemporaryDirectory() as name:
        folder, keep = Path(name), options.keep.absolute()
        os.environ.setdefault("PYPROF_INDEX_CACHE", str(folder / "indexes"))
        programs = {target: command_for(target, folder) for target in {case.target for case in cases}}
        for needs_a_cpu, at_once in (False, options.at_once), (True, min(options.at_once, CPUS)):
            chosen = [case for case in cases if case.needs_a_cpu == needs_a_cpu]
            results += run_cases(chosen, at_once, programs, folder, keep)
    print_totals(results)
    return int(any(each.broken for each in results))


if __name__ == "__main__":
    sys.exit(main())
