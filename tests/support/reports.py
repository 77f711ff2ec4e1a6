"""Fills bundles for the report's tests. Times are in milliseconds, and rows are of process 0."""

from pyprof.instruments.time.rows import Wait
from support.bundles import SECOND_NS
from support.jobs import MS

MIB = 1 << 20


def put_samples(made, start, end, *frames, thread=1):
    """One in the middle of each millisecond."""
    stack = made.writer.stack(frames)
    made.writer.add_samples([(at * MS + MS // 2, thread, stack) for at in range(start, end)])


def put_wait(made, start, end, reason, frame, thread=1, holder=None):
    writer = made.writer
    held = (1, writer.stack([holder])) if holder else ()
    writer.add(
        "waits", [Wait(writer.new_id(), start * MS, end * MS, thread, writer.stack([frame]), reason, *held)]
    )


def put_span(made, start, end, name, args=None):
    start_ns, end_ns = int(start * MS), int(end * MS)
    made.writer.add(
        "spans", [(0, 100, "span", name, None, start_ns, end_ns, end_ns - start_ns, 0, 0, None, args)]
    )


def put_syscalls(made, at, call, frame, count, total, errors=0):
    row = (
        at * MS,
        0,
        1,
        "call",
        call,
        made.writer.stack([frame]),
        count,
        errors,
        total * MS,
        total * MS // count,
    )
    made.writer.add("trace_totals", [row])


def put_heap(made, frame, allocated=0, short_lived=0, peak=0, held=0, lost=0):
    """Exact figures, each of one block."""
    amounts = [
        each for size in (allocated, short_lived, peak, held, lost, 0) for each in (size, int(size > 0))
    ]
    made.writer.add("heaps", [(0, 0, SECOND_NS, "launch", 0, SECOND_NS, "exit", 0)])
    made.writer.add("heap_sites", [(None, 0, made.writer.stack([frame]), "malloc", 0, *amounts)])


def put_rss(made, frame, parts, untouched=0, pinned=0, swapped=0):
    """A survey at the end, with one line. `parts` has MiB, by a part and a path."""
    writer, rss = made.writer, sum(parts.values()) * MIB
    live = parts.get(("python", None), 0) * MIB
    writer.add("heaps", [(0, 0, SECOND_NS, "launch", 0, SECOND_NS, "exit", 0)])
    amounts = [each for size in (live, 0, live, live, 0, 0) for each in (size, int(size > 0))]
    writer.add("heap_sites", [(1000, 0, writer.stack([frame]), "python", 0, *amounts)])
    writer.add("rss_surveys", [(1, 0, "end", SECOND_NS, rss, swapped * MIB)])
    writer.add("rss_parts", [(1, *key, size * MIB, 0) for key, size in parts.items()])
    writer.add("rss_sites", [(1, 1000, live, untouched * MIB, pinned * MIB)])


def put_heap_changes(made, frame, changes):
    """One for every 20 ms."""
    stack = made.writer.stack([frame])
    rows = [(20 * MS * at, 0, stack, 0, max(change, 0), change) for at, change in enumerate(changes, 1)]
    made.writer.add("heap_changes", rows)


def put_exact_calls(made, caller, callee, calls, own):
    stacks = [made.writer.stack([frame]) for frame in (caller, caller, callee)]
    each_ns = own * MS // calls
    made.writer.add("call_sites", [(None, 1, *stacks, calls, 0, 0, 0, own * MS, own * MS, each_ns, each_ns)])


def put_coverage(made, path, text, counts):
    """`counts` has one for each line of the text."""
    add = made.writer.add
    add("coverage_modules", [(1, path, "aa" * 32, "3.12")])
    add("coverage_loads", [(0, 1)])
    add("coverage_listings", [(1, path, "aa" * 32, text)])
    add("coverage_routines", [(1, 1, "pick", 1, 1, 1, 0, 30, None)])
    add("coverage_lines", [(1, 1, line) for line, _ in enumerate(counts, 1)])
    add("coverage_line_counts", [(0, 1, 1, line, count) for line, count in enumerate(counts, 1) if count])
