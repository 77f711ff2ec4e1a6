"""Candidates that come from the machine: processes, recordings and files. A failure just gives fewer."""

import contextlib
import itertools
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from pyprof.bundle import housekeeping
from pyprof.cli import missing
from pyprof.errors import PyprofError

_PYTHON = re.compile(r"python[0-9.]*[a-z]?")
_PYTHON_OPTIONS_WITH_VALUE = ("-W", "-X", "--check-hash-based-pycs")


class Candidate(NamedTuple):
    word: str
    description: str = ""


def running_processes() -> Iterator[Candidate]:
    """Each pid, and each name that -a knows a process by."""
    import psutil

    pids_by_name: dict[str, list[int]] = {}
    for process in psutil.process_iter(["name", "cmdline"]):
        name, command = process.info["name"] or "", process.info["cmdline"]
        # Kernel threads and zombies have no command line.
        if command and process.pid != os.getpid():
            yield Candidate(str(process.pid), " ".join(command))
            for each in {name, _script(command)}:
                # -a takes any start of a name, so the part before the first odd character will do.
                if start := "".join(itertools.takewhile(str.isprintable, each)):
                    pids_by_name.setdefault(start, []).append(process.pid)
    for name, pids in sorted(pids_by_name.items()):
        yield Candidate(name, f"pid {pids[0]}" if len(pids) == 1 else f"{len(pids)} processes")


def summary_ids(folder: Path) -> Iterator[Candidate]:
    with contextlib.suppress(OSError):
        for file in housekeeping.summary_files(folder):
            yield Candidate(str(file.id), missing.describe(file))


def process_ids(bundle: Path) -> Iterator[Candidate]:
    from pyprof.bundle.reader import Bundle

    with contextlib.suppress(PyprofError, OSError), Bundle.open(bundle) as opened:
        for process in opened.processes:
            yield Candidate(str(process.id), missing.describe(process))


def paths_ending(suffix: str, typed: str) -> Iterator[Candidate]:
    """What has this suffix in the directory typed so far, spelt the way that it was typed."""
    folder = typed[: typed.rfind("/") + 1]
    with contextlib.suppress(OSError):
        for name in sorted(os.listdir(expand(folder))):
            if name.endswith(suffix):
                yield Candidate(folder + name)


def expand(typed: str) -> Path:
    """A shell hands over ~ and variables as they were typed."""
    return Path(os.path.expanduser(os.path.expandvars(typed)))


def _script(command: list[str]) -> str:
    """The script or module that a Python command line runs, or nothing."""
    if not _PYTHON.fullmatch(os.path.basename(command[0])):
        return ""
    words = iter(command[1:])
    for word in words:
        if runs := re.match("-[bBdEiIOPqRsStuvx]*([cm])", word):
            return "" if runs[1] == "c" else word[runs.end() :] or next(words, "")
        if word in _PYTHON_OPTIONS_WITH_VALUE:
            next(words, None)
        elif not word.startswith("-"):
            return os.path.basename(word)
    return ""
