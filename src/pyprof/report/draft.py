"""The data of a page while it is being gathered. Each instrument's page.py adds to it."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from pyprof.analysis.blame import blame_of
from pyprof.analysis.profile import call_tree_of
from pyprof.bundle.reader import Bundle
from pyprof.report.code import CodeTables
from pyprof.report.edges import Event, EventSource
from pyprof.report.grid import Grid
from pyprof.report.lanes import Lanes
from pyprof.report.limits import Limits
from pyprof.report.packing import Json
from pyprof.report.sliced_table import SlicedTable
from pyprof.units import counted

if TYPE_CHECKING:
    from pyprof.report.bars import Bar


class Draft:
    def __init__(self, bundle: Bundle, limits: Limits) -> None:
        self.bundle, self.limits = bundle, limits
        self.calls = call_tree_of(bundle)
        self.lanes = Lanes(bundle, limits)
        self.grid = Grid(bundle, self.lanes, limits)
        self.code = CodeTables()
        self.data: Json = {"bars": {}}
        """What each instrument's script finds in `data`."""
        self.caveats: list[str] = []
        """Warnings that only the page gives."""
        self.losses: dict[str, Iterable[tuple[int, int | None, int]]] = {}
        """By the noun for what was dropped, rows of time, process and count. The timeline marks them."""
        self.charts: list[Json] = []
        """The timeline's lines over time."""
        self.bars: dict[str, list[Bar]] = {}
        self.event_sources: list[EventSource] = []
        self.node_of: dict[str, Callable[[int], int]] = {}
        """By metric with a time axis, what gives a stack's node in the page's call tree."""
        self.notes = list(self.lanes.notes)
        """What was merged, as sentences."""

    def blamed(self, stack: int) -> int:
        """The number of the frame of a stack that a person would go and look at."""
        return self.code.frame(blame_of(self.bundle).frame(stack))

    def packed(self, table: SlicedTable, noun: str) -> Json:
        """`noun` says what one of its keys is."""
        if merged := table.merge_smallest(self.limits.rows):
            self.notes.append(f"The smallest {counted(merged, noun)} share one row of their table.")
        return table.packed()

    def with_events(
        self, table: SlicedTable, noun: str, read: Callable[[], Iterable[Event]], *amounts: str
    ) -> Json:
        """Packs a table that is exact for a bar too. Its amount `time` takes the lengths of the events."""
        packed = self.packed(table, noun)

        def events(_: object) -> Iterable[Event]:
            if not (merged := table.merged_keys):
                return read()
            return (
                (*each[:3], table.keys[None], *each[4:]) if each[3] in merged else each for each in read()
            )

        self.event_sources.append(EventSource(packed, events, amounts, "time"))
        return packed
