"""From the word after -a to one running process."""

import os
import re
from typing import NamedTuple

import psutil

from pyprof.errors import PyprofError, UsageError
from pyprof.text import printable

_PYTHON = re.compile(r"(python|pypy)[\d.]*[a-z]?", re.IGNORECASE)
_PYTHON_FLAGS = "-[bBdEiIOPqRsStuvx]*"
_MOST_LISTED = 20


class Running(NamedTuple):
    pid: int
    parent: int
    name: str
    command: tuple[str, ...]

    @property
    def script(self) -> str:
        """The script or module that it runs, if it is a Python process; else nothing."""
        if not self.command or not _PYTHON.fullmatch(os.path.basename(self.command[0])):
            return ""
        words = iter(self.command[1:])
        for word in words:
            if runs := re.match(f"{_PYTHON_FLAGS}([cm])", word):
                return "" if runs[1] == "c" else word[runs.end() :] or next(words, "")
            if word == "-":  # The program comes from stdin.
                break
            if re.fullmatch(f"{_PYTHON_FLAGS}[WX]|--check-hash-based-pycs", word):
                next(words, None)
            elif not word.startswith("-"):
                return os.path.basename(word)
        return ""

    @property
    def is_pyprof(self) -> bool:
        is_helper = self.name == "pyprof-gate" or self.script.startswith("pyprof.")
        return self.pid == os.getpid() or self.script in ("pyprof", "_pyprof_main") or is_helper


def running_processes() -> list[Running]:
    """Those with a command line: not the kernel's threads, nor zombies."""
    found = (process.info for process in psutil.process_iter(["pid", "ppid", "name", "cmdline"]))
    return [
        Running(info["pid"], info["ppid"], info["name"] or "", tuple(info["cmdline"]))
        for info in found
        if info["cmdline"]
    ]


def find_by_name(name: str) -> int:
    everyone = running_processes()
    others = [process for process in everyone if not process.is_pyprof]
    # People type a program as they started it, path and all.
    matches = _named(others, name) or _named(others, os.path.basename(name) or name)
    if not matches:
        return _of_container(name)
    parents = {process.pid: process.parent for process in everyone}
    matched = {process.pid for process in matches}
    roots = [process for process in matches if matched.isdisjoint(_ancestors(process.pid, parents))]
    if len(roots) == 1:
        return roots[0].pid
    rows = [f"  {p.pid:>7}  {printable(' '.join(p.command))[:100]}" for p in matches[:_MOST_LISTED]]
    more = [f"  and {len(matches) - _MOST_LISTED} more"] * (len(matches) > _MOST_LISTED)
    problem = f"{len(matches)} processes match {printable(name)}. Give one of these pids:"
    raise UsageError("\n".join([problem, *rows, *more]))


def _of_container(name: str) -> int:
    from pyprof.recording.containers import Search

    search = Search(name)
    if pid := search.pid():
        return pid
    problem = f"no process has a name that starts with {printable(name)}. Check it with ps, or give a pid."
    raise PyprofError("\n".join([problem, *search.remarks]))


def _named(processes: list[Running], prefix: str) -> list[Running]:
    """Letter case counts only if that leaves a match."""
    return [p for p in processes if p.name.startswith(prefix) or p.script.startswith(prefix)] or [
        p for p in processes if any(known.lower().startswith(prefix.lower()) for known in (p.name, p.script))
    ]


def _ancestors(pid: int, parents: dict[int, int]) -> set[int]:
    ancestors: set[int] = set()
    while (pid := parents.get(pid, 0)) and pid not in ancestors:
        ancestors.add(pid)
    return ancestors
