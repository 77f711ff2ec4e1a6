"""Chooses the bars whose selection is exact, all but in a large recording, and adds their events."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from enum import IntEnum
from typing import NamedTuple

from pyprof.analysis import usage
from pyprof.report.bars import Bar
from pyprof.report.draft import Draft
from pyprof.report.edges import Edges, LaneStretch, edges_of
from pyprof.report.packing import column


class Covers(IntEnum):
    """What the selection of a bar holds. assets/core/selection.js has the same numbers."""

    SLICES = 0
    """All that its lane did in the slices that it touches."""
    MEANWHILE = 1
    STRETCHES = 2


class _Candidate(NamedTuple):
    kind: str
    number: int
    stretches: Sequence[LaneStretch]


def add_events(draft: Draft) -> None:
    grid, most = draft.grid, draft.limits.events
    chosen = _candidates(draft)
    wanted = len(chosen)
    if sum(usage.samples(draft.bundle, process) for process in draft.bundle.processes) > most:
        chosen = _affordable(draft, chosen)
    edges = Edges(grid, (stretch for each in chosen for stretch in each.stretches))
    found = [list(edges.touching(source.read(edges))) if chosen else [] for source in draft.event_sources]
    while any(len(events) > most for events in found):
        del chosen[len(chosen) // 2 :]
        edges = Edges(grid, (stretch for each in chosen for stretch in each.stretches))
        found = [list(edges.touching(events)) for events in found]
    for source, events in zip(draft.event_sources, found, strict=True):
        source.pack(grid, events)
    exact = {(each.kind, each.number) for each in chosen}
    for kind, bars in draft.bars.items():
        _mark(draft, kind, bars, [(kind, number) in exact for number in range(len(bars))])
    if len(chosen) < wanted:
        draft.notes.append(
            f"Of the bars on the timeline, the longest of each name, {len(chosen):,} in all, select exactly "
            "their own time. The others select the slices that they touch, and say so."
        )


def _candidates(draft: Draft) -> list[_Candidate]:
    """The longest of each name, then the second longest, and so on."""
    lanes, members = draft.lanes.all, defaultdict(list)
    for number, lane in enumerate(lanes):
        members[lane.group].append(number)
    ranked = []
    for kind, bars in draft.bars.items():
        longer = Counter[str]()
        for number, bar in sorted(enumerate(bars), key=lambda each: each[1].start_ns - each[1].end_ns):
            if bar.end_ns > max(bar.start_ns, draft.grid.start_ns) and _has_own_lanes(draft, bar):
                longer[bar.name] += 1
                candidate = _Candidate(kind, number, list(_stretches(draft, bar, members)))
                ranked.append((0 if bar.is_linked else longer[bar.name], candidate))
    return [candidate for _, candidate in sorted(ranked, key=lambda each: each[0])]


def _has_own_lanes(draft: Draft, bar: Bar) -> bool:
    """On a lane that several threads or processes share, their work cannot be told apart."""
    lanes = draft.lanes.all
    if bar.stretches is not None and any(lanes[each.lane].tid is None for each in bar.stretches):
        return False
    return lanes[bar.lane].tid is not None or len(lanes[bar.lane].processes) == 1


def _stretches(draft: Draft, bar: Bar, members: Mapping[int, Sequence[int]]) -> Iterator[LaneStretch]:
    """With its process's lane, for the tables that know no threads."""
    start_ns = max(bar.start_ns, draft.grid.start_ns)
    yield LaneStretch(draft.lanes.all[bar.lane].group, start_ns, bar.end_ns)
    if bar.stretches is not None:
        yield from bar.stretches
    else:
        yield from (LaneStretch(lane, start_ns, bar.end_ns) for lane in members.get(bar.lane, [bar.lane]))


def _affordable(draft: Draft, candidates: list[_Candidate]) -> list[_Candidate]:
    """As many as fit if every thread was busy at every edge."""
    interval_ns, room = max(draft.bundle.recording.interval_ns, 1), draft.limits.events
    for index, candidate in enumerate(candidates):
        edges = (edge for each in candidate.stretches[1:] for edge in edges_of(draft.grid, each))
        if (room := room - sum((end_ns - start_ns) // interval_ns + 1 for start_ns, end_ns in edges)) < 0:
            return candidates[:index]
    return candidates


def _mark(draft: Draft, kind: str, bars: Sequence[Bar], are_exact: Sequence[bool]) -> None:
    pairs = list(zip(bars, are_exact, strict=True))
    stretches = [(is_exact and bar.stretches) or () for bar, is_exact in pairs]
    flat, zero_ns = list(itertools.chain.from_iterable(stretches)), draft.grid.start_ns
    draft.data["bars"][kind] |= {
        "covers": column(
            Covers.SLICES if not is_exact else Covers.MEANWHILE if bar.stretches is None else Covers.STRETCHES
            for bar, is_exact in pairs
        ),
        "stretches": {
            "first": column(itertools.accumulate(map(len, stretches), initial=0)),
            "lane": column(each.lane for each in flat),
            "start": column(each.start_ns - zero_ns for each in flat),
            "length": column(each.end_ns - each.start_ns for each in flat),
        },
    }
