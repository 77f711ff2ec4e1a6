"""Takes the census of a process and its descendants, one after another."""

import contextlib
from collections import Counter, defaultdict
from collections.abc import Iterable

from pyprof.census import layout
from pyprof.census.graph import Graph, Outcome, Row
from pyprof.census.holders import Choice, choose, total_bytes
from pyprof.census.model import Heap, Holder, Process, Shared, TypeTotal
from pyprof.census.paths import NO_VARIABLE, Paths, TypeName
from pyprof.proc import status_of
from pyprof.remote import processes
from pyprof.remote.memory import Memory
from pyprof.remote.objects import Objects
from pyprof.remote.processes import Listed
from pyprof.remote.resident import kilobytes, resident_of
from pyprof.remote.snapshot import Interpreter, Snapshot
from pyprof.units import size

OLDEST_MINOR = 11

_LEAST_SHARE = 1 / 2000
_LEAST_BYTES = 4096
"""A holder has at least this share of all bytes, and at least this many."""
_ENDED = "ended while it was read"


def census(root: int) -> list[Process]:
    with contextlib.closing(Snapshot()) as snapshot:
        return [_process(snapshot, listed) for listed in processes.tree(root)]


def live_thread(pid: int) -> int:
    """The first thread may have ended, and /proc tells little through that."""
    tids = (pid, *processes.numbers_in(f"/proc/{pid}/task"))
    return next((tid for tid in tids if processes.read(f"/proc/{tid}/maps", 1)), pid)


def is_walked(python: Interpreter | None) -> bool:
    return bool(python and python.layout and python.layout.minor >= OLDEST_MINOR)


def _process(snapshot: Snapshot, listed: Listed) -> Process:
    if listed.ending:
        return Process(listed, problem=listed.ending)
    tid = live_thread(listed.pid)
    process = Process(listed, rss_bytes=_rss_bytes(tid))
    if why := process.rss_bytes and processes.refusal(tid):
        return process._replace(problem=f"was not read: {why.removesuffix('.')}")
    try:
        python = snapshot.open(listed, tid)
        if resident := resident_of(tid, bool(python and python.version.endswith("t"))):
            process = process._replace(resident=resident, rss_bytes=resident.rss_bytes)
        if not python:
            return process._replace(problem="does not run Python" if _rss_bytes(tid) else _ENDED)
        process = process._replace(version=python.version)
        if not is_walked(python):
            return process._replace(
                problem="runs a Python whose objects cannot be read: it takes 3.11 to 3.15"
            )
        return _with_heap(process, snapshot, tid, python)
    except OSError as error:
        return (
            process._replace(problem=f"was not read: {error}")
            if _rss_bytes(tid)
            else Process(listed, problem=_ENDED)
        )


def _with_heap(process: Process, snapshot: Snapshot, tid: int, python: Interpreter) -> Process:
    assert python.layout
    with (
        Memory.opened(tid) as memory,
        contextlib.closing(Graph(snapshot, process.listed.pid, tid, python.runtime)) as graph,
    ):
        outcome = graph.walk()
        if outcome.is_too_large:
            return process._replace(
                problem=f"has too many objects: reading them would take over {size(graph.room_bytes)}, "
                f"which is half of the free memory. Allow {layout.BYTES_PER_NODE} bytes for each, and "
                f"{layout.BYTES_PER_EDGE} for each reference"
            )
        graph.rank()
        paths = Paths(graph, Objects(memory, python.layout), outcome.main_globals)
        heap = _Ranking(graph, paths, outcome).heap()
    if not (rss_bytes := _rss_bytes(tid)):
        return Process(process.listed, problem=_ENDED)
    if not outcome.objects:
        return process._replace(problem="has no objects: its Python has not started, or has ended")
    return process._replace(heap=heap, rss_change_bytes=rss_bytes - process.rss_bytes)


def _rss_bytes(tid: int) -> int:
    return kilobytes(status_of(tid), "VmRSS")


class _Ranking:
    def __init__(self, graph: Graph, paths: Paths, outcome: Outcome) -> None:
        self._graph, self._paths, self._outcome = graph, paths, outcome
        self._least_bytes = max(int(_LEAST_SHARE * outcome.bytes), _LEAST_BYTES)
        heavy = {number: graph.node(number) for number in graph.heavy(self._least_bytes)}
        weights = {number: node.retained_bytes for number, node in heavy.items()}
        self._choices = choose(paths, weights, {number: node.dominator for number, node in heavy.items()})
        self._groups: dict[int, list[Row]] = defaultdict(list)
        for row in graph.group([choice.node for choice in self._choices], self._least_bytes):
            self._groups[row.key].append(row)
        self._untouched: Counter[int] = Counter()
        for number, size_bytes in graph.untouched():
            self._untouched[graph.node(number).group] += size_bytes

    def heap(self) -> Heap:
        types = self._by_type(self._graph.types(), with_tracked=True)
        return Heap(self._outcome, types, self._holders(), self._shared(), self._untouched.total())

    def _holders(self) -> list[Holder]:
        alike: dict[tuple[str, TypeName | None], list[Choice]] = defaultdict(list)
        for choice in self._choices:
            kind = (
                None
                if choice.node in NO_VARIABLE
                else self._paths.type_name(self._graph.node(choice.node).type)
            )
            alike[choice.path.text, kind].append(choice)
        found = (self._holder(path, kind, choices) for (path, kind), choices in alike.items())
        large = (holder for holder in found if holder.size_bytes >= self._least_bytes)
        return sorted(large, key=lambda holder: (-holder.size_bytes, holder.path))

    def _holder(self, path: str, kind: TypeName | None, choices: list[Choice]) -> Holder:
        contents = self._by_type(row for choice in choices for row in self._groups[choice.node])
        inside: Counter[str] = Counter()
        for inner in (inner for choice in choices for inner in choice.inside):
            inside[inner.path.text] += inner.size_bytes
        objects = sum(each.objects for each in contents)
        untouched_bytes = sum(self._untouched[choice.node] for choice in choices)
        return Holder(
            path, kind, total_bytes(choices), objects, untouched_bytes, contents, inside.most_common()
        )

    def _shared(self) -> list[Shared]:
        holders = {choice.node for choice in self._choices}
        alike: dict[tuple[str, ...], list[Row]] = defaultdict(list)
        for number in self._groups.keys() - holders:
            parents = self._graph.sharers(number)
            alike[tuple(sorted(set(map(self._paths.nearest_name, parents))))] += self._groups[number]
        found = (
            Shared(list(paths), sum(row.size_bytes for row in rows), self._by_type(rows))
            for paths, rows in alike.items()
        )
        return sorted(found, key=lambda each: (-each.size_bytes, each.paths))

    def _by_type(self, rows: Iterable[Row], with_tracked: bool = False) -> list[TypeTotal]:
        """Classes of one name in one module count as one."""
        totals: dict[TypeName, TypeTotal] = {}
        for row in rows:
            name = self._paths.type_name(row.type)
            _, objects, size_bytes, tracked = totals.get(name) or TypeTotal(name, 0, 0)
            totals[name] = TypeTotal(
                name, objects + row.objects, size_bytes + row.size_bytes, tracked + row.key * with_tracked
            )
        return sorted(totals.values(), key=lambda total: (-total.size_bytes, str(total.type)))
