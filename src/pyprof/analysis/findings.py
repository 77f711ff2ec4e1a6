"""What stands out in a recording, in plain words: the same data for the terminal, JSON and the page.

A rule is a function from a bundle to its findings. Each instrument has its own, in its findings.py.
"""

import os
import shlex
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from pyprof import long_names
from pyprof.analysis import usage
from pyprof.analysis.ownership import ownership_of
from pyprof.analysis.selection import WHOLE, Selection
from pyprof.bundle.model import Frame, Process
from pyprof.bundle.reader import Bundle, per_bundle
from pyprof.text import printable
from pyprof.units import duration

BUSY_SHARE = 0.25
STARVED_SHARE = 0.25
LEAST_NS = 100_000_000
"""A shorter wait is no finding."""
_BESIDE_THE_QUESTION = 0.1
"""What is left of a wait's weight where the user has asked about allocations, calls or coverage."""
_SHORTEST_NS = 10**9
_NAME_WIDTH = 56
_NO_LINE_TO_FIX = 0.1
"""A busy machine slows every line alike, so that comes after the lines that take the time."""


class Name(NamedTuple):
    """A name from the program, among a finding's words."""

    text: str
    short: str = ""
    """For a C++ or Rust name that is too long for a sentence. `findings` sets it."""


class Evidence(NamedTuple):
    """Where to look: a view of the page, and the metric, code and process that the finding is about."""

    view: str
    metric: str | None = None
    frame: Frame | None = None
    process: int | None = None
    source: str = ""
    """The text of the line that the finding names."""


class Finding(NamedTuple):
    rule: str
    topic: str
    weight: float
    """About what share of the run is at stake, or above 1 for what is wrong at any size. Heaviest first."""
    words: tuple[str | Name, ...]
    detail: str
    evidence: Evidence
    command: tuple[str, ...] = ()
    """The words of a command that tells more, as `reading` makes them."""

    @property
    def command_line(self) -> str:
        return printable(shlex.join(self.command))

    @property
    def text(self) -> str:
        return "".join(word.short or word.text if isinstance(word, Name) else word for word in self.words)


class Narrowing(NamedTuple):
    """Decorates a rule that takes a selection too, and so can judge any part of a recording."""

    rule: Callable[[Bundle, Selection], Iterable[Finding]]


def findings(bundle: Bundle, selection: Selection = WHOLE) -> list[Finding]:
    """The heaviest first. Of a selection: those of the rules that narrow, and those about its processes."""
    found = [
        each
        for rule in _rules(bundle)
        if isinstance(rule, Narrowing)
        for each in rule.rule(bundle, selection)
    ]
    # One rank's file would make the others seem absent.
    if not bundle.is_part and selection._replace(processes=None) == WHOLE:
        chosen = selection.processes
        found += [
            each for each in _of_whole(bundle) if chosen is None or (each.evidence.process or 0) in chosen
        ]
    if selection.scope.stacks is not None:  # The commands would only lead here again.
        found = [each._replace(command=()) for each in found]
    found.sort(key=lambda finding: -finding.weight)
    return _with_short_names(
        [each for index, each in enumerate(found) if not any(_covers(other, each) for other in found[:index])]
    )


def _with_short_names(found: list[Finding]) -> list[Finding]:
    names = [word.text for each in found for word in each.words if isinstance(word, Name)]
    short = long_names.shortened(filter(long_names.is_scoped, names), _NAME_WIDTH)

    def shortened(word: str | Name) -> str | Name:
        return word._replace(short=short.get(word.text, "")) if isinstance(word, Name) else word

    return [each._replace(words=tuple(map(shortened, each.words))) for each in found]


def _covers(heavier: Finding, finding: Finding) -> bool:
    """Where a line is a fault in itself, there is no need to add that it takes time."""
    one, other = heavier.evidence.frame, finding.evidence.frame
    if heavier.weight <= 1 or finding.weight > 1 or not one or not other or not one.line:
        return False
    is_same_line = (one.function.file, one.line) == (other.function.file, other.line)
    return is_same_line and finding.topic in ("CPU", "Waiting")


def _rules(bundle: Bundle) -> list[Narrowing | Callable[[Bundle], Iterable[Finding]]]:
    from pyprof.analysis.failures import failed  # It builds on this module.

    return [failed, mostly_waiting, *(rule for some in bundle.parts("findings").values() for rule in some)]


@per_bundle
def _of_whole(bundle: Bundle) -> list[Finding]:
    return [each for rule in _rules(bundle) if not isinstance(rule, Narrowing) for each in rule(bundle)]


def reading(bundle: Bundle, subcommand: str, *arguments: str) -> tuple[str, ...]:
    """A finding's command that reads its bundle."""
    path = os.fspath(bundle.path)
    named = ownership_of(bundle).named if subcommand in ("summary", "export", "report") else ()
    own = (word for name in named for word in ("--own", name))
    return "pyprof", subcommand, f"./{path}" if path.startswith("-") else path, *own, *arguments


def percent(part: float, whole: float) -> str:
    """Whole percents, which say 100 only for everything."""
    return "100%" if part >= whole else f"{min(round(100 * part / whole), 99)}%"


def at(frame: Frame) -> tuple[str | Name, ...]:
    return Name(frame.function.name), f", line {frame.line}" if frame.line else ""


def source_of(bundle: Bundle, frame: Frame) -> str:
    return bundle.sources.get((frame.function.file or "", frame.line or 0), "").strip()


def evidence_at(bundle: Bundle, frame: Frame, metric: str) -> Evidence:
    """Its line where that can be shown, and otherwise its function."""
    source = source_of(bundle, frame)
    return Evidence("source" if source else "functions", metric, frame, source=source)


def subject(bundle: Bundle, process: Process) -> tuple[str | Name, ...]:
    name = Name(process.name)
    return (name,) if len(bundle.processes) == 1 else (name, f" (pid {process.pid})")


def mostly_waiting(bundle: Bundle) -> Iterator[Finding]:
    wall_ns = bundle.recording.duration_ns
    times_ns = [process.cpu_ns for process in bundle.processes]
    if None in times_ns or not times_ns or wall_ns < _SHORTEST_NS or bundle.manifest.mode == "all":
        return
    cpu_ns = sum(filter(None, times_ns))
    if cpu_ns < BUSY_SHARE * wall_ns and not any(each.explains_waits for each in bundle.descriptors):
        flags = " or ".join(f"-{each.name}" for each in bundle.catalog if each.explains_waits)
        is_aside = any(each.slows_target for each in bundle.descriptors)
        yield Finding(
            "mostly-waiting",
            "Waiting",
            (1 - cpu_ns / wall_ns) * (_BESIDE_THE_QUESTION if is_aside else 1),
            (f"The program was off the CPU for at least {percent(wall_ns - cpu_ns, wall_ns)} of the time",),
            f"It used {duration(cpu_ns)} of CPU in {duration(wall_ns)}. "
            f"Record with {flags} to see whether it waits for I/O, a lock or a free CPU.",
            Evidence(next((each.waits_view for each in bundle.descriptors if each.waits_view), "processes")),
        )


def starved(bundle: Bundle, queued_ns: int, view: str) -> Iterator[Finding]:
    """For the rule of any instrument that knows how long threads were on a run queue."""
    running_ns = usage.running_ns(bundle) or sum(process.cpu_ns or 0 for process in bundle.processes)
    if running_ns and queued_ns >= max(LEAST_NS, STARVED_SHARE * running_ns):
        yield Finding(
            "starved",
            "Waiting",
            _NO_LINE_TO_FIX * queued_ns / (queued_ns + running_ns),
            (f"Threads waited {duration(queued_ns)} for a free CPU",),
            f"They ran for {duration(running_ns)}. More threads were ready to run than there were CPUs.",
            Evidence(view),
        )
