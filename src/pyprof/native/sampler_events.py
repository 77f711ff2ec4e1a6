"""Unpacks what the native sampler hands over at each drain. sampler/api.h says what it means."""

from collections.abc import Iterator
from typing import NamedTuple

from pyprof.bundle.model import Marker
from pyprof.c_types import SamplerEvent
from pyprof.native import layout

MARKERS = {number: Marker[name] for number, name in layout.MARKER_NAMES.items() if number}

_EVENT = layout.SAMPLER_EVENT.struct("type pid time_ns words first_text_size second_text_size")
_STACK = layout.STACK_ROW.struct("id parent location")
_SAMPLE = layout.SAMPLE_ROW.struct("time_ns thread stack")


class Drained(NamedTuple):
    """The stacks refer to locations in the events, and the samples to threads and stacks."""

    packed_events: bytes
    packed_stacks: bytes
    packed_samples: bytes
    packed_waits: bytes
    packed_rows: tuple[bytes, ...]
    """By layout.Rows."""

    def events(self) -> Iterator[SamplerEvent]:
        packed, at, kinds = self.packed_events, 0, SamplerEvent.by_number
        while at < len(packed):
            head = _EVENT.unpack_from(packed, at)
            first = at + _EVENT.size
            second = first + head[-2]
            at = second + head[-1]
            yield kinds[head[0]]((*head, packed[first:second], packed[second:at]))

    def stacks(self) -> Iterator[tuple[int, int, int]]:
        """Rows of id, parent and location."""
        return _STACK.iter_unpack(self.packed_stacks)

    def samples(self) -> Iterator[tuple[int, int, int]]:
        """Rows of time_ns, thread and stack."""
        return _SAMPLE.iter_unpack(self.packed_samples)


def task_name(event: layout.TaskNameEvent) -> str:
    if not (width := event.character_bytes):
        return "[name not read]"
    if width == layout.TEXT_IS_UTF8:
        return event.first_text.decode(errors="backslashreplace")
    points = memoryview(event.first_text).cast("B" if width == 1 else "H" if width == 2 else "I")
    name = "".join(chr(min(point, 0x10FFFF)) for point in points)
    return name.encode(errors="backslashreplace").decode() + "…" * event.is_cut
