"""Takes and decodes the surveys of native/scan/survey.h. The process may have written anything in one."""

import ctypes
import re
from typing import NamedTuple

from pyprof.instruments.heap.record import layout
from pyprof.native.sampler_api import library
from pyprof.recording.agent.session import AgentSession
from pyprof.remote import mappings
from pyprof.remote.mappings import Mapping

_HEAD = layout.SURVEY_HEAD.struct("time_ns row_count text_bytes")
_ROW = layout.SURVEYED.struct("hidden size weight resident owner site allocator")
_MOST_BYTES = 80 << 20
_ADDRESSES = 1 << 48
_HEADING = re.compile(
    rb"^([0-9a-f]{1,16}-[0-9a-f]{1,16} [-r][-w][-x][ps] [0-9a-f]+ [0-9a-f:]+ \d{1,20}(?: [^\n\0]*)?)\n",
    re.MULTILINE,
)
_RSS, _SWAP = (re.compile(rb"\n%b: {1,20}(\d{1,11}) kB" % key) for key in (b"Rss", b"Swap"))


class Row(NamedTuple):
    """A block, or one mapping of a pool."""

    start: int
    size_bytes: int
    weight_bytes: int
    """What it stands for, if it is a sample."""
    resident_bytes: int | None
    """Of its size. None if it was too vast to go through."""
    owner: int
    site: int
    allocator: int

    @property
    def end(self) -> int:
        return self.start + self.size_bytes


class Area(NamedTuple):
    """An entry of smaps."""

    mapping: Mapping
    rss_bytes: int
    swapped_bytes: int
    overcommits: bool


class RawSurvey(NamedTuple):
    agent_ns: int
    rows: list[Row]
    areas: list[Area]
    """In order of address."""


def of_running(pid: int, totals_address: int) -> bytes:
    """Empty if none could be taken."""
    native, size = library(), ctypes.c_uint64()
    native.pyprof_survey.restype = ctypes.c_void_p
    survey = ctypes.c_void_p(native.pyprof_survey(pid, ctypes.c_uint64(totals_address), ctypes.byref(size)))
    try:
        return ctypes.string_at(survey, size.value) if survey else b""
    finally:
        native.pyprof_free_survey(survey)


def left_by(session: AgentSession) -> bytes:
    """The one that the agent took at the program's end, if it did."""
    pieces = session.pieces(layout.KIND_SURVEY)[:1]
    return b"".join(piece.read(0, min(piece.filled_bytes(), _MOST_BYTES)) for piece in pieces)


def decoded(survey: bytes) -> RawSurvey | None:
    agent_ns, row_count, text_bytes = _HEAD.unpack_from(survey.ljust(_HEAD.size, b"\0"))
    text_at = _HEAD.size + row_count * _ROW.size
    if not agent_ns or text_at + text_bytes > len(survey):
        return None
    rows = [
        Row(~hidden % _ADDRESSES, size, weight, resident if resident <= size else None, *rest)
        for hidden, size, weight, resident, *rest in _ROW.iter_unpack(survey[_HEAD.size : text_at])
        if 0 < size < _ADDRESSES and weight < _ADDRESSES
    ]
    areas: list[Area] = []
    _, *entries = _HEADING.split(survey[text_at : text_at + text_bytes])
    for heading, fields in zip(entries[::2], entries[1::2], strict=True):
        mapping = mappings.parsed(heading, areas[-1].mapping.end if areas else 0)
        if mapping and mapping.end <= _ADDRESSES:
            sizes = (1024 * int(found[1]) if (found := key.search(fields)) else 0 for key in (_RSS, _SWAP))
            rss_bytes, swapped_bytes = (min(size, mapping.size_bytes) for size in sizes)
            areas.append(Area(mapping, rss_bytes, swapped_bytes, b" nr" in fields.rpartition(b"VmFlags:")[2]))
    return RawSurvey(agent_ns % 2**63, rows, areas) if areas else None
