"""One process's spans, from its memory into the bundle. Nothing that the memory says is trusted."""

import time
from collections.abc import Iterable
from typing import NamedTuple

from pyprof import _spans
from pyprof.bundle.model import Notice
from pyprof.bundle.writer import Writer
from pyprof.proc import new_inner_tids, thread_name
from pyprof.recording.tree import TrackedProcess
from pyprof.spans.records import Record, still_open, unpacked

_SpanRow = tuple[int, int, str, str, str | None, int, int, int | None, bool, bool, float | None, str | None]
_OwnerRow = tuple[int, int, int | None, int, str, str | None, int, int, bool, bool]


class Rows(NamedTuple):
    """Of the tables with these names. They are plain tuples, because there are millions."""

    spans: list[_SpanRow]
    span_owners: list[_OwnerRow]


EVERYTHING = 2**62

_MOST_EVENTS = 2**48
_OVERWRITTEN = (
    "spans-overwritten",
    "Spans came faster than pyprof could store them, and some are missing. Use fewer spans, or raise the "
    "limit with pyprof.set_memory_limit.",
)
_DROPPED = (
    "spans-dropped",
    "Some spans found no room: too many were open at once, too many threads had them, or a signal handler "
    "interrupted one.",
)
_DAMAGED = "spans-damaged", "The program wrote over the memory of its spans, so some are missing or wrong."


class Source:
    def __init__(
        self, writer: Writer, reader: _spans.Reader, tracked: TrackedProcess, names_threads: bool
    ) -> None:
        self.tracked = tracked
        self.end_ns: int | None = None
        """When the program that wrote here ended, or the recording did."""
        self.open_rows = Rows([], [])
        self._writer, self._reader = writer, reader
        pid, created_ns = reader.origin()
        self.created_ns = created_ns - writer.origin_ns
        if tracked.was_running and self.created_ns < writer.start_ns:
            reader.forgive()
        self._tids: dict[int, int] | None = None if pid == tracked.row.pid else {pid: tracked.row.pid}
        """For a process in another PID namespace: from its own ids to pyprof's."""
        self._unwritten: list[tuple[_spans._Reading, _spans._Reading]] = []
        self._named: set[int] | None = set() if names_threads else None
        """None: the time profiler writes the threads."""
        self._unmatched_stops = 0
        self.is_behind = self._has_last = False
        self._read_until_ns: int | None = None

    def read(self, most_bytes: int) -> None:
        """Only copies, so it is quick."""
        origin_ns = self._writer.origin_ns
        if not self._has_last or self._read_until_ns != self.end_ns:
            now_ns = time.monotonic_ns() if self.end_ns is None else origin_ns + self.end_ns
            opened = self._reader.open(now_ns)
            finished = self._reader.finished(origin_ns + self._writer.start_ns, most_bytes)
            self._unwritten.append((opened, finished))
            self._has_last, self._read_until_ns = self.end_ns is not None and not finished[3], self.end_ns
            self.is_behind = finished[3]
            self._learn_tids()

    def write(self) -> bool:
        """Returns whether that was the last of it."""
        process = self.tracked.row.id
        for opened, (packed, gaps, unmatched_stops, _, damaged) in self._unwritten:
            records = list(unpacked(packed))
            self._add(self._rows(records))
            self.open_rows = self._rows(still_open(list(unpacked(opened[0])), records))
            self._name_threads(records)
            self._unmatched_stops += unmatched_stops
            for (start_ns, end_ns, events), words in zip(gaps, (_OVERWRITTEN, _DROPPED), strict=True):
                if 0 < events < _MOST_EVENTS:
                    self._writer.add(
                        "span_gaps", [(process, self._within(start_ns), self._within(end_ns), events)]
                    )
                    self._writer.warn(Notice(*words, process))
            if damaged or opened[4] or any(gap[2] >= _MOST_EVENTS for gap in gaps):
                self._writer.warn(Notice(*_DAMAGED, process))
        self._unwritten = []
        if self._has_last:
            self._add(self.open_rows)
            if self._unmatched_stops:
                message = (
                    f"Calls of stop() or async_stop() that matched no open span: {self._unmatched_stops:,}. "
                    "Pair each with a start, or use a scope."
                )
                self._writer.warn(Notice("spans-unmatched", message, process))
        return self._has_last

    def _add(self, rows: Rows) -> None:
        self._writer.add("spans", rows.spans)
        self._writer.add("span_owners", rows.span_owners)

    def _last_ns(self) -> int:
        return self._writer.now_ns() if self.end_ns is None else self.end_ns

    def _within(self, monotonic_ns: int) -> int:
        return max(min(monotonic_ns - self._writer.origin_ns, self._last_ns()), self._writer.start_ns)

    def _rows(self, records: Iterable[Record]) -> Rows:
        """Cuts spans to the recording."""
        process, origin_ns, tids = self.tracked.row.id, self._writer.origin_ns, self._tids
        first_ns, last_ns = self._writer.start_ns, self._last_ns()
        spans, owners = rows = Rows([], [])
        for kind, name, category, tid, start_ns, end_ns, own_ns, is_open, value, args, serials in records:
            start_ns -= origin_ns
            end_ns -= origin_ns
            if end_ns < first_ns or start_ns > last_ns:
                continue
            if cut := start_ns < first_ns:
                start_ns, own_ns = first_ns, None
            if end_ns > last_ns:
                end_ns, own_ns, is_open = last_ns, None, True
            if tids:
                tid = tids.get(tid, tid)
            spans.append(
                (process, tid, kind, name, category, start_ns, end_ns, own_ns, is_open, cut, value, args)
            )
            if serials:
                parent, serial = divmod(serials, 2**32)
                flags = not (is_open or cut), kind == "span"
                owners.append(
                    (process, serial, parent or None, tid, name, category, start_ns, end_ns, *flags)
                )
        return rows

    def _name_threads(self, records: Iterable[Record]) -> None:
        if self._named is not None:
            row, translated = self.tracked.row, (self._tids or {}).get
            tids = {translated(tid, tid) for tid in {record[3] for record in records}}
            for tid in tids.union(row[1] for row in self.open_rows.spans) - self._named:
                self._named.add(tid)
                self._writer.new_thread(row.id, tid, thread_name(row.pid, tid) or row.name)

    def _learn_tids(self) -> None:
        if self._tids is not None:
            self._tids |= new_inner_tids(self.tracked.row.pid, self._tids.values())
