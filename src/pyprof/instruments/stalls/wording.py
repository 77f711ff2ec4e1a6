"""The words for a stall, the same in a finding, the summary and the report."""

import re
from collections import Counter
from collections.abc import Sequence

from pyprof.analysis import code_names
from pyprof.bundle.model import Function, Kind
from pyprof.instruments.stalls.analysis import Stall
from pyprof.instruments.stalls.loops import IMPORTER
from pyprof.instruments.time.rows import Reason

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


def task_of(stalls: Sequence[Stall]) -> str:
    """Such as "Task-* (handle)": the commonest task or greenlet, and the function that it runs."""
    [(entry, _)] = Counter(stall.entry for stall in stalls).most_common(1)
    names = [stall.task for stall in stalls if stall.task and stall.entry == entry]
    if len(set(names)) > 1:
        names = [_SERIAL_NUMBER.sub("*", name) for name in names]
    task = "".join(name for name, _ in Counter(names).most_common(1))
    return f"{task} ({entry.name})" if task and entry else task or (entry.name if entry else "")
