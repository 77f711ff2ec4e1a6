"""What `pyprof.snapshot` gives: plain, immutable data. The modules of this package are private."""

import os
from dataclasses import dataclass
from typing import Literal

__all__ = ["Event", "Gap", "Snapshot"]

Kind = Literal["span", "async", "instant", "counter"]
Args = tuple[tuple[str, str | int | float | bool | None], ...]


@dataclass(frozen=True, slots=True)
class Event:
    """Times are those of `time.monotonic_ns`."""

    kind: Kind
    name: str
    category: str
    tid: int
    """The system's id of the thread on which it began."""
    start_ns: int
    end_ns: int
    own_ns: int | None
    """For the kind "span": its time without the spans inside it."""
    open: bool
    """Whether it had not ended by `end_ns`."""
    value: float | None
    """A counter's, if that is a finite number."""
    args: Args


@dataclass(frozen=True, slots=True)
class Gap:
    """A time from which some events are missing, for lack of memory."""

    start_ns: int
    end_ns: int
    events: int


@dataclass(frozen=True, slots=True)
class Snapshot:
    pid: int
    events: tuple[Event, ...]
    """By start, so a span comes before those inside it."""
    gaps: tuple[Gap, ...]
    unmatched_stops: int
    thread_names: tuple[tuple[int, str], ...]
    """The tid and name of each Python thread that was alive."""

    def export_chrome(self, path: str | os.PathLike[str], /) -> None:
        """Writes Trace Event JSON, for Perfetto or Chrome's trace viewer."""
        from pyprof.spans.chrome import write

        write(self, path)
