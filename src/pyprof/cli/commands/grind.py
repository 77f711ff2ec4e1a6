"""pyprof grind"""

import contextlib
import os
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, BinaryIO

from pyprof.analysis.builds import ImageChoice
from pyprof.analysis.call_graph import CallGraphs
from pyprof.analysis.heat import Heat
from pyprof.analysis.selection import Selection
from pyprof.bundle.reader import Bundle
from pyprof.bundle.scope import ALWAYS
from pyprof.cli import inputs, output
from pyprof.cli.filters import Filters
from pyprof.cli.messages import shell_line
from pyprof.cli.parsing import Invocation
from pyprof.cli.working import working
from pyprof.errors import PyprofError, UsageError
from pyprof.formats.caveats import caveats
from pyprof.formats.grind import callgrind, tables
from pyprof.instruments.calls import CALLS
from pyprof.instruments.calls.callgrind import CountedGraphs, write_counted
from pyprof.instruments.calls.tables import CallTables
from pyprof.instruments.catalog import open_bundle
from pyprof.instruments.coverage import COVERAGE, grind
from pyprof.instruments.coverage.analysis import Coverage
from pyprof.instruments.time import TIME_PROFILER
from pyprof.symbols.elf import ElfError, ElfFile

_WRITER_OF_LEVEL: dict[str, Callable[[Heat, BinaryIO], list[str] | None]] = {
    "basic-block": tables.write_blocks,
    "function": tables.write_functions,
    "compiland": tables.write_compilands,
    "line": callgrind.write_lines,
}
_WRITER_OF_FORMAT = {"lcov": grind.write_lcov, "cachegrind": grind.write_cachegrind}
_Write = Callable[[BinaryIO], list[str] | None]
"""Writes what a mode has summed, and may give notes for the user."""
_MODES_OF_KEY = {
    "level": ("sample",),
    "image": ("sample", "coverage", "bbentry", "branch"),
    "thread_parts": ("profile",),
    "coverage_format": ("coverage",),
    "pretty": ("bbentry", "branch"),
}


def run(invocation: Invocation) -> None:
    values, filters = invocation.values, Filters(invocation)
    for given in invocation.given:
        if values["mode"] not in (modes := _MODES_OF_KEY.get(given.flag.key, [values["mode"]])):
            mode = "|".join(modes)
            raise UsageError(
                f"{given.flag.name} goes only with --mode={mode}. Leave it out, or change the mode."
            )
    add_up = {"sample": _heat, "profile": _call_graph}.get(values["mode"], _coverage)
    with output.opened(values.get("output")) as out:
        with working() as notes:
            write = add_up(values, _traces(invocation, filters), filters, notes)
        with working(out.isatty()) as notes:
            notes += write(out) or []


def _traces(invocation: Invocation, filters: Filters) -> Iterator[Bundle]:
    """One at a time, so that memory does not grow with their number."""
    for path in inputs.expanded(invocation.operands):
        with open_bundle(path) as bundle:
            yield bundle
    filters.check()


def _heat(values: Mapping[str, Any], traces: Iterator[Bundle], filters: Filters, notes: list[str]) -> _Write:
    heat, level = Heat(_image(values)), values.get("level", "basic-block")
    for bundle in traces:
        if not bundle.ran(TIME_PROFILER):
            raise PyprofError(
                f"{shell_line([bundle.path])} has no samples to grind. Record with -timeprofiler."
            )
        notes += inputs.named_caveats(bundle)
        selection = filters.select(bundle)
        # Only now, since a trace that is missing, or has no samples, is the likelier mistake.
        if level == "basic-block" and "image" not in values:
            raise UsageError(
                "basic blocks, the default level, are of one ELF or Python file. Add --image=PATH, or "
                "--aggregation-level=function, compiland or line."
            )
        heat.add(bundle, selection)
    notes += heat.finish()
    return partial(_WRITER_OF_LEVEL[level], heat)


def _call_graph(
    values: Mapping[str, Any], traces: Iterator[Bundle], filters: Filters, notes: list[str]
) -> _Write:
    counted, sampled = CountedGraphs("thread_parts" in values), CallGraphs("thread_parts" in values)
    source = None
    for bundle in traces:
        selection = filters.select(bundle)
        # The first trace decides, since calls and samples cannot be summed.
        source = source or (CALLS if _takes_calls(bundle, selection, notes) else TIME_PROFILER)
        if not bundle.ran(source):
            raise PyprofError(
                f"{shell_line([bundle.path])} cannot be summed with the first trace, whose graph is from "
                f"-{source.name}. Record it with -{source.name}, or grind it alone."
            )
        notes += inputs.named_caveats(bundle)
        (counted if source is CALLS else sampled).add(bundle, selection)
    notes += counted.notes() + sampled.notes()
    return partial(write_counted, counted) if source is CALLS else partial(callgrind.write_graphs, sampled)


def _takes_calls(bundle: Bundle, selection: Selection, notes: list[str]) -> bool:
    has_calls = bool(bundle.tables(CallTables).sites)
    is_timed = selection.scope.period != ALWAYS or selection.scope.span
    if has_calls and selection.scope.stacks is not None:
        raise UsageError("counted calls have no whole stacks to filter. Leave out --module and --function.")
    if has_calls and not is_timed:
        return True
    if bundle.ran(TIME_PROFILER):
        notes += ["Counted calls are totals with no time axis, so this graph is of the samples."] * has_calls
        return False
    if has_calls:
        raise UsageError(
            "counted calls are totals of the whole recording. Leave out --from, --to and --span, or record "
            "with -timeprofiler too."
        )
    if bundle.ran(CALLS):
        raise PyprofError(
            f"no call was counted in {shell_line([bundle.path])}. -calls needs Python 3.11 or later, or "
            "native code compiled with -finstrument-functions."
        )
    raise PyprofError(
        f"{shell_line([bundle.path])} has no calls or samples to grind. Record with -calls or -timeprofiler."
    )


def _coverage(
    values: Mapping[str, Any], traces: Iterator[Bundle], filters: Filters, notes: list[str]
) -> _Write:
    if finer := [name for name in filters.narrowing if name != "--process"]:
        raise UsageError(f"coverage is counted for whole processes. Leave {finer[0]} out.")
    coverage, reasons = Coverage(), list[str]()
    for bundle in traces:
        if not bundle.ran(COVERAGE):
            raise PyprofError(f"{shell_line([bundle.path])} has no coverage to grind. Record with -coverage.")
        coverage.add(bundle, filters.select(bundle).processes)
        reasons += caveats(bundle)
        notes += inputs.named_caveats(bundle) if coverage.modules else []
    if not coverage.modules:
        remedy = " ".join(dict.fromkeys(reasons)) or "Leave --process out, or record again."
        raise PyprofError(f"-coverage counted no code in these traces. {remedy}")
    if image := _image(values):
        notes += coverage.keep(image)
    if values["mode"] == "coverage":
        return partial(_WRITER_OF_FORMAT[values.get("coverage_format", "lcov")], coverage)
    return partial(grind.write_frequencies, coverage, values["mode"] == "branch", "pretty" in values)


def _image(values: Mapping[str, Any]) -> ImageChoice | None:
    """The file need not exist: the traces may be from another machine."""
    if (path := values.get("image")) and os.path.isfile(path):
        with contextlib.suppress(OSError, ElfError), open(path, "rb") as file:
            return ImageChoice(path, ElfFile(file).build_id)
    return ImageChoice(path) if path else None
