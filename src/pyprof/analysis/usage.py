"""What each process used, as far as the bundle knows. None is "not known"."""

from collections import Counter

from pyprof.bundle.model import Drop, Process, is_unknown_time
from pyprof.bundle.reader import Bundle, per_bundle


@per_bundle
def _unknown_stacks(bundle: Bundle) -> dict[int, str]:
    """The stacks that stand for CPU time with none, and their markers."""
    stacks, table, places = bundle.stacks, bundle.stacks.table, bundle.stacks.places
    if not (names := {number: each.name for number, each in table.beside_python() if is_unknown_time(each)}):
        return {}
    outermost = (table.function_of[places.frames[start]] for start in places.starts[:-1])
    markers = {place: names[function] for place, function in enumerate(outermost) if function in names}
    return {
        stacks.ids[number]: markers[place] for number, place in enumerate(stacks.place_of) if place in markers
    }


def unknown(bundle: Bundle, process: Process) -> Counter[str]:
    """By marker, the intervals of CPU time that have no stack."""
    counts, rows = bundle.sample_counts[process.id], Counter[str]()
    for stack, marker in _unknown_stacks(bundle).items() if counts else ():
        rows[marker] += counts.get(stack, 0)
    return +rows


def samples(bundle: Bundle, process: Process) -> int:
    """One for each interval on a row, with a stack or a marker in its place."""
    return sum(bundle.sample_counts[process.id].values())


def intervals(bundle: Bundle, process: Process) -> int:
    """All its CPU time. In older bundles, dropped samples are counted but have no rows."""
    unlisted = 0 if _unknown_stacks(bundle) else dropped(bundle, process).total()
    return samples(bundle, process) + unlisted


def dropped(bundle: Bundle, process: Process) -> Counter[Drop]:
    return Counter({drop.reason: drop.samples for drop in bundle.dropped if drop.process == process.id})


def lifetime_ns(bundle: Bundle, process: Process) -> int:
    """How long the process ran during the recording."""
    end_ns = bundle.recording.end_ns if process.end_ns is None else process.end_ns
    return max(end_ns - max(process.start_ns, bundle.recording.start_ns), 0)


def cpu_ns(bundle: Bundle, process: Process) -> int:
    """As the kernel counted it or, where that is not known, as the samples put it."""
    if process.cpu_ns is not None:
        return process.cpu_ns
    return intervals(bundle, process) * bundle.recording.interval_ns


def busiest_first(bundle: Bundle) -> list[Process]:
    return sorted(bundle.processes, key=lambda process: cpu_ns(bundle, process), reverse=True)


def running_ns(bundle: Bundle) -> int:
    """The CPU time of all processes, as the rows put it, with or without a stack."""
    owned = sum(intervals(bundle, process) for process in bundle.processes)
    unowned = 0 if _unknown_stacks(bundle) else sum(d.samples for d in bundle.dropped if d.process is None)
    return (owned + unowned) * bundle.recording.interval_ns
