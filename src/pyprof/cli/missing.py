"""The message for a process that a recording does not have."""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from pyprof.cli.messages import shell_line
from pyprof.text import printable

_MOST_LISTED = 40


class Recorded(Protocol):
    """A process in a bundle, or a summary file."""

    @property
    def id(self) -> int: ...
    @property
    def pid(self) -> int | None: ...
    @property
    def name(self) -> str | None: ...


def describe(process: Recorded) -> str:
    return "" if process.pid is None else f"pid {process.pid}, {printable(process.name or '')}"


def no_such(noun: str, wanted: str, place: Path, existing: Sequence[Recorded]) -> str:
    where = "this directory" if place == Path() else shell_line([place])
    if not existing:
        return f"there is no {noun} in {where}."
    ordered = sorted(existing, key=lambda process: process.id)
    lines = [f"there is no {noun} with ID or pid {wanted} in {where}. These exist:"]
    lines += [f"  {process.id:<3} {describe(process)}".rstrip() for process in ordered[:_MOST_LISTED]]
    if rest := ordered[_MOST_LISTED:]:
        lines.append(f"  and {len(rest)} more, up to ID {rest[-1].id}")
    return "\n".join(lines)
