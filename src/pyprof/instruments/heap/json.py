"""The keys that -allocations and -leaks add to the JSON export."""

from pyprof.bundle.model import Process
from pyprof.bundle.reader import Bundle
from pyprof.formats.json_totals import Fields
from pyprof.instruments.heap.analysis import Amount, sites_of
from pyprof.instruments.heap.growth import SHORTEST_NS, growing, watched_ns
from pyprof.instruments.heap.holders import holders_of
from pyprof.instruments.heap.rss import Survey, surveys_of
from pyprof.instruments.heap.tables import HeapTables, Measure
from pyprof.rss_parts import Part

_MEASURES: tuple[Measure, ...] = ("allocated", "short_lived", "peak", "held")
_LEAST_LINE_BYTES = 1 << 20


def add_allocations(bundle: Bundle, document: Fields, rows: dict[Process, Fields]) -> None:
    for process, row in rows.items():
        row["allocations"] = None
        if not (heap := bundle.tables(HeapTables).heaps.get(process.id)):
            continue
        fields: Fields = {"since": heap.beginning, "sample_bytes": heap.step_bytes}
        for measure in _MEASURES:
            amount = Amount.of(sites_of(bundle, [process]), measure)
            fields[f"{measure}_bytes"] = amount.size_bytes
            fields[f"{measure}_error_bytes"] = amount.error_bytes
            fields[f"{measure}_blocks"] = amount.blocks
        peak_ns = heap.peak_at_ns
        fields["peak_at_seconds"] = None if peak_ns is None else (peak_ns - bundle.recording.start_ns) / 1e9
        surveys = {survey.moment: survey for survey in surveys_of(bundle).get(process.id, ())}
        fields["rss"] = {
            moment: _survey(bundle, surveys[moment]) if moment in surveys else None
            for moment in ("highest", "end")
        }
        row["allocations"] = fields


def _survey(bundle: Bundle, survey: Survey) -> Fields:
    def by_path(*parts: Part) -> list[Fields]:
        return [
            {
                "path": each.path,
                "part": each.part.key,
                "bytes": each.resident_bytes,
                "untouched_bytes": each.untouched_bytes,
            }
            for each in survey.parts
            if each.part in parts and each.path
        ]

    lines = [
        {
            "function": line.frame.function.name,
            "file": line.frame.function.file,
            "line": line.frame.line,
            "resident_bytes": line.resident_bytes,
            "untouched_bytes": line.untouched_bytes,
            "pinned_bytes": line.pinned_bytes,
        }
        for line in survey.lines
        if max(line.resident_bytes, line.untouched_bytes, line.pinned_bytes) >= _LEAST_LINE_BYTES
    ]
    return {
        "at_seconds": (survey.at_ns - bundle.recording.start_ns) / 1e9,
        "rss_bytes": survey.rss_bytes,
        "parts": {part.key: survey.resident_bytes(part) for part in Part},
        "untouched_bytes": sum(each.untouched_bytes for each in survey.parts),
        "swapped_bytes": survey.swapped_bytes,
        "pools": by_path(Part.IN_POOL, Part.POOL_SLACK, Part.POOLS),
        "files": by_path(Part.FILES, Part.SHARED),
        "lines": lines,
    }


def add_leaks(bundle: Bundle, document: Fields, rows: dict[Process, Fields]) -> None:
    for process, row in rows.items():
        row["leaks"] = None
        if not (heap := bundle.tables(HeapTables).heaps.get(process.id)):
            continue
        sites = sites_of(bundle, [process])
        lost, indirect = Amount.of(sites, "lost"), Amount.of(sites, "indirect")
        scanned = {
            "scan_seconds": (heap.scan_pause_ns or 0) / 1e9,
            "lost_bytes": lost.size_bytes,
            "lost_blocks": lost.blocks,
            "indirect_bytes": indirect.size_bytes,
            "indirect_blocks": indirect.blocks,
        }
        lines = [
            {
                "function": each.frame.function.name,
                "file": each.frame.function.file,
                "line": each.frame.line,
                "bytes_per_second": round(each.bytes_per_second),
                "grown_bytes": each.grown_bytes,
                "holders": [holder._asdict() for holder in holders_of(bundle, process.id, each)],
            }
            for each in growing(bundle, process)
        ]
        row["leaks"] = {
            "scan": heap.scan,
            **(scanned if heap.scan else dict.fromkeys(scanned)),
            "growing": lines if watched_ns(bundle, process) >= SHORTEST_NS else None,
        }
