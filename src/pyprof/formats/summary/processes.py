"""What summaries say of processes: the header of each, and the target's table of the busiest."""

import os
import shlex
import signal
from collections import Counter

from pyprof import layout
from pyprof.analysis import usage
from pyprof.bundle.model import Process, count_of
from pyprof.bundle.reader import Bundle
from pyprof.text import printable
from pyprof.units import counted, duration, share, size

_ROWS, _ROWS_OF_ALL_PROCESSES = 5, 15
_PROGRAMS = 4
_NOT_KNOWN = "-"
_STAND_IN = "The CPU time that ended processes used before pyprof found them, or after its last look at them."
_SIGNAL_OF_STATUS = {128 + number: number.name for number in signal.Signals}


def process_table(bundle: Bundle, most: int | None = None) -> list[str]:
    most = most or (_ROWS_OF_ALL_PROCESSES if bundle.manifest.mode == "all" else _ROWS)
    busiest, count = usage.busiest_first(bundle)[:most], count_of(bundle.processes)
    sampled = "cpu" in bundle.metrics
    columns: dict[str, list[str | None]] = {
        "ID": [str(process.id) for process in busiest],
        "PID": [None if process.is_stand_in else str(process.pid) for process in busiest],
        "CPU": [None if process.cpu_ns is None else duration(process.cpu_ns) for process in busiest],
        "Samples": [f"{usage.samples(bundle, process):,}" if sampled else None for process in busiest],
        "Peak RSS": [None if each.peak_rss_bytes is None else size(each.peak_rss_bytes) for each in busiest],
        "Exit": [None if process.exit_status is None else str(process.exit_status) for process in busiest],
        "Command": [_short_command(process) for process in busiest],
    }
    known = [
        [title, *(cell or _NOT_KNOWN for cell in cells)] for title, cells in columns.items() if any(cells)
    ]
    shown = (
        f"{count:,} in all" if count == count_of(busiest) else f"the {count_of(busiest)} busiest of {count:,}"
    )
    lines = [f"PROCESSES  {shown}; pyprof --summary=ID shows one, and pyprof summary all together"]
    lines += layout.table(">" * (len(known) - 1) + "<", list(zip(*known, strict=True)))
    if count > count_of(busiest) and (programs := by_program(bundle)):
        lines += layout.wrapped(programs, f"{layout.INDENT}CPU by program: ")
    return lines


def by_program(bundle: Bundle) -> str | None:
    """A build spreads its time over many short processes. None unless names both repeat and differ."""
    runs = Counter(each.name or _NOT_KNOWN for each in bundle.processes if not each.is_stand_in)
    cpu_ns: Counter[str] = Counter()
    for process in bundle.processes:
        cpu_ns[process.name or _NOT_KNOWN] += usage.cpu_ns(bundle, process)
    if not 1 < len(runs) < runs.total() or not cpu_ns.total():
        return None
    return ", ".join(
        f"{printable(name)} {share(time_ns, cpu_ns.total())}"
        + f" ({counted(runs[name], 'process', 'processes')})" * (name in runs)
        for name, time_ns in (+cpu_ns).most_common(_PROGRAMS)
    )


def _short_command(process: Process) -> str:
    if process.title or not process.command:
        return process.title or process.name or _NOT_KNOWN
    program, *arguments = process.command
    return shlex.join([os.path.basename(program), *arguments])


def header(bundle: Bundle, process: Process, with_usage: bool) -> list[str]:
    if process.is_stand_in:
        return [f"pyprof summary: process {process.id}, {process.name}", *layout.wrapped(_STAND_IN, "")]
    facts = [f"Recorded for {duration(usage.lifetime_ns(bundle, process))}", _ending(bundle, process)]
    if process.python_version is not None:
        facts.append(f"Python {process.python_version}")
    if bundle.job and process.id < bundle.job.size:
        facts.append(
            f"rank {process.id} of {bundle.job.size:,} on {bundle.recorder_of(process.id).recording.host}"
        )
    elif process.parent is not None:
        facts.append(f"child of process {process.parent}")
    if with_usage:
        if process.cpu_ns is not None:
            facts.append(f"CPU {duration(process.cpu_ns)}")
        if process.peak_rss_bytes is not None:
            facts.append(f"peak RSS {size(process.peak_rss_bytes)}")
    lines = [f"pyprof summary: process {process.id}, pid {process.pid}, {printable(process.name)}"]
    if process.command:
        lines.append(layout.clipped(f"$ {shlex.join(process.command)}"))
    return lines + layout.wrapped(printable(", ".join(facts)), "")


def combined_header(bundle: Bundle, processes: list[Process], filters: str) -> list[str]:
    lines = [
        layout.clipped(
            f"pyprof summary: {bundle.path.name}, {counted(count_of(processes), 'process', 'processes')}"
        )
    ]
    facts = f"Recorded for {duration(bundle.recording.duration_ns)}"
    if bundle.manifest.mode != "all" and (target := bundle.process_by_id.get(0)):
        lines += [layout.clipped(f"$ {shlex.join(target.command)}")] * bool(target.command)
        facts += f", {_ending(bundle, target)}"
    return lines + layout.wrapped(printable(f"{facts}. Filtered by {filters}" if filters else facts), "")


def exit_status(status: int) -> str:
    if status in _SIGNAL_OF_STATUS:
        # A program may also exit with such a status by itself, as shells do.
        return f"exit status {status} (128 + {_SIGNAL_OF_STATUS[status]})"
    return f"exit status {status}"


def _ending(bundle: Bundle, process: Process) -> str:
    if process.exit_status is not None:
        return exit_status(process.exit_status)
    if process.end_ns is not None:
        return "exit status not known"
    return "still running at the end" if bundle.recording.complete else "no exit recorded"
