"""Puts a summary together from its sections."""

from functools import cached_property

from pyprof.analysis import usage
from pyprof.analysis.findings import findings
from pyprof.analysis.ownership import ownership_of
from pyprof.analysis.selection import WHOLE, Selection, selected_processes
from pyprof.bundle.model import Process
from pyprof.bundle.reader import Bundle
from pyprof.bundle.scope import EVERYTHING
from pyprof.formats.caveats import caveats, process_caveats
from pyprof.formats.summary import closing
from pyprof.formats.summary import findings as findings_text
from pyprof.formats.summary.closing import warning_lines
from pyprof.formats.summary.processes import combined_header, header, process_table
from pyprof.formats.summary.section import Section
from pyprof.text import printable

_TARGET = 0
_BUSIEST_WITH_FILES = 31
_HEADLINE_CAVEATS = 5
_MOST_FILES_IN_HEADLINE = 16
"""Past this, merging every rank's samples would hold up the end of the job."""


class Summaries:
    """Texts end in a newline. The bundle must stay open while they are made."""

    def __init__(self, bundle: Bundle) -> None:
        self._bundle = bundle
        self._sections: list[Section] = [section(bundle) for section in bundle.parts("summary").values()]

    def with_files(self) -> list[Process]:
        """The processes that get a summary file, by ID: the target or the ranks, and the busiest others."""
        if ranks := self._bundle.ranks:
            rest = sorted(self._bundle.processes[len(ranks) :], key=lambda process: -(process.cpu_ns or 0))
            return [*ranks, *sorted(rest[:_BUSIEST_WITH_FILES], key=lambda process: process.id)]
        others = [process.id for process in usage.busiest_first(self._bundle) if process.id != _TARGET]
        chosen = {_TARGET, *others[:_BUSIEST_WITH_FILES]}
        return [process for process in self._bundle.processes if process.id in chosen]

    def text(self, process: Process) -> str:
        """The first rank's begins with the job's. Otherwise only the process's own file is read."""
        bundle = self._bundle
        with bundle.part_with(process.id) as part:
            ownership_of(part).named = ownership_of(bundle).named
            top, *rest = (self if part is bundle else Summaries(part))._blocks(process)
            if process in bundle.ranks[:1] and not bundle.is_part:
                of_all = {notice for notice in bundle.warnings if notice.process is None} - {*part.warnings}
                top += warning_lines(
                    sorted(printable(notice.message) for notice in of_all)[:_HEADLINE_CAVEATS]
                )
                rest[:0] = [section.lines(process) for section in self._job_sections]
        return "\n".join(map(_text, filter(None, [top, *rest])))

    @cached_property
    def _job_sections(self) -> list[Section]:
        bundle = self._bundle
        return [each.job_summary.load()(bundle) for each in bundle.catalog if each.job_summary and bundle.job]

    def _processes(self) -> list[str]:
        below = [line for section in self._sections for line in section.below_processes()]
        return process_table(self._bundle) + below

    def _blocks(self, process: Process) -> list[list[str]]:
        bundle = self._bundle
        with_usage = not any(section.has_usage for section in self._sections)
        blocks = [header(bundle, process, with_usage) + warning_lines(process_caveats(bundle, process))]
        blocks += self._leading(Selection(processes=frozenset({process.id})))
        blocks += [section.lines(process) for section in self._sections]
        if process.id == _TARGET and len(bundle.processes) > 1 and not bundle.job:
            blocks.append(self._processes())
        return blocks

    def _leading(self, selection: Selection) -> list[list[str]]:
        found = findings_text.section(findings(self._bundle, selection))
        return [found, *(section.leading(selection) for section in self._sections)]

    def combined(self, selection: Selection = WHOLE, filters: str = "") -> str:
        """One summary of all that is selected. `filters` says in words what that is."""
        bundle, processes = self._bundle, selected_processes(self._bundle, selection)
        if len(processes) == 1 and selection.scope == EVERYTHING:
            return self.text(processes[0])
        blocks = [combined_header(bundle, processes, filters) + warning_lines(caveats(bundle))]
        blocks += self._leading(selection)
        if selection == WHOLE:
            blocks += [section.lines(rank) for section in self._job_sections for rank in bundle.ranks[:1]]
        blocks += [section.combined(selection) for section in self._sections]
        if selection == WHOLE and processes:
            blocks.append(self._processes())
        return "\n".join(map(_text, filter(None, blocks)))

    def headline(self) -> str:
        """The few lines to print when a recording ends, over all its processes."""
        bundle = self._bundle
        lines = [line for section in self._job_sections for line in section.headline()]
        if len(bundle.recorders) <= _MOST_FILES_IN_HEADLINE or not bundle.ranks:
            return _text(self._headline(lines))
        with bundle.part_with(bundle.ranks[0].id) as part:
            ownership_of(part).named = ownership_of(bundle).named
            return _text(Summaries(part)._headline([*lines, f"Rank {bundle.ranks[0].id} alone:"]))

    def _headline(self, opening: list[str]) -> list[str]:
        bundle = self._bundle

        def table(rows: int) -> list[str]:
            if bundle.manifest.mode == "all" and bundle.processes:
                return process_table(bundle, rows)
            return [line for section in self._sections for line in section.leading_rows(rows)]

        headlines = [section.headline() for section in self._sections]
        return closing.fitted(opening, findings(bundle), table, headlines, caveats(bundle))


def _text(lines: list[str]) -> str:
    return "".join(f"{line.rstrip()}\n" for line in lines)
