"""Surveys a process's RSS as it rises and at its end, and writes the highest survey and the last."""

import os
import time
import zlib
from collections.abc import Mapping
from pathlib import Path

from pyprof.bundle.writer import Writer
from pyprof.instruments.heap.record import survey
from pyprof.instruments.heap.record.layout import Flag
from pyprof.instruments.heap.record.rss_division import Division, divided
from pyprof.instruments.heap.record.site_totals import SiteTotals
from pyprof.recording.agent.session import AgentSession, Beginning
from pyprof.remote.resident import resident_of
from pyprof.rss_parts import Part
from pyprof.text import storable

_LEAST_RSS_BYTES = 24 << 20
_RISE = 1.1
"""A survey is taken, and kept beside the last, when the RSS is this much higher."""
_REST_TIMES = 20
_WALKED_BYTES = 16 << 30
_LARGE_POOL_BYTES, _LARGE_POOL_SHARE = 16 << 20, 0.1
_MOST_BYTES = 2**56
_ARENA_PARTS = (Part.PYTHON, Part.MALLOC, Part.PYTHON_SLACK, Part.MALLOC_SLACK)


class Pace:
    """Bounds the time that the surveys of all processes take."""

    def __init__(self) -> None:
        self.due_ns = 0
        self.walkable_bytes = _WALKED_BYTES


class RssAccount:
    """After an exec, it is the last program's."""

    def __init__(self, writer: Writer, pace: Pace) -> None:
        self._writer, self._pace = writer, pace
        self._written: list[int] = []
        self.large_pools: set[str] = set()
        """The names of the libraries whose pools hold much, and are not hooked."""

    def begin(self, session: AgentSession, site_totals: SiteTotals) -> None:
        self._session, self._site_totals = session, site_totals
        self._highest, self._last = b"", b""
        self._next_rss_bytes = _LEAST_RSS_BYTES

    def watch(self, is_last: bool) -> None:
        """Comes before the sites are read, so that they include all that a survey names."""
        pid, address = self._session.tracked.row.pid, self._site_totals.address
        if is_last:
            self._last = survey.left_by(self._session)
            if not self._last and self._is_running:
                self._last = survey.of_running(pid, address)
        elif self._writer.now_ns() >= self._pace.due_ns and self._is_running:
            if (rss_bytes := _rss_bytes(pid)) < self._next_rss_bytes:
                return
            began_ns = time.thread_time_ns()
            if (taken := survey.of_running(pid, address)) and self._is_running:
                self._highest, self._next_rss_bytes = zlib.compress(taken, 1), int(_RISE * rss_bytes)
            self._pace.due_ns = self._writer.now_ns() + _REST_TIMES * (time.thread_time_ns() - began_ns)

    def write(self, site_ids: Mapping[int, int]) -> None:
        """`site_ids` has the row in heap_sites of each site's number."""
        for survey_id in self._written:
            for table, column in (("rss_surveys", "id"), ("rss_parts", "survey"), ("rss_sites", "survey")):
                self._writer.db.execute(f"DELETE FROM {table} WHERE {column} = ?", (survey_id,))
        least_bytes = 0.0
        for moment, taken in (
            ("end", self._last),
            ("highest", self._highest and zlib.decompress(self._highest)),
        ):
            raw = survey.decoded(taken)
            if raw and sum(area.rss_bytes for area in raw.areas) > least_bytes:
                saw_start = self._session.beginning is Beginning.AT_LAUNCH
                flags = Flag(self._site_totals.totals.flags & sum(Flag))
                division = divided(raw, flags, saw_start, self._path_of)
                if moment == "end" and not saw_start and self._is_running:
                    self._read_arenas(division)
                self._put(moment, raw.agent_ns, division, site_ids)
                least_bytes = _RISE * division.rss_bytes
        self._highest = self._last = b""

    @property
    def _is_running(self) -> bool:
        return self._session.running and not self._site_totals.refresh().end_ns

    def _path_of(self, library: int) -> str | None:
        found = self._session.image(library)
        return found.image.path if found else None

    def _read_arenas(self, division: Division) -> None:
        """Of the blocks from before the recording, only the arenas' own headers tell which are in use."""
        if division.rss_bytes > self._pace.walkable_bytes:
            return
        self._pace.walkable_bytes -= division.rss_bytes
        row, parts = self._session.tracked.row, division.resident
        if not (resident := resident_of(row.pid, (row.python_version or "").endswith("t"))):
            return
        # It knows glibc's malloc alone.
        is_glibc = not self._site_totals.totals.flags & (Flag.OTHER_MALLOC | Flag.OWN_MALLOC)
        read = _ARENA_PARTS if is_glibc else (Part.PYTHON, Part.PYTHON_SLACK)
        left_bytes = parts[Part.EARLIER, None] + sum(parts[part, None] for part in read)
        for part in read:
            parts[part, None] = min(resident.parts[part], left_bytes)
            left_bytes -= parts[part, None]
        parts[Part.EARLIER, None] = left_bytes

    def _put(self, moment: str, agent_ns: int, division: Division, site_ids: Mapping[int, int]) -> None:
        writer, process = self._writer, self._session.tracked.row.id
        self._written.append(survey_id := writer.new_id())
        at_ns = min(max(agent_ns - writer.origin_ns, self._session.start_ns), writer.now_ns())
        writer.add(
            "rss_surveys", [(survey_id, process, moment, at_ns, division.rss_bytes, division.swapped_bytes)]
        )
        parts = [
            (
                survey_id,
                part.key,
                path and storable(path),
                *_bounded(division.resident[part, path], division.untouched[part, path]),
            )
            for part, path in division.resident + division.untouched
        ]
        writer.add("rss_parts", parts)
        by_site = division.resident_by_site, division.untouched_by_site, division.pinned_by_site
        sites = [
            (survey_id, site_ids[site], *_bounded(*(each[site] for each in by_site)))
            for site in division.resident_by_site
            if site in site_ids
        ]
        writer.add("rss_sites", sites)
        self.large_pools |= {
            os.path.basename(path)
            for (part, path), size_bytes in division.resident.items()
            if part is Part.POOLS
            and path
            and size_bytes >= max(_LARGE_POOL_BYTES, _LARGE_POOL_SHARE * division.rss_bytes)
        }


def _bounded(*sizes: int) -> list[int]:
    return [min(size_bytes, _MOST_BYTES) for size_bytes in sizes]


def _rss_bytes(pid: int) -> int:
    try:
        return int(Path(f"/proc/{pid}/statm").read_bytes().split()[1]) * os.sysconf("SC_PAGESIZE")
    except OSError:
        return 0
