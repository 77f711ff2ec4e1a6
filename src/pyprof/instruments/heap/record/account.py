"""Writes one process's heap to the bundle, through all the programs that it runs."""

from collections.abc import Mapping
from typing import NamedTuple

from pyprof.bundle.writer import Writer
from pyprof.instruments.heap.record.layout import Result
from pyprof.instruments.heap.record.leak_scan import Lost, Scan
from pyprof.instruments.heap.record.pool_growth import PoolGrowth
from pyprof.instruments.heap.record.rss import Pace, RssAccount
from pyprof.instruments.heap.record.site_totals import Site, SiteTotals
from pyprof.recording.agent.session import AgentSession, Beginning

_SITES_EVERY_NS = 400_000_000
_CHANGES_IN_ALL = 50
"""Changes are written this many times in the time so far, so a long recording's grow with its logarithm."""
_REST_PER_SITE_NS, _REST_PER_REWRITE_NS = 500, 100_000
"""Ten times the work of comparing a site, and of writing it again."""
_SIGTERM_PATIENCE_NS = 10 * 10**9
"""A process that has not ended by then did not get the signal."""
_NOTHING = (0, 0)
_MOVE_CHANGES = "UPDATE heap_changes SET stack = ? WHERE process = ? AND stack = ? AND step_bytes = ?"
_BEGINNINGS = {Beginning.AT_LAUNCH: "launch", Beginning.ATTACH: "attach", Beginning.FORK: "fork"}


class _Entry(NamedTuple):
    id: int
    stack: int
    """0 until it is named."""
    step_bytes: int
    site: Site


class Account:
    """After an exec, what was held is gone; the peak is that of the program that held most."""

    def __init__(
        self,
        writer: Writer,
        window_ns: int | None,
        session: AgentSession,
        site_totals: SiteTotals,
        pace: Pace,
        pool_growth: PoolGrowth,
    ) -> None:
        self._writer, self._window_ns, self._pool_growth = writer, window_ns, pool_growth
        self.inferred_pools: set[str] = set()
        """The names of their libraries."""
        self.tracked = session.tracked
        self.rss = RssAccount(writer, pace)
        self.beginning, self.start_ns = session.beginning, session.start_ns
        self._earlier_peak: list[_Entry] = []
        self._earlier_peak_bytes = self._earlier_allocated_bytes = 0
        self._peak_at_ns: int | None = None
        self.read_at_ns, self.longest_unread_ns = session.start_ns, 0
        self._begin(session, site_totals)

    def _begin(self, session: AgentSession, site_totals: SiteTotals) -> None:
        self.session, self.site_totals = session, site_totals
        self.scan: Scan | None = None
        self._before_sigterm: tuple[Scan, int] | None = None
        self.is_over = False
        self.rss.begin(session, site_totals)
        self._entries: dict[int, _Entry] = {}
        self._unwritten: dict[int, tuple[int, int]] = {}
        """By site, its allocated and held bytes as of its last row of changes, if they have moved since."""
        self._unnamed: dict[int, list[tuple[int, int, int]]] = {}
        """By site, the times and sizes of its changes. Naming the stacks of a large import takes seconds, in
        which readings must go on, so it is spread over many polls."""
        self._in_pools: set[int] = set()
        """The sites that are charged to a pool."""
        self._has_peak = not self._earlier_peak_bytes
        self._level = (0, 0)
        self._peak_bytes = 0
        self.sigterm_put_off_s: float | None = None
        """Since when its request to send SIGTERM has waited for the receiver to be known."""
        self._sites_due_ns = self._changes_due_ns = 0
        self._writer.add(
            "heap_levels", [(session.start_ns, self._process, 0, 0, self._earlier_allocated_bytes)]
        )

    def follow_exec(self, session: AgentSession, site_totals: SiteTotals) -> None:
        self.scan = None
        for number, entry in self._entries.items():
            self._update(number, entry._replace(site=entry.site._replace(held=_NOTHING)))
        self._put_sites(self._entries, self._has_peak)
        self._put_changes(session.start_ns)
        if self._has_peak:
            self._earlier_peak = [entry for entry in self._entries.values() if any(entry.site.at_peak)]
            self._earlier_peak_bytes = self.site_totals.totals.peak_bytes
        self._earlier_allocated_bytes += self.site_totals.totals.allocated_bytes
        self._begin(session, site_totals)

    def sites(self) -> dict[int, Site]:
        """By number, as last read."""
        return {number: entry.site for number, entry in self._entries.items()}

    def expect_sigterm(self, scan: Scan) -> None:
        """The scan counts only if the process then ends."""
        self._before_sigterm = scan, self._writer.now_ns() + _SIGTERM_PATIENCE_NS

    @property
    def scan_before_sigterm(self) -> Scan | None:
        scan, until_ns = self._before_sigterm or (None, 0)
        return scan if (self.tracked.row.end_ns or self._writer.now_ns()) <= until_ns else None

    def note_gap(self) -> None:
        now_ns = self._writer.now_ns()
        now_ns = min(self.tracked.row.end_ns or now_ns, now_ns)
        self.longest_unread_ns = max(self.longest_unread_ns, now_ns - self.read_at_ns)
        self.read_at_ns = now_ns

    def poll(self, is_last: bool = False, name_until_ns: int = 0) -> None:
        if self.session.is_resting and not (is_last or self._unnamed):
            return
        self.rss.watch(is_last)
        totals, now_ns = self.site_totals.refresh(), self._writer.now_ns()
        if is_last:
            self.is_over = True
            self.scan = self.site_totals.scan_at_exit() or self.scan or self.scan_before_sigterm
            now_ns = max(min(self.tracked.row.end_ns or now_ns, now_ns), self.session.start_ns)
        if is_last or self._level != (totals.held_bytes, totals.allocated_bytes):
            self.site_totals.clear_highest()
            # A peak that comes between the reading of `highest_bytes` and its clearing is only here.
            new_peak_bytes = totals.peak_bytes if totals.peak_bytes > self._peak_bytes else 0
            self._peak_bytes = totals.peak_bytes
            highest_bytes = max(totals.highest_bytes, totals.held_bytes, new_peak_bytes)
            allocated_bytes = self._earlier_allocated_bytes + totals.allocated_bytes
            self._writer.add(
                "heap_levels", [(now_ns, self._process, totals.held_bytes, highest_bytes, allocated_bytes)]
            )
            self._level = totals.held_bytes, totals.allocated_bytes
        if is_last or now_ns >= self._sites_due_ns:
            rewritten = self._copy_sites(now_ns)
            gap_ns = min(now_ns - self.start_ns, self._window_ns or now_ns) // _CHANGES_IN_ALL
            if is_last or now_ns >= self._changes_due_ns:
                self._put_changes(now_ns)
                self._changes_due_ns = now_ns + gap_ns
            rest_ns = _REST_PER_SITE_NS * len(self._entries) + _REST_PER_REWRITE_NS * rewritten
            self._sites_due_ns = now_ns + max(min(gap_ns, _SITES_EVERY_NS), rest_ns)
        self._name_sites(None if is_last else name_until_ns)
        if is_last:
            self.rss.write({number: entry.id for number, entry in self._entries.items()})

    @property
    def _process(self) -> int:
        return self.tracked.row.id

    @property
    def _whole_scan(self) -> Scan | None:
        return self.scan if self.scan and self.scan.outcome.result == Result.DONE else None

    def _on_clock(self, agent_ns: int, now_ns: int) -> int:
        return min(max(agent_ns - self._writer.origin_ns, self.session.start_ns), now_ns)

    def _copy_sites(self, now_ns: int) -> int:
        """Returns how many it wrote."""
        totals, scan = self.site_totals.totals, self._whole_scan
        changed = set(scan.lost.keys() if scan else ())
        for number, site in self.site_totals.changed_sites():
            known = self._entries.get(number)
            row_id, stack = (known.id, known.stack) if known else (self._writer.new_id(), 0)
            if not known:
                self._unnamed[number] = []
            step_bytes = totals.step_bytes * site.is_sampled
            has_more = known and site.allocated != known.site.allocated
            if stack and has_more and (pool := self._pool_of(number, site)):
                self._writer.db.execute(_MOVE_CHANGES, (pool, self._process, stack, step_bytes))
                stack = pool
            self._update(number, _Entry(row_id, stack, step_bytes, site))
            changed.add(number)
        if not self._has_peak and totals.peak_bytes > self._earlier_peak_bytes:
            self._has_peak = True
            self._put_sites(dict(enumerate(self._earlier_peak)), has_peak=False, lost={})
            changed.update(self._entries)
        entries = {
            number: self._entries[number]
            for number in changed & self._entries.keys()
            if number not in self._unnamed
        }
        self._put_sites(entries, self._has_peak, scan.lost if scan else {})
        if self._has_peak and totals.peak_bytes:
            self._peak_at_ns = self._on_clock(totals.peak_ns, now_ns)
        self.session.thread(self.tracked.row.pid)  # Formats that go by thread show the heap under the first.
        end_ns = self._on_clock(totals.end_ns, now_ns) if totals.end_ns else now_ns
        how = _BEGINNINGS[self.beginning], totals.step_bytes
        scanned = (scan.moment, scan.outcome.pause_ns) if scan else (None, None)
        self._writer.add("heaps", [(self._process, self.start_ns, end_ns, *how, self._peak_at_ns, *scanned)])
        return len(entries)

    def _name_sites(self, until_ns: int | None) -> None:
        named, changes, scan = {}, [], self._whole_scan
        while self._unnamed and (until_ns is None or self._writer.now_ns() < until_ns):
            number, waiting = self._unnamed.popitem()
            entry = self._entries[number]
            entry = self._entries[number] = named[number] = entry._replace(
                stack=self._pool_of(number, entry.site) or self.session.stack(entry.site.stack)
            )
            changes += [
                (time_ns, self._process, entry.stack, entry.step_bytes, *change)
                for time_ns, *change in waiting
            ]
        self._put_sites(named, self._has_peak, scan.lost if scan else {})
        self._writer.add("heap_changes", changes)

    def _pool_of(self, number: int, site: Site) -> int | None:
        """The stack of a pool, when a site first turns out to enlarge one. Chunks may begin small."""
        if number in self._in_pools or not (library := self._pool_growth.library_of(self.session, site)):
            return None
        self._in_pools.add(number)
        self.inferred_pools.add(library)
        return self._pool_growth.stack_of(library)

    def _update(self, number: int, entry: _Entry) -> None:
        known = self._entries.get(number)
        self._unwritten.setdefault(
            number, (known.site.allocated[0], known.site.held[0]) if known else _NOTHING
        )
        self._entries[number] = entry

    def _put_sites(
        self, entries: Mapping[int, _Entry], has_peak: bool, lost: Mapping[int, Lost] | None = None
    ) -> None:
        process, lost, none = self._process, lost or {}, Lost()
        rows = [
            (
                *(row_id, process, stack, site.allocator, step_bytes),
                *(*site.allocated, *site.short_lived, *(site.at_peak if has_peak else _NOTHING), *site.held),
                *lost.get(number, none),
            )
            for number, (row_id, stack, step_bytes, site) in entries.items()
        ]
        self._writer.add("heap_sites", rows)

    def _put_changes(self, time_ns: int) -> None:
        rows = []
        for number, (allocated_bytes, held_bytes) in self._unwritten.items():
            _, stack, step_bytes, site = self._entries[number]
            if not any(change := (site.allocated[0] - allocated_bytes, site.held[0] - held_bytes)):
                continue
            if number in self._unnamed:
                self._unnamed[number].append((time_ns, *change))
            else:
                rows.append((time_ns, self._process, stack, step_bytes, *change))
        self._writer.add("heap_changes", rows)
        self._unwritten.clear()
