"""pyprof compare"""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from pyprof.analysis import comparable
from pyprof.analysis.comparison import Comparison, compare
from pyprof.analysis.difference import Run, Side
from pyprof.bundle.reader import Bundle
from pyprof.cli import inputs, output
from pyprof.cli.filters import Filters
from pyprof.cli.messages import shell_line
from pyprof.cli.parsing import Invocation
from pyprof.cli.working import working
from pyprof.errors import PyprofError, UsageError
from pyprof.formats.comparison import page, tables, verdicts
from pyprof.instruments.catalog import open_bundle
from pyprof.instruments.events.tables import EventTables

MOST_RUNS = 100


def run(invocation: Invocation) -> int:
    values, filters = invocation.values, Filters(invocation)
    limit_percent, metric = values.get("limit_percent"), values.get("metric")
    paths = _paths(invocation.operands)
    with contextlib.ExitStack() as cleanup:
        out = cleanup.enter_context(output.opened(values["output"])) if "output" in values else None
        before, after = (
            [_run(cleanup.enter_context(open_bundle(path)), filters) for path in side] for side in paths
        )
        with working() as notes:
            comparison = compare(before, after, metric)
            _check(comparison, [*before, *after], metric)
            obstacles = list(comparable.obstacles(before, after, metric, _name))
            if obstacles and limit_percent is not None:
                raise PyprofError(f"--fail-above cannot judge these runs. {obstacles[0]}")
            notes += [caveat for each in (*before, *after) for caveat in inputs.named_caveats(each.bundle)]
            notes += [*(f"The totals may not compare. {each}" for each in obstacles[:1])]
            notes += [*_without_samples([*before, *after], metric), *comparable.differences(before, after)]
            names = list(map(_side_name, invocation.operands, (before, after)))
            verdict = [] if limit_percent is None else verdicts.verdict(comparison, limit_percent)
            if out:
                out.write(page.page(comparison, names, verdict, notes).encode())
    if str(values.get("output")) not in ("-", "/dev/stdout"):
        output.print_texts(tables.paragraphs(comparison, names, verdict))
    return int(limit_percent is not None and bool(comparison.failures(limit_percent)))


def _paths(operands: Sequence[Path]) -> list[list[Path]]:
    sides = [inputs.expanded([operand]) for operand in operands]
    for operand, side in zip(operands, sides, strict=True):
        if len(side) > MOST_RUNS:
            raise UsageError(
                f"{shell_line([operand])} matches {len(side):,} runs, and a side takes at most {MOST_RUNS}. "
                "Narrow the pattern."
            )
    old, new = ({path.resolve() for path in side} for side in sides)
    if len(old | new) > 1 and old & new:
        raise UsageError(
            f"{shell_line([min(old & new).name])} is on both sides. Give patterns that match different runs."
        )
    return sides


def _run(bundle: Bundle, filters: Filters) -> Run:
    """Every bundle must have what a filter names, or the whole of one would look new or gone."""
    selection = filters.select(bundle)
    filters.check()
    return Run(bundle, selection)


def _name(bundle: Bundle) -> str:
    return shell_line([bundle.path])


def _side_name(operand: Path, side: Side) -> str:
    return (
        _name(side[0].bundle) if len(side) == 1 else f"{shell_line([operand])}, the mean of {len(side)} runs"
    )


def _check(comparison: Comparison, runs: list[Run], metric: str | None) -> None:
    if not any(total.judged for total in comparison.totals):
        for descriptor in (each for each in runs[0].bundle.catalog if metric in each.counts):
            raise PyprofError(
                f"--metric {metric} needs every run to be recorded with -{descriptor.name}, and takes no "
                "filter but --process."
            )
        raise PyprofError("the bundles have no metric in common. Record all with -timeprofiler.")
    if "events" in comparison.differences and not runs[0].selection.scope.event:
        first_events = {each.bundle.tables(EventTables).sampled[0] for each in runs}
        if len(first_events) > 1:
            raise PyprofError("the bundles begin with different events. Name one that all have with --event.")
    for each in runs:
        for name in filter(each.missed, comparison.differences):
            raise PyprofError(f"{_name(each.bundle)} could not measure '{name}'. Its summary says why.")


def _without_samples(runs: list[Run], metric: str | None) -> Iterator[str]:
    lacking = [each.bundle for each in runs if "cpu" not in each.bundle.metrics]
    if metric is None and 0 < len(lacking) < len(runs):
        yield f"{_name(lacking[0])} has no CPU samples to compare."
