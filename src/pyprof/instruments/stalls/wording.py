"""The words for a stall, the same in a finding, the summary and the report."""

import re
from collections import Counter
from collections.abc import Sequence

from pyprof.analysis import code_names
from pyprof.bundle.model import Function, Kind
from pyprof.instruments.stalls.analysis import Stall
from pyprof.instruments.stalls.doubts import Unjudged
from pyprof.instruments.stalls.loops import IMPORTER
from pyprof.instruments.time.rows import Reason
from pyprof.units import counted, duration

_DID = {
    None: "computed",
    Reason.GIL: "waited for the GIL",
    Reason.LOCK: "waited for a lock",
    Reason.SLEEP: "slept",
    Reason.FILE: "waited for a file",
    Reason.NETWORK: "waited for the network",
    Reason.PIPE: "waited for a pipe",
    Reason.TERMINAL: "waited for the terminal",
    Reason.CHILD: "waited for a child",
}
_EXACT_WITHIN = 1.1
_SERIAL_NUMBER = re.compile(r"\d+\Z")


def did(reason: Reason | None) -> str:
    return _DID.get(reason, "waited")


def call_name(function: Function) -> str:
    """A library's Python function comes with its package, since its own name is often just "get"."""
    if function.name == IMPORTER:
        return "an import"
    if function.kind is Kind.PYTHON and code_names.is_library(function):
        return f"{code_names.package(function)}.{function.name}"
    return function.name


def unjudged(stretches: Sequence[Unjudged]) -> str:
    """Such as "2 stretches (61.0 ms) could not be judged"."""
    time_ns = sum(each.end_ns - each.start_ns for each in stretches)
    return f"{counted(len(stretches), 'stretch', 'stretches')} ({duration(time_ns)}) could not be judged"


def doubts(stalls: Sequence[Stall], stretches: Sequence[Unjudged]) -> str:
    """A sentence on what may be missing or too short, or nothing."""
    clauses = [f"{unjudged(stretches)}, and may hold {'more ' * bool(stalls)}stalls"] if stretches else []
    most_ns = max((stall.most_ns for stall in stalls), default=0)
    if most_ns > _EXACT_WITHIN * max((stall.length_ns for stall in stalls), default=0):
        clauses.append(f"the longest stall may have lasted up to {duration(most_ns)}")
    return (
        f"pyprof could not watch the loop all the time, as happens on a busy machine: {'; '.join(clauses)}."
        if clauses
        else ""
    )


def task_of(stalls: Sequence[Stall]) -> str:
    """Such as "Task-* (handle)": the commonest task or greenlet, and the function that it runs."""
    [(entry, _)] = Counter(stall.handler for stall in stalls).most_common(1)
    names = [stall.task for stall in stalls if stall.task and stall.handler == entry]
    if len(set(names)) > 1:
        names = [_SERIAL_NUMBER.sub("*", name) for name in names]
    task = "".join(name for name, _ in Counter(names).most_common(1))
    return f"{task} ({entry.name})" if task and entry else task or (entry.name if entry else "")
