"""The section of -activitymonitor: CPU, memory, I/O, threads and context switches."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property

from pyprof import layout
from pyprof.analysis import usage
from pyprof.bundle.model import Process, count_of
from pyprof.bundle.reader import Bundle
from pyprof.formats.summary.section import Section
from pyprof.instruments.activity.rows import Activity
from pyprof.instruments.activity.tables import (
    ActivityTables,
    highest,
    missed_the_peak,
    peak_pss,
    rates,
    readings,
)
from pyprof.units import counted, duration, size

_SPARKLINE_POLLS = 20
_SHORTEST_SPARKLINE = 4
_SHORTEST_RATE_NS = 50_000_000
"""Over less than this, the error in a process's start and end would swamp its share of a core."""


class ActivityMonitor(Section):
    has_usage = True

    def lines(self, process: Process) -> list[str]:
        polls = self._polls.get(process.id, ())

        def told(column: str, template: str, unit: Callable[[int], str] = "{:,}".format) -> str | None:
            value = highest(polls, column)
            return None if value is None else template.format(unit(value))

        rss = told("rss_bytes", "peak RSS {}", size)
        if process.peak_rss_bytes is not None:
            rss = f"peak RSS {size(process.peak_rss_bytes)}"
        facts = {
            "CPU": self._cpu(process, polls),
            "Memory": [rss, told("pss_bytes", "PSS {}", size), told("private_bytes", "private {}", size)],
            "I/O": [
                _traffic(told("read_bytes", "read {}", size), told("disk_read_bytes", "{} from disk", size)),
                _traffic(
                    told("written_bytes", "wrote {}", size), told("disk_written_bytes", "{} to disk", size)
                ),
            ],
            "At most": [
                told("threads", "{}", lambda count: counted(count, "thread")),
                told("descriptors", "{}", lambda count: counted(count, "open descriptor")),
            ],
            "Switches": [
                told("voluntary_switches", "{} to wait"),
                told("involuntary_switches", "{} preempted"),
            ],
        }
        trends = {
            "CPU": _trend(rates(readings(polls, "user_ns", "system_ns"))),
            "Memory": _trend(readings(polls, "rss_bytes")),
        }
        rows = [
            (title, ", ".join(filter(None, parts)), trends.get(title, ""))
            for title, parts in facts.items()
            if any(parts)
        ]
        notes = [line for note in self._notes(process, polls) for line in layout.wrapped(note)]
        notes += self._included_work()
        return ["ACTIVITY MONITOR", *(layout.table("<<<", rows) if rows else []), *notes]

    def headline(self) -> list[str]:
        processes = self._bundle.processes
        cpu_ns = [process.cpu_ns for process in processes if process.cpu_ns is not None]
        peaks = [process.peak_rss_bytes for process in processes if process.peak_rss_bytes is not None]
        elapsed = duration(self._bundle.recording.duration_ns)
        facts = [f"{counted(count_of(processes), 'process', 'processes')} over {elapsed}"]
        if cpu_ns:
            facts.append(f"CPU {'at least ' * (len(cpu_ns) < len(processes))}{duration(sum(cpu_ns))}")
        if len(processes) > 1 and (memory := _shared_memory(self._bundle)):
            facts.append(memory)
        elif peaks:
            facts.append(f"{'largest ' * (len(processes) > 1)}peak RSS {size(max(peaks))}")
        return layout.wrapped(", ".join(facts), "Resources: ")

    def below_processes(self) -> list[str]:
        return [f"{layout.INDENT}All together: {memory}"] if (memory := _shared_memory(self._bundle)) else []

    @cached_property
    def _polls(self) -> Mapping[int, Sequence[Activity]]:
        return self._bundle.tables(ActivityTables).polls(_SPARKLINE_POLLS)

    def _notes(self, process: Process, polls: Sequence[Activity]) -> Iterator[str]:
        if not polls and not process.is_stand_in:
            yield "The process ended before its memory and I/O were first read."
        deep = [poll for poll in polls if poll.pss_bytes is not None]
        if missed_the_peak(highest(deep, "rss_bytes"), process.peak_rss_bytes):
            yield "PSS and private memory were not read at the peak, so they may be too low."
        if highest(polls, "read_bytes") is not None and process.id in self._parents_of_ended:
            yield "I/O includes that of the children it waited for."
        switches = sum(highest(polls, f"{kind}_switches") or 0 for kind in ("voluntary", "involuntary"))
        # Where the native sampler holds a thread at all, it does so at every sample.
        if switches and (
            process.sampler == "py-spy" or 0 < usage.samples(self._bundle, process) < 2 * switches
        ):
            yield "Sampling causes some of these context switches. -activitymonitor alone causes none."

    @cached_property
    def _parents_of_ended(self) -> set[int | None]:
        """The processes that have a child that ended."""
        return {process.parent for process in self._bundle.processes if process.end_ns is not None}

    def _cpu(self, process: Process, polls: Sequence[Activity]) -> list[str | None]:
        user_ns, system_ns = highest(polls, "user_ns"), highest(polls, "system_ns")
        polled_ns = None if user_ns is None or system_ns is None else user_ns + system_ns
        if process.cpu_ns is None:
            return [None if polled_ns is None else f"{duration(polled_ns)} at the last poll"]
        parts: list[str | None] = [duration(process.cpu_ns)]
        if (lifetime_ns := usage.lifetime_ns(self._bundle, process)) >= _SHORTEST_RATE_NS:
            parts.append(f"{process.cpu_ns / lifetime_ns:.0%} of a core")
        # The split is only known as of the last poll, so it is told if that poll saw nearly all the time.
        if system_ns is not None and polled_ns and polled_ns >= 0.9 * process.cpu_ns:
            parts.append(f"{system_ns / polled_ns:.0%} of it in the kernel")
        return parts


def _traffic(through_calls: str | None, on_disk: str | None) -> str | None:
    return f"{through_calls} ({on_disk})" if through_calls and on_disk else through_calls or on_disk


def _trend(points: Sequence[tuple[int, float]]) -> str:
    """The scale reaches 1 at least, so that an idle process does not look like a busy one."""
    values = [value for _, value in points]
    return layout.sparkline(values, max(1, *values)) if len(values) >= _SHORTEST_SPARKLINE else ""


def _shared_memory(bundle: Bundle) -> str | None:
    """The peak memory of all processes together, unless one of them alone shows that the polls missed it."""
    peak, largest = peak_pss(bundle), max((each.peak_rss_bytes or 0 for each in bundle.processes), default=0)
    if peak is None or missed_the_peak(peak.size_bytes, largest):
        return None
    bound = "at least " if peak.processes_unread else ""
    return f"peak memory {bound}{size(peak.size_bytes)} (PSS: shared pages count once)"
