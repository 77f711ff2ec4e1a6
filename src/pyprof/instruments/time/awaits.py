"""Which of the program's lines an idle event loop was waiting for."""

import re
from collections import Counter

from pyprof.analysis.attribution import Sign, attributions_of
from pyprof.analysis.findings import source_of
from pyprof.bundle.model import Frame, Process
from pyprof.bundle.reader import Bundle
from pyprof.bundle.scope import Scope
from pyprof.instruments.time.tables import WaitTables

_FOR_OTHER_WORK = re.compile(
    r"\b(gather|to_thread|run_in_executor|joinall|join)\(|\b(wait|Future)\(\)|await \w+$"
)
"""Such a line awaits a plain future, which has no frame to tell it by."""
_ONE_TASK = 0.2
"""In a server, a line whose time is within this much of the server's own is taken for one endless task."""


def awaited_ns(bundle: Bundle, process: Process, scope: Scope, life_ns: int) -> Counter[Frame]:
    """By line, how long tasks were suspended for I/O or a sleep: not for other tasks, or for a job."""
    awaited: Counter[Frame] = Counter()
    if scope.span is not None or scope.threads is not None:
        return awaited
    of, serving_ns = attributions_of(bundle).of, 0
    for stack, time_ns in bundle.tables(WaitTables).task_waits(scope.period).get(process.id, {}).items():
        found = of(stack)
        if found.line is None or Sign.SERVES in found.signs:
            serving_ns = max(serving_ns, min(time_ns, life_ns) * found.has_python)
        elif (
            scope.has_stack(stack)
            and Sign.JOINS not in found.signs
            and not _FOR_OTHER_WORK.search(source_of(bundle, found.line))
        ):
            awaited[found.line] += time_ns
    if serving_ns < life_ns / 2 and bundle.manifest.mode == "launch" and process.exit_status == 0:
        return awaited
    endless_ns = serving_ns if serving_ns >= life_ns / 2 else life_ns
    return Counter(
        {line: ns for line, ns in awaited.items() if abs(ns - endless_ns) > _ONE_TASK * endless_ns}
    )
