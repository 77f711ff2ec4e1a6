"""Finds which variables keep the objects of the sites that grow, as `pyprof heap` would. Nothing is stopped.

A launched program frees its objects as it ends, so the search cannot wait for that. It is made while the
program runs, on a thread of its own, each time that what a site holds has doubled.
"""

import contextlib
import heapq
import threading
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING

from pyprof.bundle.model import Notice
from pyprof.bundle.writer import Writer
from pyprof.instruments.heap.record import layout
from pyprof.instruments.heap.record.account import Account
from pyprof.instruments.heap.record.layout import Flag
from pyprof.instruments.heap.record.site_totals import Site
from pyprof.recording.agent.session import AgentSession
from pyprof.remote.memory import Memory, UnreadableError
from pyprof.text import storable

if TYPE_CHECKING:
    from pyprof.census.keepers import Keeper, KeeperSearch

_SHORTEST_GAP_NS = 150_000_000
_LOOKS_IN_ALL = 5
"""Sites are compared this many times in the time so far. Growth takes a quarter of a recording or more."""
_REST_PER_WORK = 9
"""Searches take a tenth of one CPU at most."""
_LAST_SEARCHES_NS = 5 * 10**9
"""At the end, none is begun after this long. The workers of a server mostly grow alike."""
_LEAST_BYTES = 16 * 1024
_LEAST_SHARE = 0.1
_MOST_SITES, _BLOCKS_PER_SITE, _ATTEMPTS = 128, 64, 2

_SLOTS_PER_READ, _MOST_SLOT_BITS = 1 << 14, 22
_TABLE_BITS = 63
_BLOCK_SIZE = 8
"""The offset of a block's bit fields: its size in 60 bits, its allocator, and whether it is a sample."""


class _Watch:
    """The sites of one program."""

    def __init__(self, account: Account) -> None:
        self.account, self.session, self.site_totals = account, account.session, account.site_totals
        self.due_ns = account.session.start_ns
        self.held_bytes: dict[int, int] | None = None
        """By site, at the last look."""
        self.searched_bytes: dict[int, int] = {}
        self.misses: dict[int, int] = defaultdict(int)
        self.rows: dict[int, list[tuple[int, str, str | None, int]]] = {}
        """By site: the agent's stack, a path, a type and bytes."""

    @property
    def is_running(self) -> bool:
        return self.session.running and not self.site_totals.refresh().end_ns

    def rising(self) -> dict[int, Site]:
        sites, before = self.account.sites(), self.held_bytes
        self.held_bytes = {number: site.held[0] for number, site in sites.items()}
        rises = {
            number: held_bytes - before.get(number, 0)
            for number, held_bytes in self.held_bytes.items()
            if before is not None
            and held_bytes > max(before.get(number, 0), 2 * self.searched_bytes.get(number, 0))
        }
        found = {number: sites[number] for number in heapq.nlargest(_MOST_SITES, rises, rises.__getitem__)}
        return found if sum(site.held[0] for site in found.values()) >= _LEAST_BYTES else {}


class _Search(threading.Thread):
    def __init__(self, watch: _Watch, sites: Mapping[int, Site]) -> None:
        super().__init__(name="holders", daemon=True)
        self.watch, self.sites = watch, sites
        self.found: Mapping[int, list[Keeper]] | None = {}
        self.error: Exception | None = None
        self.cpu_ns = 0
        self._search: KeeperSearch | None = None

    def run(self) -> None:
        try:
            from pyprof.census.capture import live_thread
            from pyprof.census.keepers import KeeperSearch

            pid, totals = self.watch.session.tracked.row.pid, self.watch.site_totals
            self._search = KeeperSearch(pid)
            with contextlib.suppress(OSError, UnreadableError):  # It has ended, or is closed to this user.
                with Memory.opened(live_thread(pid)) as memory:
                    blocks = _blocks(memory, totals.address, totals.totals.step_bytes, self.sites)
                self.found = self._search.run(blocks) if blocks else {}
        except Exception as error:  # It is raised again on the main thread.
            self.error = error
        self.cpu_ns = time.thread_time_ns()

    def cancel(self) -> None:
        if self._search:
            self._search.cancel()


class GrowthHolders:
    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._watches: dict[AgentSession, _Watch] = {}
        self._search: _Search | None = None
        self._rest_until_ns = 0
        self._has_stopped = False

    def poll(self, accounts: Iterable[Account]) -> None:
        if self._search and self._search.is_alive():
            if not self._search.watch.is_running:
                self._search.cancel()
            return
        self._collect()
        now_ns = self._writer.now_ns()
        if self._has_stopped or now_ns < self._rest_until_ns:
            return
        for watch in sorted(self._running(accounts), key=lambda watch: watch.due_ns):
            if now_ns < watch.due_ns:
                return
            watch.due_ns = now_ns + max((now_ns - watch.session.start_ns) // _LOOKS_IN_ALL, _SHORTEST_GAP_NS)
            if self._begin(watch):
                return

    def stop(self, accounts: Iterable[Account]) -> None:
        """A last search of the programs that still run."""
        self._has_stopped = True
        self._collect()
        until_ns = self._writer.now_ns() + _LAST_SEARCHES_NS
        for watch in self._running(accounts):
            if self._writer.now_ns() < until_ns and self._begin(watch):
                self._collect()

    def close(self) -> None:
        while self._search and self._search.is_alive():
            self._search.cancel()
            self._search.join(0.05)

    def _running(self, accounts: Iterable[Account]) -> list[_Watch]:
        self._watches = {
            account.session: self._watches.get(account.session) or _Watch(account)
            for account in accounts
            if account.site_totals.totals.flags & Flag.KNOWN_PYTHON
            and account.session.running
            and not account.site_totals.totals.end_ns
        }
        return list(self._watches.values())

    def _begin(self, watch: _Watch) -> bool:
        if sites := watch.rising():
            self._search = _Search(watch, sites)
            self._search.start()
        return bool(sites)

    def _collect(self) -> None:
        if not (search := self._search):
            return
        while search.is_alive():
            if not search.watch.is_running:
                search.cancel()
            search.join(0.05)
        self._search = None
        self._rest_until_ns = self._writer.now_ns() + _REST_PER_WORK * search.cpu_ns
        if search.error:
            raise search.error
        if not search.watch.is_running:  # Its objects were being freed meanwhile.
            return
        if search.found is None:
            self._writer.warn(
                Notice(
                    "holders-not-found",
                    "What keeps the growing objects was not looked for, since that would take over half of "
                    "the free memory.",
                )
            )
        self._write(search.watch, search.sites, search.found or {})

    def _write(self, watch: _Watch, sites: Mapping[int, Site], found: "Mapping[int, list[Keeper]]") -> None:
        """A site with no keeper gets another try, since a list's buffer may have moved meanwhile."""
        for number, site in sites.items():
            keepers = [each for each in found.get(number, ()) if each.share >= _LEAST_SHARE]
            watch.misses[number] += not keepers
            if keepers or watch.misses[number] >= _ATTEMPTS:
                watch.searched_bytes[number] = site.held[0]
            if keepers:
                watch.rows[number] = [
                    (site.stack, each.path, each.type, round(each.share * site.held[0])) for each in keepers
                ]
        process = watch.session.tracked.row.id
        rows = [
            (process, watch.session.stack(stack), storable(path), kind, size_bytes)
            for some in watch.rows.values()
            for stack, path, kind, size_bytes in some
        ]
        self._writer.db.execute("DELETE FROM heap_holders WHERE process = ?", (process,))
        self._writer.add("heap_holders", rows)


def _blocks(
    memory: Memory, totals: int, step_bytes: int, sites: Collection[int]
) -> dict[int, dict[int, int]]:
    """By site, some of its live blocks, and the bytes that each stands for."""
    found: dict[int, dict[int, int]] = defaultdict(dict)
    wanted = set(sites)
    for slots in _slots(memory, totals):
        words = memoryview(slots).cast("Q")
        numbers = (
            memoryview(slots).cast("I")[layout.BLOCK.offset("site") // 4 :: layout.BLOCK.size // 4].tolist()
        )
        for index in [index for index, number in enumerate(numbers) if number in wanted]:
            at, number = index * layout.BLOCK.size // 8, numbers[index]
            hidden, fields = words[at + layout.BLOCK.offset("hidden") // 8], words[at + _BLOCK_SIZE // 8]
            if hidden and number in wanted and layout.ALLOCATOR_NAMES[fields >> 60 & 3] != "NOBODY":
                found[number][~hidden % 2**64] = max(fields % 2**60, step_bytes * bool(fields >> 62), 1)
                if len(found[number]) == _BLOCKS_PER_SITE:
                    wanted.remove(number)
    return found


def _slots(memory: Memory, totals: int) -> Iterator[bytes]:
    """The agent's table of live blocks. Their order there is as good as random."""
    table = memory.word(totals + layout.SITE_TOTALS.offset("table"))
    count = 1 << min(table & _TABLE_BITS, _MOST_SLOT_BITS)
    for first in range(0, count if table else 0, _SLOTS_PER_READ):
        start = (table & ~_TABLE_BITS) + first * layout.BLOCK.size
        yield memory.read(start, min(count - first, _SLOTS_PER_READ) * layout.BLOCK.size)
