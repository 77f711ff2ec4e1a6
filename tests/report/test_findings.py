"""Each rule, on a recording where it fires and on one that differs only in what should silence it."""

import re
from pathlib import Path

import pytest

import pyprof
from pyprof.analysis.call_tree import COLLECTING, OWN_WORK
from pyprof.analysis.findings import findings
from pyprof.bundle.model import Frame, Function, Image, Kind, Role
from pyprof.instruments.activity.rows import Activity
from pyprof.instruments.catalog import open_bundle
from pyprof.instruments.time.rows import Reason
from support import reports
from support.bundles import CPYTHON, building, native, py
from support.jobs import MS, Call, job_of
from support.reports import MIB

MAIN, PARSE = py("main", 3), py("parse", 40)
LOADS = py("loads", 9, "/usr/lib/python3.12/json/__init__.py")
IMPORT = py("_find_and_load", 9, "<frozen importlib._bootstrap>")
IN_CALLBACK = (
    py("BaseEventLoop._run_once", 9, "/usr/lib/python3.12/asyncio/base_events.py"),
    py("Handle._run", 9, "/usr/lib/python3.12/asyncio/events.py"),
)
IN_NOTEBOOK = py("do_execute", 9, "/env/site-packages/ipykernel/ipkernel.py")
WAITING = ("timeprofiler", "allthreadstates")

CASES = []


def case(rule, instruments, fires, silent, text):
    """Its function fills a bundle from one value: `fires`, or each of `silent`."""

    def register(fill):
        def make(value):
            if instruments is None:
                return fill(value)
            with building(instruments) as made:
                fill(made, value)
            return made.path

        CASES.append((rule, make, fires, silent, text))
        return fill

    return register


def spread(made, samples):
    for number in range(samples):
        made.sample(1, MAIN, py(f"other{number % 20}"))


@case("failed", (), 139, [0, 130], "app ended with exit status 139, as SIGSEGV gives")
def _(made, status):
    made.process(0, exit_status=status)


@case("hot-spot", ("timeprofiler",), (61, 39), [(14, 86), (49, 0)], "61% of CPU time is parse, line 40")
def _(made, counts):
    made.sample(counts[0], MAIN, PARSE, LOADS, native("scan"))
    spread(made, counts[1])


@case("own-work", ("timeprofiler",), 30, [24], "30% of CPU time is pyprof's own work")
def _(made, samples):
    made.sample(samples, Frame(OWN_WORK))
    spread(made, 100 - samples)


@case("importing", ("timeprofiler",), 30, [24], "30% of CPU time goes to importing modules")
def _(made, samples):
    made.sample(samples, MAIN, IMPORT, LOADS, IMPORT, LOADS)
    spread(made, 100 - samples)


@case("shutting-down", ("timeprofiler",), 150, [120], "30% of CPU time goes to the interpreter's shutdown")
def _(made, samples):
    made.sample(samples, native("Py_FinalizeEx", CPYTHON))
    spread(made, 500 - samples)


@case(
    "loop-blocked",
    WAITING,
    (IN_CALLBACK, 0),
    [(IN_CALLBACK, 70), (IN_CALLBACK[:1], 0), ((*IN_CALLBACK, IN_NOTEBOOK), 0), ((), 0)],
    "parse blocked the event loop once, for 80.0 ms",
)
def _(made, turn):
    callers, runnable_ms = turn
    made.writer.add("turns", [(100 * MS, 180 * MS, 1, 101 * MS, runnable_ms * MS)])
    reports.put_samples(made, 100 + runnable_ms, 180, *callers, PARSE)


@case(
    "mostly-waiting",
    (),
    100 * MS,
    [260 * MS, None],
    "The program was off the CPU for at least 90% of the time",
)
def _(made, cpu_ns):
    made.process(0, cpu_ns=cpu_ns)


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


def waiting(made, wait):
    made.sample(500, MAIN)
    reports.put_wait(made, 0, *wait, PARSE)


case(
    "gil",
    WAITING,
    (310, Reason.GIL),
    [(90, Reason.GIL), (310, Reason.LOCK)],
    "Threads waited 310 ms for the GIL",
)(waiting)
case(
    "starved",
    WAITING,
    (200, Reason.RUNNABLE),
    [(120, Reason.RUNNABLE), (200, Reason.SLEEP)],
    "Threads waited 200 ms for a free CPU",
)(waiting)


@case(
    "blocked",
    WAITING,
    (400, 1),
    [(120, 1), (400, 2)],
    "The main thread spent 400 ms waiting for the network in parse, line 40",
)
def _(made, wait):
    """A thread in the background holds up no main thread that is busy."""
    made.writer.new_thread(0, 555, "background")
    spread(made, 600)
    reports.put_wait(made, 0, wait[0], Reason.NETWORK, PARSE, thread=wait[1])


case(
    "joining",
    WAITING,
    (400, Reason.CHILD),
    [(290, Reason.CHILD), (400, Reason.NETWORK)],
    "The main thread spent 400 ms waiting for a child in parse, line 40",
)(waiting)


@case(
    "awaiting",
    WAITING,
    [PARSE],
    [[PARSE, py("Queue.get", 1, "/usr/lib/python3.12/asyncio/queues.py")], [LOADS]],
    "Tasks spent 2.40 s suspended in parse, line 40",
)
def _(made, frames):
    loop = py("BaseEventLoop._run_once", 1, "/usr/lib/python3.12/asyncio/base_events.py")
    reports.put_wait(made, 0, 900, Reason.NETWORK, loop)
    task = made.writer.stack([Frame(Function(Kind.MARKER, "Task-1")), *frames])
    made.writer.add("task_waits", [(made.writer.new_id(), 0, 800 * MS, 0, task) for _ in range(3)])


@case("hot-branch", ("timeprofiler",), (50, 10), [(30, 10), (50, 1)], "50% of CPU time is under parse")
def _(made, spread_over):
    samples, functions = spread_over
    for number in range(samples):
        made.sample(1, MAIN, py("load"), PARSE, py(f"step{number % functions}"))
    spread(made, 100 - samples)


@case("hot-package", ("timeprofiler",), [LOADS], [[MAIN, LOADS]], "60% of CPU time is in json")
def _(made, frames):
    made.sample(60, *frames)
    spread(made, 40)


@case(
    "spinning",
    ("timeprofiler",),
    ["blas_thread_server"],
    [["blas_thread_server", "dgemm_kernel"]],
    "30% of CPU time is idle threads spinning, most in libopenblas.so",
)
def _(made, names):
    made.writer.put_image(blas := Image(9, "/usr/lib/libopenblas.so", "ee", Role.PLAIN))
    made.sample(300, *(native(name, blas) for name in names))
    spread(made, 700)


@case("collecting", WAITING, 200, [90], "20% of CPU time is garbage collection")
def _(made, samples):
    made.process(0, python_version="3.12.0")
    made.sample(samples, MAIN, Frame(COLLECTING))
    made.sample(1000 - samples, MAIN)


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


@case(
    "repeated-span",
    ("spans",),
    (30, "SELECT a"),
    [(9, "SELECT a"), (30, "step")],
    "GET /a makes the same query 30 times",
)
def _(made, inner):
    times, name = inner
    rows = [(0, 1, None, 100, "GET /a", "request", 0, 40 * MS, 1, 0)]
    rows += [(0, 2 + n, 1, 100, name, "otel", n * MS, (n + 1) * MS, 1, 0) for n in range(times)]
    made.writer.add("span_owners", rows)
    made.writer.add("spans", [(0, 100, "async", *row[4:8], None, 0, 0, None, None) for row in rows])


@case("slow-outlier", ("spans",), 200, [90], "The slowest request took 200 ms; the median is 10.0 ms")
def _(made, longest):
    for start in range(0, 300, 10):
        reports.put_span(made, start, start + 10, "request")
    reports.put_span(made, 500, 500 + longest, "request")


@case(
    "growing",
    ("allocations",),
    [12 * MIB // 50] * 50,
    [[12 * MIB] + [0] * 49, [MIB, -MIB] * 25],
    "remember grows by 12.0 MiB/s",
)
def _(made, changes):
    reports.put_heap(made, py("remember"), allocated=25 * MIB, peak=12 * MIB)
    reports.put_heap_changes(made, py("remember"), changes)


@case("lost", ("leaks",), MIB, [0, 4000], "parse, line 40, loses 1.00 MiB")
def _(made, lost):
    reports.put_heap(made, PARSE, allocated=MIB, peak=MIB, held=MIB, lost=lost)


@case("peak", ("allocations",), 60, [10], "60% of the peak heap is from parse, line 40")
def _(made, size):
    for frame, each in [(PARSE, size), *((py(f"other{number}"), 10) for number in range(4))]:
        reports.put_heap(made, frame, allocated=each * MIB, peak=each * MIB)


@case("churn", ("allocations",), 512, [200], "512 MiB of short-lived memory is from parse, line 40")
def _(made, size):
    reports.put_heap(made, PARSE, allocated=600 * MIB, short_lived=size * MIB)


@case(
    "fragmentation",
    ("allocations",),
    (10, 400),
    [(700, 400), (1, 30)],
    "survivors of parse, line 40, pin about 400 MiB of free memory",
)
def _(made, sizes):
    live, free = sizes
    reports.put_rss(made, PARSE, {("python", None): live, ("python_slack", None): free}, pinned=free)


@case(
    "pool",
    ("allocations",),
    (100, 300, "/env/libframes.so"),
    [(900, 300, "/env/libframes.so"), (10, 30, "/env/libframes.so"), (100, 300, None)],
    "75% of the RSS is the pool of libframes.so",
)
def _(made, value):
    live, pooled, path = value
    reports.put_rss(made, PARSE, {("python", None): live, ("pools", path): pooled})


@case(
    "untouched",
    ("allocations",),
    (50, 2048, 0),
    [(10, 60, 0), (500, 200, 0), (50, 2048, 2048)],
    "2.00 GiB from parse, line 40, is not resident",
)
def _(made, sizes):
    live, untouched, swapped = sizes
    reports.put_rss(made, PARSE, {("python", None): live}, untouched=untouched, swapped=swapped)


def counted(made, calls):
    reports.put_exact_calls(made, MAIN, PARSE, *calls)
    for number in range(5):
        reports.put_exact_calls(made, MAIN, py(f"other{number}"), 10, 20)


case("counted-time", ("calls",), (10, 300), [(10, 30)], "75% of the time is parse itself")(counted)
case("many-calls", ("calls",), (200_000, 20), [(90_000, 20)], "parse is called 200,000 times from one line")(
    counted
)


@case("never-ran", ("coverage",), [1, 0, 0], [[1, 1, 9]], "2 of 3 lines never ran")
def _(made, counts):
    reports.put_coverage(made, "/app/pick.py", "a\nb\nc\n", counts)


@case(
    "late-rank",
    None,
    [(0, 0, 0, 300)] * 3,
    [[(0, 0, 0, 20)] * 3, [(300, 0, 0), (0, 300, 0), (0, 0, 300)]],
    "Rank 3 holds up the others",
)
def _(rounds):
    """Each round has how late each rank comes to a barrier."""
    return job_of(
        [
            [
                Call("Barrier", 310 * at + late[rank], 310 * at + max(late) + 1, sequence=at + 1)
                for at, late in enumerate(rounds)
            ]
            for rank in range(len(rounds[0]))
        ]
    )


@case("in-mpi", None, 495, [200], "Ranks spend 50% of their time in MPI")
def _(end):
    return job_of([[Call("Allreduce", 0, end, sequence=1)]] * 2)


@case("aborted", None, [Call("Abort", 500, None)], [[]], "Rank 1 ended the job with MPI_Abort")
def _(calls):
    return job_of([[], calls], finalized=not calls)


@case("stuck", None, None, [900], "At the end, 1 rank had not come back from MPI_Barrier")
def _(end):
    other = [Call("Barrier", 100, end, sequence=1)] if end else []
    return job_of([[Call("Barrier", 100, end, sequence=1)], other], finalized=bool(end))


def found(path):
    with open_bundle(path) as bundle:
        return findings(bundle)


@pytest.mark.parametrize(
    ("rule", "make", "value", "text"),
    [pytest.param(rule, make, fires, text, id=rule) for rule, make, fires, _, text in CASES],
)
def test_a_rule_fires(rule, make, value, text):
    assert [finding.text for finding in found(make(value)) if finding.rule == rule] == [text]


@pytest.mark.parametrize(
    ("rule", "make", "value"),
    [
        pytest.param(rule, make, value, id=f"{rule}-{number}")
        for rule, make, _, silent, _ in CASES
        for number, value in enumerate(silent)
    ],
)
def test_a_rule_stays_silent(rule, make, value):
    assert [finding.text for finding in found(make(value)) if finding.rule == rule] == []


def test_every_rule_has_its_cases_and_a_row_in_the_manual():
    source = "".join(file.read_text() for file in Path(pyprof.__path__[0]).rglob("*.py"))
    rules = set(re.findall(r'Finding\(\s*"([a-z-]+)"', source))
    manual = (Path(__file__).parents[2] / "docs" / "internals" / "findings.md").read_text()
    assert rules == {rule for rule, *_ in CASES}
    assert {rule for rule in rules if f"`{rule}`" not in manual} == set()


def test_the_most_at_stake_comes_first():
    with building(WAITING) as made:
        made.sample(200, MAIN, PARSE)
        made.sample(700, MAIN, py("render"))
        reports.put_wait(made, 0, 100, Reason.GIL, MAIN)
    assert [finding.text for finding in found(made.path)] == [
        "78% of CPU time is render, line 1",
        "22% of CPU time is parse, line 40",
        "Threads waited 100 ms for the GIL",
    ]


def test_a_line_that_waits_is_weighed_against_one_that_computes():
    with building(WAITING) as made:
        made.sample(300, MAIN, py("render"))
        reports.put_wait(made, 300, 1000, Reason.SLEEP, PARSE)
    assert [(finding.rule, finding.weight) for finding in found(made.path)] == [
        ("blocked", 0.7),
        ("hot-spot", 0.3),
    ]
