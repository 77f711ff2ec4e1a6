"""What each process's RSS consisted of, in parts and by line."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pyprof.analysis.blame import blame_of
from pyprof.bundle.model import Frame
from pyprof.bundle.reader import Bundle, per_bundle
from pyprof.bundle.tables import Tables
from pyprof.rss_parts import Part

_PARTS = {part.key: part for part in Part}


class Share(NamedTuple):
    part: Part
    path: str | None
    """Of a mapped file, or of the library whose pool it is."""
    resident_bytes: int
    untouched_bytes: int


class ResidentLine(NamedTuple):
    frame: Frame
    resident_bytes: int
    untouched_bytes: int
    pinned_bytes: int
    """An estimate of the free memory in the arenas that its blocks keep from being given back."""


@dataclass(frozen=True)
class Survey:
    process: int
    moment: str
    """end, or highest."""
    at_ns: int
    rss_bytes: int
    swapped_bytes: int
    parts: Sequence[Share]
    """The largest first, as are the lines."""
    lines: Sequence[ResidentLine]

    def resident_bytes(self, *parts: Part) -> int:
        return sum(each.resident_bytes for each in self.parts if each.part in parts)

    @property
    def slack_bytes(self) -> int:
        return self.resident_bytes(Part.PYTHON_SLACK, Part.MALLOC_SLACK)

    @property
    def live_bytes(self) -> int:
        return self.resident_bytes(Part.PYTHON, Part.MALLOC, Part.MAPPED, Part.IN_POOL)


class _RssTables(Tables):
    def surveys(self, bundle: Bundle) -> Mapping[int, Sequence[Survey]]:
        with self._reading():
            if not self._file.has("rss_surveys"):
                return {}
        parts, lines = self._parts(), self._lines(bundle)
        found = defaultdict(list)
        columns = "id, process, moment, at_ns, max(rss_bytes, 1), max(swapped_bytes, 0)"
        for survey, process, *rest in self._rows("rss_surveys", columns, "ORDER BY moment = 'end'"):
            moment, at_ns, rss_bytes, swapped_bytes = rest
            found[process].append(
                Survey(process, moment, at_ns, rss_bytes, swapped_bytes, parts[survey], lines[survey])
            )
        return dict(found)

    def _parts(self) -> Mapping[int, list[Share]]:
        """A part that a later release adds counts as other memory."""
        found = defaultdict(list)
        columns = "survey, part, path, max(resident_bytes, 0), max(untouched_bytes, 0)"
        for survey, part, *rest in self._rows("rss_parts", columns, "ORDER BY resident_bytes DESC"):
            found[survey].append(Share(_PARTS.get(part, Part.POOLS), *rest))
        return found

    def _lines(self, bundle: Bundle) -> Mapping[int, list[ResidentLine]]:
        stacks = dict(self._rows("heap_sites", "id, stack", "WHERE id IN (SELECT site FROM rss_sites)"))
        blame, sums = blame_of(bundle), dict[tuple[int, Frame], list[int]]()
        columns = "survey, site, resident_bytes, untouched_bytes, pinned_bytes"
        for survey, site, *sizes in self._rows("rss_sites", columns):
            if site in stacks:
                key = survey, blame.frame(stacks[site])
                sums[key] = [a + max(b, 0) for a, b in zip(sums.get(key, (0, 0, 0)), sizes, strict=True)]
        found = defaultdict(list)
        for (survey, frame), sizes in sorted(sums.items(), key=lambda item: item[1], reverse=True):
            found[survey].append(ResidentLine(frame, *sizes))
        return found


@per_bundle
def surveys_of(bundle: Bundle) -> Mapping[int, Sequence[Survey]]:
    """By process, in order of time. The highest is left out unless it is well above the end."""
    return bundle.tables(_RssTables).surveys(bundle)
