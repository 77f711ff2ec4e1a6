"""What a rule is given, and what it gives."""

import functools
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from pyprof.analysis import mpi_code
from pyprof.analysis.coverage import Coverage
from pyprof.analysis.coverage_files import CoveredFiles
from pyprof.analysis.growth import Growth, growing
from pyprof.analysis.mpi import JobAnalysis
from pyprof.analysis.mpi_waits import Delay
from pyprof.analysis.rankings import Rankings
from pyprof.analysis.waiting import Blame
from pyprof.bundle.model import Frame, Process
from pyprof.bundle.reader import Bundle
from pyprof.formats.summary import code_names, heap_lines


@dataclass(frozen=True)
class Code:
    """A name from the program, among a finding's words."""

    text: str


@dataclass(frozen=True)
class Evidence:
    view: str
    metric: str | None = None
    frame: Frame | None = None
    process: int | None = None


@dataclass(frozen=True)
class Finding:
    rule: str
    topic: str
    weight: float
    """From 0 to 1: about what share of the run is at stake. The heaviest comes first."""
    words: tuple[str | Code, ...]
    detail: str
    evidence: Evidence
    source: str = ""
    """The text of the line that it names."""

    @property
    def text(self) -> str:
        return "".join(word.text if isinstance(word, Code) else word for word in self.words)


class Inquiry:
    def __init__(self, bundle: Bundle, profiles: Rankings) -> None:
        self.bundle, self.profiles = bundle, profiles
        self.activity = functools.cache(bundle.activity)

    @cached_property
    def blame(self) -> Blame:
        return Blame(self.profiles.call_tree(), heap_lines.is_library)

    @cached_property
    def processes(self) -> Mapping[int, Process]:
        return {process.id: process for process in self.bundle.processes}

    @cached_property
    def growths(self) -> Sequence[tuple[int, Growth]]:
        """Each with its process, the fastest first."""
        processes = self.bundle.processes if self.bundle.ran("allocations") else ()
        found = [(each.id, growth) for each in processes for growth in growing(self.bundle, each, self.blame)]
        return sorted(found, key=lambda pair: -pair[1].bytes_per_second)

    @cached_property
    def covered(self) -> CoveredFiles:
        return CoveredFiles(Coverage.of(self.bundle))

    @cached_property
    def job(self) -> JobAnalysis:
        return JobAnalysis(self.bundle)

    def meanwhile(self, delay: Delay) -> Frame | None:
        """Where a rank mostly was while others waited for it, if its stacks cover most of that time."""
        found = mpi_code.meanwhile(self.bundle, delay, code_names.is_library)
        times_ns = found.running_ns + found.waiting_ns if found else Counter()
        return times_ns.most_common(1)[0][0] if times_ns and times_ns.total() >= delay.delay_ns / 4 else None

    def source(self, frame: Frame) -> str:
        return self.bundle.sources.get((frame.function.file or "", frame.line or 0), "").strip()

    def evidence(self, frame: Frame, metric: str) -> Evidence:
        """Its line where that can be shown, and otherwise its function."""
        return Evidence("source" if self.source(frame) else "functions", metric, frame)

    def subject(self, process: Process) -> tuple[str | Code, ...]:
        name = Code(process.name)
        return (name,) if len(self.bundle.processes) == 1 else (name, f" (pid {process.pid})")


def percent(part: float, whole: float) -> str:
    """Whole percents, which say 100 only for everything."""
    return "100%" if part >= whole else f"{min(round(100 * part / whole), 99)}%"


def at(frame: Frame) -> tuple[str | Code, ...]:
    return Code(frame.function.name), f", line {frame.line}" if frame.line else ""
