"""The section on start-up and shutdown: the lines that import, each with its tree of modules."""

import heapq
from collections.abc import Iterator

from pyprof import layout
from pyprof.analysis import code_names
from pyprof.analysis.findings import source_of
from pyprof.analysis.selection import Selection
from pyprof.bundle.model import Frame, Process
from pyprof.formats.summary.section import Section
from pyprof.instruments.startup.analysis import Imported, Stage, stages_of
from pyprof.units import duration, share

_LEAST_SHARE = 0.1
_LEAST_ROW_SHARE = 0.02
_FEWEST_SAMPLES = 10
_ROWS = 12
_TITLES = {Stage.STARTING: "interpreter start-up", Stage.IMPORTING: "imports", Stage.ENDING: "shutdown"}

_Row = tuple[int, int, str]
"""Samples, depth and text."""


class StartUp(Section):
    def lines(self, process: Process) -> list[str]:
        return self.combined(Selection(processes=frozenset({process.id})))

    def combined(self, selection: Selection) -> list[str]:
        stages, interval_ns = stages_of(self._bundle, selection), self._bundle.recording.interval_ns
        samples, total = stages.samples, stages.samples.total()
        if total - samples[Stage.RUNNING] < max(_LEAST_SHARE * total, _FEWEST_SAMPLES):
            return []
        times = ", ".join(
            f"{title} {duration(samples[stage] * interval_ns)}" for stage, title in _TITLES.items()
        )
        rows: list[_Row] = []
        for line, imported in stages.lines:
            rows += [(imported.samples, 0, self._line_text(line)), *_module_rows(imported, 1, "")]
        # No row is larger than its parent, so the largest rows make a tree.
        largest = heapq.nlargest(_ROWS, range(len(rows)), key=lambda index: rows[index][0])
        shown = [
            (share(count, total), duration(count * interval_ns), "  " * depth + text)
            for count, depth, text in map(rows.__getitem__, sorted(largest))
            if count >= _LEAST_ROW_SHARE * total
        ]
        return [f"START-UP AND SHUTDOWN  CPU time: {times}", *(layout.table(">><", shown) if shown else [])]

    def _line_text(self, line: Frame | None) -> str:
        if line is None:
            return "imported by native code"
        name, place = code_names.named(line)
        return f"{place}  {source_of(self._bundle, line) or name}"


def _module_rows(parent: Imported, depth: int, inside: str) -> Iterator[_Row]:
    """Shows what a package imports itself. Deeper within it, only other packages are shown."""
    for module, imported in _shown_beneath(parent, inside).costliest():
        yield imported.samples, depth, module
        yield from _module_rows(imported, depth + 1, module)


def _shown_beneath(parent: Imported, module: str) -> Imported:
    """Beneath a submodule, those of the same package give way to what they import."""
    package, dot, _ = module.partition(".")
    shown, pending = Imported(), list(parent.modules.items())
    while pending:
        name, imported = pending.pop()
        if dot and name.partition(".")[0] == package:
            pending += imported.modules.items()
        elif name in shown.modules:  # Several processes can reach a module by different ways.
            shown.modules[name] = Imported(shown.modules[name].samples + imported.samples, imported.modules)
        else:
            shown.modules[name] = imported
    return shown
