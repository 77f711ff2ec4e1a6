"""The keys that -timeprofiler and -allthreadstates add to the JSON export."""

from pyprof.analysis import usage
from pyprof.bundle.model import Process
from pyprof.bundle.reader import Bundle
from pyprof.formats.json_totals import Fields
from pyprof.instruments.time import analysis
from pyprof.instruments.time.tables import WaitTables
from pyprof.units import seconds


def add_samples(bundle: Bundle, document: Fields, rows: dict[Process, Fields]) -> None:
    document["sample_interval_seconds"] = seconds(bundle.recording.interval_ns)
    document["dropped_samples"] = sum(drop.samples for drop in bundle.dropped)
    for process, row in rows.items():
        dropped = usage.dropped(bundle, process)
        row["sampler"] = process.sampler
        row["samples"] = usage.samples(bundle, process)
        row["bpf_samples"] = process.bpf_samples
        row["dropped_samples"] = dropped.total()
        row["dropped_by_reason"] = dropped
        row["samples_without_stack"] = usage.unknown(bundle, process)


def add_waits(bundle: Bundle, document: Fields, rows: dict[Process, Fields]) -> None:
    collecting = analysis.Collecting(bundle)
    for process, row in rows.items():
        by_reason = analysis.by_reason(bundle.tables(WaitTables).by_process.get(process.id, ()))
        row["wait_seconds"] = {reason: seconds(time_ns) for reason, time_ns in by_reason.most_common()}
        row["gc_seconds"] = seconds(collecting.time_ns(process))
        row["asyncio_tasks"] = _tasks(bundle, process)


def _tasks(bundle: Bundle, process: Process) -> Fields | None:
    if not (by_family := analysis.by_family(bundle, process)):
        return None
    passes = bundle.tables(WaitTables).task_passes.get(process.id)
    return {
        "suspended_seconds": {name: seconds(time_ns) for name, time_ns in by_family.most_common()},
        "unread_seconds": seconds(analysis.unread_ns(bundle, process)),
        "resolution_seconds": seconds(passes.mean_gap_ns if passes else None),
        "longest_gap_seconds": seconds(passes.longest_gap_ns if passes else None),
        "incomplete_passes": passes.failures if passes else None,
    }
