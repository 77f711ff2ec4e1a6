"""A dump as it is shown, in text or JSON: the interpreter's plumbing folded away, and the hangs in words."""

import os
from collections.abc import Sequence
from typing import NamedTuple

from pyprof.analysis import code_names
from pyprof.analysis.call_tree import CallTree
from pyprof.analysis.tree import ROOT
from pyprof.bundle.model import Frame, Kind
from pyprof.bundle.stacks import Stacks
from pyprof.dump.capture import Dump
from pyprof.dump.model import Task, Thread
from pyprof.dump.waits import Waits
from pyprof.remote import processes
from pyprof.symbols.system_calls import call_name
from pyprof.wait_graph import wording
from pyprof.wait_graph.graph import Hang, Owner, Wait
from pyprof.wait_graph.wording import Explanation, Party

_BY_REASON = {
    "network": "waits for the network",
    "pipe": "waits on a pipe",
    "terminal": "waits for the terminal",
    "child": "waits for a child",
    "file": "waits for a file",
    "sleep": "sleeps",
    "lock": "waits for a lock",
    "stopped": "is stopped",
}


class ShownFrame(NamedTuple):
    frame: Frame
    source: str
    variables: dict[str, str] | None = None


class Finding(NamedTuple):
    hang: Hang
    explanation: Explanation
    places: list[ShownFrame]
    """Where each thread of the cycle waits."""


class Report:
    def __init__(self, dump: Dump) -> None:
        self.dump = dump
        waits = Waits(dump)
        self.waits = waits.by_thread
        self._stacks = self._folded()
        self._titles = wording.titles(
            {tid: (each.name, tid, each.process.name, each.process.pid) for tid, each in dump.threads.items()}
        )
        self.findings = [self._finding(hang) for hang in waits.hangs]

    def stack(self, stack: int) -> list[ShownFrame]:
        """Outermost first."""
        return self._stacks[stack]

    def frames_of(self, thread: Thread) -> list[ShownFrame]:
        return self._with_variables(thread.look.stack, thread.variables)

    def frames_of_task(self, task: Task) -> list[ShownFrame]:
        """Its stack starts with its name, which is left out."""
        return self._with_variables(task.stack, task.variables)[1:]

    def _with_variables(self, stack: int, by_frame: Sequence[dict[str, str] | None]) -> list[ShownFrame]:
        if not by_frame:
            return self.stack(stack)
        variables = iter(by_frame)
        return [
            each._replace(variables=next(variables, None))
            if each.frame.function.kind is Kind.PYTHON
            else each
            for each in self.stack(stack)
        ]

    def state(self, thread: Thread) -> str:
        """Words that follow the thread's name."""
        look, wait = thread.look, self.waits.get(thread.tid)
        if wait:
            words = (
                f"waits {wording.clause(wait, self._others(wait))}" + ", with a timeout" * wait.has_timeout
            )
        elif look.reason:
            words = _BY_REASON.get(look.reason, "waits") + f" in {call_name(look.call)}" * (look.call >= 0)
        else:
            words = "runs"
        return words + ", and holds the GIL" * thread.has_gil

    def _others(self, wait: Wait) -> list[str]:
        threads = [self._titles.get(tid, f"tid {tid}") for tid in wait.threads]
        if wait.owner is Owner.UNKNOWN:
            return ["anyone"]
        return threads + [f"{_process_name(pid)} (pid {pid})" for pid in wait.processes]

    def _folded(self) -> dict[int, list[ShownFrame]]:
        names = self.dump.names
        wanted = {thread.look.stack for thread in self.dump.threads.values()}
        wanted.update(
            task.stack for process in self.dump.processes.values() for task in process.tasks.values()
        )
        calls = CallTree(Stacks.of({stack + 1: names.frames(stack) for stack in wanted}))
        shown = [ShownFrame(frame, names.source(frame)) for frame in calls.frames]
        found = {}
        for stack in wanted:
            frames, node = [], calls.folded[stack + 1][0]
            while node != ROOT:
                frames.append(shown[calls.tree.labels[node]])
                node = calls.tree.parents[node]
            found[stack] = frames[::-1]
        return found

    def _finding(self, hang: Hang) -> Finding:
        places, parties = {}, {}
        for tid in hang.cycle:
            thread = self.dump.threads[tid]
            frames = self.stack(thread.look.stack)
            places[tid] = frames[code_names.most_telling([each.frame for each in frames])]
            ended = (child for child in thread.process.children if child.listed.ending)
            endings = [f"{child.name} (pid {child.pid}) {child.listed.ending}" for child in ended]
            parties[tid] = Party(self._titles[tid], *code_names.named(places[tid].frame), endings)
        parties |= {tid: Party(self._titles[tid], "", "") for tid in hang.behind}
        return Finding(hang, wording.explain(hang, self.waits, parties), list(places.values()))


def _process_name(pid: int) -> str:
    return os.fsdecode(processes.read(f"/proc/{pid}/comm").removesuffix(b"\n"))
