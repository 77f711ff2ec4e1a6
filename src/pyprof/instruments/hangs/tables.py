"""Reads who waited for whom when the recorder last looked."""

from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

from pyprof.bundle.tables import Tables
from pyprof.wait_graph.graph import Owner, Wait, WaitKind

_COLUMNS = "thread, seen_at_ns, stack, kind, what, owner, holder_thread, holder_process"


class Blocked(NamedTuple):
    seen_ns: int
    stack: int
    wait: Wait
    """With the bundle's ids of threads and processes."""


class HangTables(Tables):
    @cached_property
    def blocked(self) -> Mapping[int, Blocked]:
        """By thread."""
        first: dict[int, Blocked] = {}
        holders: dict[int, tuple[list[int], list[int]]] = {}
        with self._reading():
            if not self._file.has("blocked_threads"):
                return {}
            for thread, seen_ns, stack, kind, what, owner, *held in self._rows("blocked_threads", _COLUMNS):
                first.setdefault(thread, Blocked(seen_ns, stack, Wait(WaitKind(kind), what, Owner(owner))))
                for known, holder in zip(holders.setdefault(thread, ([], [])), held, strict=True):
                    known += [holder] * (holder is not None)
        return {
            thread: row._replace(
                wait=row.wait._replace(threads=(*holders[thread][0],), processes=(*holders[thread][1],))
            )
            for thread, row in first.items()
        }
