"""The rules on processes, system calls and events."""

from pyprof.instruments.activity.rows import Activity
from support import reports
from support.bundles import py
from support.jobs import MS
from support.reports import MIB
from support.rule_cases.registry import PARSE, case


@case("failed", (), 139, [0, 130], "app ended with exit status 139, as SIGSEGV gives")
def _(made, status):
    made.process(0, exit_status=status)


def polls(made, column, level):
    made.writer.add("activity", [Activity(at * MS, 0, **{column: level(at)}) for at in range(0, 1001, 50)])


@case(
    "growing-memory",
    ("activitymonitor",),
    lambda at: 10 * MIB + at * 100 * MIB // 1000,
    [lambda at: (10 + 100 * (at > 500)) * MIB, lambda at: 10 * MIB + at * 1000],
    "The memory of app grows by 100 MiB/s",
)
def _(made, level):
    polls(made, "rss_bytes", level)


@case(
    "growing-descriptors",
    ("activitymonitor",),
    lambda at: at // 5,
    [lambda at: min(at, 300), lambda at: at // 50],
    "app keeps opening more descriptors than it closes",
)
def _(made, level):
    polls(made, "descriptors", level)


@case("call-storm", ("systemtrace",), 50_000, [9_000], "read is called 50,000 times a second")
def _(made, count):
    reports.put_syscalls(made, 500, "read", PARSE, count, 50)


@case(
    "failing-calls",
    ("systemtrace",),
    ("openat", 3000),
    [("openat", 1900), ("futex", 3000)],
    "75% of calls to openat fail",
)
def _(made, failures):
    reports.put_syscalls(made, 500, failures[0], PARSE, 4000, 50, errors=failures[1])


@case(
    "slow-files",
    ("systemtrace",),
    ("fsync", 300),
    [("fsync", 190), ("poll", 300)],
    "Threads waited 300 ms for the disk in fsync",
)
def _(made, calls):
    reports.put_syscalls(made, 500, calls[0], PARSE, 10, calls[1])


@case("event-source", ("eventprofiler",), 9000, [200], "90% of page-faults come from parse, line 40")
def _(made, count):
    made.writer.add("events", [("eventprofiler", "page-faults")])
    for frame, each in [(PARSE, count), *((py(f"other{number}"), 100) for number in range(10))]:
        made.writer.add("event_samples", [(MS, 1, made.writer.stack([frame]), "page-faults", each)])
