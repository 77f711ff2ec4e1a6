"""Reads which samples and waits belong to each asynchronous span: its own task's, and its descendants'."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from pyprof.bundle.scope import ALWAYS
from pyprof.bundle.tables import Tables

_MOST_DEPTH = 256


@dataclass(slots=True, eq=False)
class Owner:
    """One span that was made in Python, and may share its thread."""

    process: int
    tid: int
    name: str
    category: str | None
    start_ns: int
    end_ns: int
    is_whole: bool
    """Both its ends are in the recording."""
    has_thread: bool
    """Its thread did nothing else meanwhile, so it is in the table spans as a nested span."""
    parent: "Owner | None" = None

    def lineage(self) -> Iterator["Owner"]:
        """Itself, and the spans that it began inside."""
        owner: Owner | None = self
        for _ in range(_MOST_DEPTH):
            if not owner:
                return
            yield owner
            owner = owner.parent


@dataclass(slots=True)
class Work:
    running: list[tuple[int, int, int]] = field(default_factory=list)
    """The tid, start and end of each stretch in which a thread was seen to run or wait for the span."""
    suspended: list[tuple[int, int, int]] = field(default_factory=list)
    """The stack, start and end of each suspension of its tasks."""


class OwnerTables(Tables):
    @cached_property
    def owners(self) -> Sequence[Owner]:
        return [owner for same in self._by_serial.values() for owner in same]

    @cached_property
    def named_owners(self) -> Mapping[tuple[int, str], Sequence[Owner]]:
        """By process and name."""
        named = defaultdict(list)
        for owner in self.owners:
            named[owner.process, owner.name].append(owner)
        return dict(named)

    @cached_property
    def work(self) -> Mapping[Owner, Work]:
        """A span for which nothing was seen has no entry."""
        work: dict[Owner, Work] = defaultdict(Work)
        for process, serial, tid, *times in self._sightings():
            for owner, start_ns, end_ns in self._shared_out(process, serial, *times):
                if not (owner.has_thread and owner.tid == tid):
                    work[owner].running.append((tid, start_ns, end_ns))
        for process, serial, stack, *times in self._suspensions():
            for owner, start_ns, end_ns in self._shared_out(process, serial, *times):
                work[owner].suspended.append((stack, start_ns, end_ns))
        return dict(work)

    @cached_property
    def _by_serial(self) -> Mapping[tuple[int, int], Sequence[Owner]]:
        """A number comes again only after an exec."""
        found: dict[tuple[int, int], list[Owner]] = defaultdict(list)
        if not self._file.has("span_owners"):
            return {}
        columns = "serial, parent_serial, process, tid, name, category, start_ns, end_ns, whole, has_thread"
        for serial, parent, *fields in self._rows("span_owners", columns, "ORDER BY start_ns, serial"):
            owner = Owner(*fields)
            if earlier := found.get((owner.process, parent)):
                owner.parent = earlier[-1]
            found[owner.process, serial].append(owner)
        return dict(found)

    def _is_owner(self, name: str, process: int, serial: int, time_ns: int) -> bool:
        """Whether a span of a name is the one with this number, or an ancestor of it, and is open."""
        return any(
            owner.name == name for owner, _, _ in self._shared_out(process, serial, time_ns, time_ns + 1)
        )

    def owners_at(self, process: int, serial: int, time_ns: int) -> list[Owner]:
        """The span with a serial number and its ancestors, if they are open at a moment."""
        return [owner for owner, _, _ in self._shared_out(process, serial, time_ns, time_ns + 1)]

    def _shared_out(
        self, process: int, serial: int, start_ns: int, end_ns: int
    ) -> Iterator[tuple[Owner, int, int]]:
        """A stretch belongs to a span and its ancestors, each while it is open."""
        if same := self._by_serial.get((process, serial)):
            latest = next((each for each in reversed(same) if each.start_ns < end_ns), same[0])
            for owner in latest.lineage():
                if (first_ns := max(start_ns, owner.start_ns)) < (last_ns := min(end_ns, owner.end_ns)):
                    yield owner, first_ns, last_ns

    def _sightings(self) -> Iterator[tuple[int, int, int, int, int]]:
        """Process, serial, tid, start and end. A sighting holds until its thread's next."""
        if not self._by_serial:
            return
        last_thread, until_ns = None, ALWAYS.end_ns
        for thread, time_ns, serial in self._rows(
            "span_sightings", "thread, time_ns, serial", "ORDER BY thread, time_ns DESC"
        ):
            if thread != last_thread:
                last_thread, until_ns = thread, ALWAYS.end_ns
            if serial:
                yield self._threads[thread].process, serial, self._threads[thread].tid, time_ns, until_ns
            until_ns = time_ns

    def _suspensions(self) -> Iterator[tuple[int, int, int, int, int]]:
        """Process, serial, stack, start and end."""
        if not self._by_serial:
            return
        serials = dict(self._rows("task_owners", "wait, serial"))
        rows = self._rows("task_waits", "id, process, stack, start_ns, end_ns") if serials else ()
        for wait, process, stack, start_ns, end_ns in rows:
            if serial := serials.get(wait):
                yield process, serial, stack, start_ns, ALWAYS.end_ns if end_ns is None else end_ns
