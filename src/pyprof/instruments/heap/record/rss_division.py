"""Divides the RSS of a survey into parts.

Each mapping's resident bytes start out in the part that its name or its shape gives. Pools and blocks then
claim theirs, so nothing counts twice, and what is left in an arena is free.
"""

import bisect
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from pyprof.instruments.heap.record import layout
from pyprof.instruments.heap.record.layout import Flag, Owner
from pyprof.instruments.heap.record.survey import Area, RawSurvey, Row
from pyprof.remote.mappings import guarded_stacks, part_by_name
from pyprof.rss_parts import Part

Key = tuple[Part, str | None]
"""A part, and the file or the library."""

_ALLOCATOR = {name: number for number, name in layout.ALLOCATOR_NAMES.items()}
_PART_IN_USE = {_ALLOCATOR["PYTHON"]: Part.PYTHON, _ALLOCATOR["MMAP"]: Part.MAPPED}
_THREAD_ARENA_BYTES = 64 << 20
"""glibc reserves this much for a thread's arena, at a multiple of it."""
_ALIGNMENT_BYTES, _HEADER_BYTES, _LEAST_CHUNK_BYTES = 16, 8, 32
_CELL_BYTES = 1 << 20
"""One of pymalloc's arenas."""
_LEAST_SPARSE_BYTES = 6 << 20
"""Any program has a few cells that are half empty, and their blocks say nothing of the rest."""
_MOST_AREAS_PER_ROW = 1024


@dataclass
class Division:
    rss_bytes: int
    swapped_bytes: int
    resident: Counter[Key] = field(default_factory=Counter)
    untouched: Counter[Key] = field(default_factory=Counter)
    resident_by_site: Counter[int] = field(default_factory=Counter)
    untouched_by_site: Counter[int] = field(default_factory=Counter)
    pinned_by_site: Counter[int] = field(default_factory=Counter)
    overdrawn: Counter[tuple[Key, Key]] = field(default_factory=Counter)
    """From the free part to the used: what samples stand for beyond the size of their own arena."""


@dataclass(eq=False)
class _Region:
    """A mapping, or a pool's part of some."""

    start: int
    end: int
    key: Key
    unclaimed_bytes: int
    absent_bytes: int = 0
    blocks: list[tuple[Row, int]] = field(default_factory=list)
    """Each with the resident bytes that it stands for."""


class _Regions:
    def __init__(self, regions: list[_Region]) -> None:
        self.all = sorted(regions, key=lambda region: region.start)
        self._ends = [region.end for region in self.all]

    def under(self, row: Row) -> list[_Region]:
        first = last = bisect.bisect_right(self._ends, row.start)
        while last < min(len(self.all), first + _MOST_AREAS_PER_ROW) and self.all[last].start < row.end:
            last += 1
        return self.all[first:last]


def divided(
    survey: RawSurvey, flags: Flag, saw_start: bool, path_of: Callable[[int], str | None]
) -> Division:
    """Unless the agent `saw_start`, what it did not see being allocated may well be in use."""
    division = Division(
        sum(area.rss_bytes for area in survey.areas), sum(area.swapped_bytes for area in survey.areas)
    )
    areas = _Regions(list(_classified(survey.areas, flags, saw_start)))
    # The vast come last, and take what the others leave.
    rows = sorted(survey.rows, key=lambda row: row.size_bytes)
    pools = _Regions(
        [_pool(row, key, areas) for row in rows if (key := _key_of_pool(row.owner, flags, path_of))]
    )
    for row in rows:
        if row.owner == Owner.PROGRAM:
            _add_block(division, row, pools.under(row) or areas.under(row), flags)
    regions = areas.all + pools.all
    for region in regions:
        division.resident[region.key] += region.unclaimed_bytes
        division.untouched[region.key] += region.absent_bytes
    for (free, used), size_bytes in division.overdrawn.items():
        moved_bytes = min(size_bytes, division.resident[free])
        division.resident[free] -= moved_bytes
        division.resident[used] += moved_bytes
    for part in (Part.PYTHON_SLACK, Part.MALLOC_SLACK):
        arenas = [region for region in regions if region.key[0] is part]
        division.pinned_by_site += _pinned(arenas, part, division.resident[part, None])
    return division


def _classified(areas: list[Area], flags: Flag, saw_start: bool) -> Iterator[_Region]:
    mappings = [area.mapping for area in areas]
    stacks, programs = guarded_stacks(mappings), {each.path for each in mappings if each.modes[2] == "x"}
    in_thread_arena = False
    for index, area in enumerate(areas):
        mapping, below = area.mapping, mappings[index - 1]
        is_next = index > 0 and below.end == mapping.start
        in_thread_arena = (area.overcommits and not mapping.inode) and (
            mapping.is_anonymous_data
            if mapping.start % _THREAD_ARENA_BYTES == 0
            else in_thread_arena and is_next
        )
        part = part_by_name(mapping, programs)
        if mapping.path.startswith("/memfd:pyprof"):
            part = Part.PROFILER
        elif mapping in stacks:
            part = Part.STACKS
        elif part is Part.POOLS and not saw_start:
            part = Part.EARLIER
        elif (mapping.path == "[heap]" or in_thread_arena) and Flag.OWN_MALLOC not in flags:
            part = Part.MALLOC_SLACK
        path = mapping.path if part in (Part.FILES, Part.SHARED) else None
        yield _Region(mapping.start, mapping.end, (part, path), area.rss_bytes)


def _key_of_pool(owner: int, flags: Flag, path_of: Callable[[int], str | None]) -> Key | None:
    if owner >= Owner.LIBRARY:
        is_hooked, owner = divmod(owner, layout.OWNER_IS_HOOKED)
        return Part.POOL_SLACK if is_hooked else Part.POOLS, path_of(owner - Owner.LIBRARY)
    if owner == Owner.PYTHON:
        return Part.PYTHON_SLACK if Flag.PYTHON_HOOKED in flags else Part.POOLS, None
    return (Part.MALLOC_SLACK, None) if owner == Owner.MALLOC else None


def _pool(row: Row, key: Key, areas: _Regions) -> _Region:
    wanted_bytes = row.size_bytes if row.resident_bytes is None else row.resident_bytes
    resident_bytes = _claim(areas.under(row), row, wanted_bytes)
    return _Region(row.start, row.end, key, resident_bytes, row.size_bytes - resident_bytes)


def _claim(regions: list[_Region], row: Row, wanted_bytes: int) -> int:
    """Returns how much there was. A page that was only read looks resident, but is in no RSS."""
    left_bytes = wanted_bytes
    for region in regions:
        most_bytes = (
            min(region.end, row.end) - max(region.start, row.start) if len(regions) > 1 else left_bytes
        )
        taken_bytes = max(min(left_bytes, most_bytes, region.unclaimed_bytes), 0)
        region.unclaimed_bytes -= taken_bytes
        left_bytes -= taken_bytes
    return wanted_bytes - left_bytes


def _overhead_bytes(row: Row, flags: Flag) -> int:
    """An allocator's header and rounding are part of what a block costs, and are no free memory."""
    if row.allocator == _ALLOCATOR["MMAP"]:
        return 0
    size_bytes = row.size_bytes
    if row.allocator == _ALLOCATOR["MALLOC"] and Flag.OTHER_MALLOC not in flags:
        size_bytes = max(size_bytes + _HEADER_BYTES * (1 + (Flag.PADDED in flags)), _LEAST_CHUNK_BYTES)
    return size_bytes + -size_bytes % _ALIGNMENT_BYTES - row.size_bytes


def _add_block(division: Division, row: Row, regions: list[_Region], flags: Flag) -> None:
    if not regions:  # It was freed while the survey was taken.
        return
    present_bytes = row.size_bytes if row.resident_bytes is None else row.resident_bytes
    wanted_bytes = (present_bytes + _overhead_bytes(row, flags)) * row.weight_bytes // row.size_bytes
    home = regions[0]
    resident_bytes = _claim(regions, row, min(wanted_bytes, 2**48))
    if row.weight_bytes == row.size_bytes >= _CELL_BYTES:
        present_bytes = min(resident_bytes, present_bytes)
    untouched_bytes = (row.size_bytes - present_bytes) * row.weight_bytes // row.size_bytes
    home.blocks.append((row, wanted_bytes))
    _claim_absent(regions, untouched_bytes)
    key: Key = _PART_IN_USE.get(row.allocator, Part.MALLOC), None
    if home.key[0] in (Part.POOLS, Part.POOL_SLACK) and home.key[1] and key[0] is Part.MALLOC:
        key = Part.IN_POOL, home.key[1]
    division.resident[key] += resident_bytes
    if row.weight_bytes > row.size_bytes:
        division.overdrawn[home.key, key] += wanted_bytes - resident_bytes
        resident_bytes = wanted_bytes
    division.untouched[key] += untouched_bytes
    division.resident_by_site[row.site] += resident_bytes
    division.untouched_by_site[row.site] += untouched_bytes


def _claim_absent(regions: list[_Region], wanted_bytes: int) -> None:
    for region in regions:
        taken_bytes = min(wanted_bytes, region.absent_bytes)
        region.absent_bytes -= taken_bytes
        wanted_bytes -= taken_bytes


def _pinned(arenas: list[_Region], part: Part, free_bytes: int) -> Counter[int]:
    """By site. The free bytes of a cell that is under half full are shared among its blocks.

    pymalloc gives back an empty arena, so one without a sample has survivors too, of the same lines.
    malloc gives back only the top of an arena, so a hole is pinned by the next block above it.
    """
    pinned: Counter[int] = Counter()
    for arena in arenas:
        cells = defaultdict(list)
        for row, size_bytes in sorted(arena.blocks, key=lambda pair: pair[0].start):
            cells[(row.start - arena.start) // _CELL_BYTES].append((row, size_bytes))
        used_to = arena.start
        for cell, blocks in cells.items():
            start = arena.start + cell * _CELL_BYTES
            if part is Part.MALLOC_SLACK:
                pinned[blocks[0][0].site] += max(start - used_to, 0)
            room_bytes = min(start + _CELL_BYTES, arena.end) - max(start, used_to)
            live_bytes = sum(size_bytes for _, size_bytes in blocks)
            for row, size_bytes in blocks if 0 < 2 * live_bytes < room_bytes else ():
                pinned[row.site] += (room_bytes - live_bytes) * size_bytes // live_bytes
            used_to = max(start + _CELL_BYTES, blocks[-1][0].end)
    if (total_bytes := pinned.total()) < _LEAST_SPARSE_BYTES:
        return Counter()
    shared_bytes = free_bytes if part is Part.PYTHON_SLACK else min(free_bytes, total_bytes)
    return Counter({site: size_bytes * shared_bytes // total_bytes for site, size_bytes in pinned.items()})
