"""The rules on waiting threads and tasks."""

from pyprof.bundle.model import Frame, Function, Kind
from pyprof.instruments.time.rows import Reason
from support import reports
from support.bundles import py
from support.jobs import MS
from support.rule_cases.registry import LOADS, MAIN, PARSE, WAITING, case, spread

IN_CALLBACK = (
    py("BaseEventLoop._run_once", 9, "/usr/lib/python3.12/asyncio/base_events.py"),
    py("Handle._run", 9, "/usr/lib/python3.12/asyncio/events.py"),
)
IN_NOTEBOOK = py("do_execute", 9, "/env/site-packages/ipykernel/ipkernel.py")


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
