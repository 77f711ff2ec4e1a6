"""How much detail a page holds. Past a limit, detail is merged: totals never change."""

from dataclasses import astuple, dataclass


@dataclass(frozen=True)
class Limits:
    slices: int = 2000
    """Of time. A selection is a run of whole slices."""
    cells: int = 200_000
    """Slices times the threads that live in them."""
    processes: int = 128
    threads: int = 384
    """These two have a track of their own."""
    stack_rows: int = 500_000
    """Of one metric over the whole recording: pairs of a track and a stack."""
    sample_rows: int = 1_500_000
    """Of CPU time: a slice, a track and a stack."""
    rows: int = 500_000
    """Of any other table that is kept by slice."""
    bars: int = 100_000
    """Spans, or calls, that are drawn one by one."""
    events: int = 200_000
    """Of one table: those that are kept with their times, so that selecting a bar is exact."""
    points: int = 40_000
    """Of one kind of chart, in all processes together."""
    source_lines: int = 200_000

    def halved(self) -> "Limits":
        return Limits(*(max(limit // 2, 1) for limit in astuple(self)))
