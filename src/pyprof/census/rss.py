"""The parts of a process's RSS, with its objects told from the other blocks that are in use."""

from typing import NamedTuple

from pyprof.census.model import Heap
from pyprof.remote.resident import Resident
from pyprof.rss_parts import NEED_HOOKS, Part


class RssPart(NamedTuple):
    key: str
    words: str
    size_bytes: int


def parts_of(resident: Resident, heap: Heap | None) -> list[RssPart]:
    """Under an allocator that is not known, such as jemalloc, the large objects lie among the pools."""
    parts = resident.parts.copy()
    used_bytes = parts.pop(Part.PYTHON, 0) + parts.pop(Part.MALLOC, 0)
    found = []
    if heap:
        object_bytes = max(heap.outcome.bytes - heap.untouched_bytes - resident.swapped_bytes, 0)
        in_arenas = min(object_bytes, used_bytes)
        in_pools = min(object_bytes - in_arenas, parts[Part.POOLS])
        used_bytes -= in_arenas
        parts[Part.POOLS] -= in_pools
        found.append(RssPart("objects", "live objects", in_arenas + in_pools))
    words = "other blocks in use: C code's, and rounding" if heap else "blocks in use"
    found.append(RssPart("other_blocks", words, used_bytes))
    others = (part for part in Part if part not in (Part.PYTHON, Part.MALLOC, *NEED_HOOKS))
    return found + [RssPart(part.key, part.value, parts[part]) for part in others]
