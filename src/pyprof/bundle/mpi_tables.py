"""The rows of the tables of -mpi, each with its table's columns in order, and their reader."""

import enum
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

from pyprof.bundle.recorder_file import RecorderFile
from pyprof.bundle.snapshot import DamageError

WORLD = 0
"""The key of MPI_COMM_WORLD."""
ALWAYS_LISTED_NS = 10_000_000
"""A call that took this long, or began this long after its thread's last one ended, is never left out."""

_Row = TypeVar("_Row")


class CallKind(enum.StrEnum):
    """The agent numbers them in this order."""

    INIT = "init"
    FINALIZE = "finalize"
    ABORT = "abort"
    SEND = "send"
    RECEIVE = "receive"
    SENDRECV = "sendrecv"
    START = "start"
    """Of persistent requests. The bytes that they move count here."""
    WAIT = "wait"
    TEST = "test"
    PROBE = "probe"
    BARRIER = "barrier"
    COLLECTIVE = "collective"
    ONE_SIDED = "one-sided"
    IO = "io"
    MANAGEMENT = "management"
    """Making and freeing communicators and persistent requests."""


class MpiProcess(NamedTuple):
    process: int
    library: str
    abi: str
    init_start_ns: int | None
    init_end_ns: int | None
    finalize_start_ns: int | None
    finalize_end_ns: int | None
    self_sends: int
    self_receives: int
    contiguous_sends: int
    dropped_calls: int


class MpiTotal(NamedTuple):
    """A non-blocking call has the bytes of its request; the wait for it has only the time."""

    process: int
    call: str
    kind: str
    stack: int
    calls: int
    total_ns: int
    longest_ns: int
    bytes: int
    sent_bytes: int
    received_bytes: int
    unlisted_calls: int
    unlisted_ns: int


class MpiPeer(NamedTuple):
    process: int
    peer: int | None
    sent_messages: int
    sent_bytes: int
    received_messages: int
    received_bytes: int
    put_bytes: int
    got_bytes: int
    waited_ns: int


class MpiSize(NamedTuple):
    process: int
    least_bytes: int
    messages: int
    bytes: int


class MpiCommunicator(NamedTuple):
    process: int
    communicator: int
    size: int
    members: str
    entered: int | None


class MpiCall(NamedTuple):
    process: int
    thread: int
    call: str
    stack: int
    start_ns: int
    end_ns: int
    peer: int | None
    bytes: int
    communicator: int | None
    sequence: int | None
    gap_ns: int = 0


class MpiCurrent(NamedTuple):
    process: int
    thread: int
    call: str
    kind: str
    stack: int
    start_ns: int
    peer: int | None
    tag: int | None
    communicator: int | None
    sequence: int | None


def members_text(ranks: Iterable[int]) -> str:
    """Such as 0-3,8-14:2, in which the second range has every second rank."""
    ordered, parts, at = sorted(set(ranks)), [], 0
    while at < len(ordered):
        last = min(at + 1, len(ordered) - 1)
        step = ordered[last] - ordered[at]
        while last + 1 < len(ordered) and ordered[last + 1] - ordered[last] == step:
            last += 1
        if step != 1 and last - at < 2:
            last = at
        stride = "" if step == 1 else f":{step}"
        parts.append(f"{ordered[at]}-{ordered[last]}{stride}" if last > at else str(ordered[at]))
        at = last + 1
    return ",".join(parts)


def member_ranges(text: str) -> list[range]:
    ranges = []
    for part in text.split(",") if text else ():
        if not (found := re.fullmatch(r"([0-9]{1,9})(?:-([0-9]{1,9})(?::([1-9][0-9]{0,8}))?)?", part)):
            raise DamageError("a communicator's members are not ranges of ranks")
        ranges.append(range(int(found[1]), int(found[2] or found[1]) + 1, int(found[3] or 1)))
    return ranges


class MpiTables:
    """The mappings are by process, and hold only processes that have rows."""

    def __init__(
        self,
        file: RecorderFile,
        reading: Callable[[], AbstractContextManager[None]],
        require_stacks: Callable[[Iterable[int]], None],
    ) -> None:
        self._file, self._reading, self._require_stacks = file, reading, require_stacks

    @cached_property
    def processes(self) -> Mapping[int, MpiProcess]:
        return {row.process: row for row in self._rows("mpi_processes", MpiProcess)}

    @cached_property
    def totals(self) -> Mapping[int, Sequence[MpiTotal]]:
        return self._by_process("mpi_totals", MpiTotal)

    @cached_property
    def peers(self) -> Mapping[int, Sequence[MpiPeer]]:
        return self._by_process("mpi_peers", MpiPeer)

    @cached_property
    def sizes(self) -> Mapping[int, Sequence[MpiSize]]:
        return self._by_process("mpi_sizes", MpiSize)

    @cached_property
    def communicators(self) -> Mapping[int, Sequence[MpiCommunicator]]:
        return self._by_process("mpi_communicators", MpiCommunicator)

    @cached_property
    def current(self) -> Mapping[int, Sequence[MpiCurrent]]:
        return self._by_process("mpi_current", MpiCurrent)

    def calls(self, clauses: str = "") -> Iterator[MpiCall]:
        """Those that SQL clauses choose. Their stacks and threads are not checked."""
        return self._rows("mpi_calls", MpiCall, clauses)

    def _by_process(self, table: str, shape: type[_Row]) -> Mapping[int, Sequence[_Row]]:
        found = defaultdict(list)
        rows: list[Any] = list(self._rows(table, shape))
        for row in rows:
            found[row.process].append(row)
        if hasattr(shape, "stack"):
            with self._reading():
                self._require_stacks({row.stack for row in rows})
        return dict(found)

    def _rows(self, table: str, shape: Any, clauses: str = "") -> Iterator[Any]:
        with self._reading():
            if self._file.has(table):
                yield from map(shape._make, self._file.rows(table, ", ".join(shape._fields), clauses))
