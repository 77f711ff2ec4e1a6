"""Parts of CPython's own test suite. Each test's outcome is a result. None uses more than loopback."""

import fnmatch
import shutil
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

from real_programs.running import CheckError, Program, Run

VERSIONS = ("3.11", "3.13")
_ASYNCIO = "tasks futures locks queues runners streams subprocess taskgroups threads timeouts unix_events"
GROUPS = {
    "threads-signals": "signal threading thread threading_local threadedtempfile queue threadsignals",
    "processes": "subprocess fork1 wait3 wait4 posix pty resource",
    "multiprocessing": "multiprocessing_fork",
    "asyncio": " ".join(f"asyncio.test_{name}" for name in _ASYNCIO.split()),
    "hooks": "sys_settrace sys_setprofile cprofile bdb gc sys frame tracemalloc",
}
SEE_THE_HOOKS = {
    "*.test_debugmallocstats": "-allocations wraps pymalloc, and Python then prints no statistics of it",
    "*.test_sneaky_frame_object": "3.11 makes a frame's object at the call, for -calls as for any tracer",
    "*.test_get_traced_memory": "Python allocates an integer to report a call to -calls, as to cProfile",
}
"""Tests that look at the interpreter's own tracing or allocator, and what each finds."""


def interpreter(version: str) -> str:
    installed = sorted(Path.home().glob(f".pyenv/versions/{version}.*/bin/python"))
    if path := str(installed[-1]) if installed else shutil.which(f"python{version}"):
        return path
    raise CheckError(f"there is no python{version} on PATH or under pyenv")


def outcomes(version: str, group: str, run: Run, only: list[str] | None = None) -> dict[str, str]:
    options = ["-j4", "-W", "--timeout=300", "--randseed=1", "--junit-xml", str(run.folder / "tests.xml")]
    options += ["--ignore=WithManager*", "--ignore=WithThreads*"]  # multiprocessing's tests, twice more
    options += [f"--match={name}" for name in only or ()]
    files = [f"test_{name}" for name in GROUPS[group].split()]
    run.to_its_end([interpreter(version), "-m", "test", *options, *files])
    if not (run.folder / "tests.xml").exists():
        raise CheckError(f"{run.way}: the suite wrote no results: {run.log('run.err')[-300:]}")
    if run.way == "without" and "(uncaught exception)" in run.log("run.out"):
        raise CheckError("a file of the suite cannot be loaded, even without pyprof")
    return {
        case.attrib["name"]: next((tag for tag in ("error", "failure", "skipped") if case.findall(tag)), "ok")
        for case in ElementTree.parse(run.folder / "tests.xml").iter("testcase")
    }


def excuse(test: str) -> str | None:
    return next((why for name, why in SEE_THE_HOOKS.items() if fnmatch.fnmatchcase(test, name)), None)


PROGRAMS = [
    Program(f"{version}-{group}", suite, excuse=excuse, again=suite)
    for version in VERSIONS
    for group in GROUPS
    if (version, group) != ("3.11", "multiprocessing")  # An installed 3.11.7 lacks these tests.
    for suite in [partial(outcomes, version, group)]
]
