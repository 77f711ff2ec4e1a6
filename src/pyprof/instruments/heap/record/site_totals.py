"""Reads a heap's totals and sites from shared memory. The process may have written anything there."""

from collections.abc import Iterator
from typing import NamedTuple

from pyprof.instruments.heap.record import layout
from pyprof.instruments.heap.record.leak_scan import Lost, Outcome, Scan, lost_by_site
from pyprof.recording.agent.session import AgentSession, Piece

_HIGHEST = layout.SITE_TOTALS.offset("highest_bytes")
_SIGTERM_ASKED = layout.SITE_TOTALS.offset("sigterm.asked")
_SIGTERM_ANSWERED = layout.SITE_TOTALS.offset("sigterm.answered")
_SITE = layout.SITE.struct(
    "stack allocator is_sampled peaks",
    *(f"{each}.bytes {each}.blocks" for each in ("allocated", "short_lived", "at_peak", "held", "at_end")),
)
_COMPARED_BYTES = 32 * _SITE.size
_LARGEST = 2**56
_ALLOCATORS = [name.lower() for name in layout.ALLOCATOR_NAMES.values() if name != "NOBODY"]


class Totals(NamedTuple):
    step_bytes: int = 0
    flags: int = 0
    held_bytes: int = 0
    highest_bytes: int = 0
    allocated_bytes: int = 0
    peak_bytes: int = 0
    peak_ns: int = 0
    peaks: int = 0
    end_ns: int = 0
    """When Python began to shut down, or 0."""
    site_count: int = 0
    missed_blocks: int = 0
    missed_mappings: int = 0


_HEADER = layout.SITE_TOTALS.struct(
    "magic", *Totals._fields, *(f"scan.{name}" for name in Outcome._fields), "malloc_library"
)


class Site(NamedTuple):
    """Each amount is bytes and blocks."""

    stack: int
    allocator: str
    is_sampled: bool
    allocated: tuple[int, int]
    short_lived: tuple[int, int]
    at_peak: tuple[int, int]
    held: tuple[int, int]


def _sane(number: int) -> int:
    return number if number < _LARGEST else 0


def _amounts(words: list[int]) -> list[tuple[int, int]]:
    if max(words) >= _LARGEST:
        words = list(map(_sane, words))
    pairs = iter(words)
    return [
        (size_bytes, (next(pairs) + layout.BLOCK_UNITS // 2) // layout.BLOCK_UNITS) for size_bytes in pairs
    ]


class SiteTotals:
    def __init__(self, session: AgentSession, piece: Piece) -> None:
        self._session, self._piece = session, piece
        self.address = piece.address
        self.totals = Totals()
        self.malloc_library = ""
        self._scan = Outcome()
        self._seen: dict[int, bytes] = {}
        self._noted: dict[int, bytes] = {}
        """The sites that have changed since the peak. A new peak changes what their entries mean."""
        self._before_end: dict[int, bytes] = {}
        """Those that were read last. Python may have begun to end since the totals that they went by."""
        self._peaks = self._answered = 0

    @classmethod
    def of(cls, session: AgentSession) -> "SiteTotals | None":
        return next((cls(session, piece) for piece in session.pieces(layout.KIND_SITE_TOTALS)), None)

    def refresh(self) -> Totals:
        magic, *numbers, library = _HEADER.unpack(self._piece.read(0, _HEADER.size))
        if magic == layout.SITE_TOTALS_MAGIC:
            totals = Totals._make(numbers[: len(Totals._fields)])
            self.totals = Totals._make(map(_sane, totals))._replace(
                peak_ns=totals.peak_ns % 2**63, end_ns=totals.end_ns % 2**63
            )
            self._scan = Outcome._make(map(_sane, numbers[len(Totals._fields) :]))
            self.malloc_library = library.partition(b"\0")[0].decode(errors="replace")
        return self.totals

    def clear_highest(self) -> None:
        self._piece.store(_HIGHEST, 0)

    def sigterm_request(self) -> int:
        """Not 0 while the process waits to send SIGTERM. The lower half is the receiver's pid."""
        asked = self._piece.word(_SIGTERM_ASKED)
        return asked if asked != self._answered else 0

    def answer_sigterm(self, request: int) -> None:
        self._answered = request
        self._piece.store(_SIGTERM_ANSWERED, request)

    def scan_at_exit(self) -> Scan | None:
        if not self._scan.result:
            return None
        lost: dict[int, Lost] = {}
        for piece in self._session.pieces(layout.KIND_LOST)[:1]:
            filled = sum(
                each.filled_bytes() // _SITE.size + 1 for each in self._session.pieces(layout.KIND_SITES)
            )
            lost = lost_by_site(
                piece.read(0, min(self.totals.site_count, filled, layout.MOST_SITES) * layout.LOST.size)
            )
        return Scan("exit", self._scan, lost)

    def changed_sites(self) -> Iterator[tuple[int, Site]]:
        """By number, the sites whose figures may differ from those of the last call."""
        totals = self.totals
        changed = self._before_end if totals.end_ns else {}
        changed.update(self._noted if totals.peaks != self._peaks else ())
        changed.update(self._changed_entries())
        self._before_end = {} if totals.end_ns else changed
        self._peaks = totals.peaks
        for number, entry in changed.items():
            stack, allocator, is_sampled, peaks, *words = _SITE.unpack(entry)
            allocated, short_lived, at_peak, held, at_end = _amounts(words)
            if peaks >= totals.peaks:
                self._noted[number] = entry
            else:
                self._noted.pop(number, None)
                at_peak = held
            name, held = _ALLOCATORS[allocator % len(_ALLOCATORS)], at_end if totals.end_ns else held
            yield number, Site(stack, name, bool(is_sampled), allocated, short_lived, at_peak, held)

    def _changed_entries(self) -> Iterator[tuple[int, bytes]]:
        count = min(self.totals.site_count, layout.MOST_SITES)
        for index, piece in enumerate(self._session.pieces(layout.KIND_SITES)[:16]):
            first = (layout.FIRST_SITES << index) - layout.FIRST_SITES
            most = min(count - first, layout.FIRST_SITES << index, piece.size // _SITE.size)
            most = min(most, -(-piece.filled_bytes() // _SITE.size))
            before, now = self._seen.get(index, b""), piece.read(0, most * _SITE.size)
            self._seen[index] = now
            for start in range(0, len(now) if now != before else 0, _COMPARED_BYTES):
                end = min(start + _COMPARED_BYTES, len(now))
                if now[start:end] != before[start:end]:
                    for at in range(start, end, _SITE.size):
                        if (entry := now[at : at + _SITE.size]) != before[at : at + _SITE.size]:
                            yield first + at // _SITE.size, entry
