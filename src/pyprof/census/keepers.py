"""Names what keeps given blocks of memory alive, for -leaks."""

import contextlib
import threading
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from pyprof.census.capture import is_walked, live_thread
from pyprof.census.graph import Graph
from pyprof.census.holders import choose
from pyprof.census.layout import HolderNode
from pyprof.census.paths import NO_VARIABLE, Paths
from pyprof.remote.memory import Memory
from pyprof.remote.objects import Objects
from pyprof.remote.processes import Listed
from pyprof.remote.snapshot import Snapshot

Blocks = Mapping[int, int]
"""By its address, how many bytes a block stands for."""


class Keeper(NamedTuple):
    path: str
    type: str | None
    share: float
    """Of the blocks' bytes."""


class KeeperSearch:
    """One thread calls `run`, and any other may call `cancel`."""

    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._lock = threading.Lock()
        self._graph: Graph | None = None
        self._is_cancelled = False

    def run(self, groups: Mapping[int, Blocks]) -> dict[int, list[Keeper]] | None:
        """The keepers of each group of blocks. None if there are too many objects. Raises OSError."""
        tid = live_thread(self._pid)
        with contextlib.ExitStack() as stack:
            snapshot = stack.enter_context(contextlib.closing(Snapshot()))
            python = snapshot.open(Listed(self._pid, 0, "", is_fork=False), tid)
            if not (python and python.layout and is_walked(python)):
                return {}
            objects = Objects(stack.enter_context(Memory.opened(tid)), python.layout)
            graph = stack.enter_context(contextlib.closing(Graph(snapshot, self._pid, tid, python.runtime)))
            stack.callback(self._watch, None)
            self._watch(graph)
            outcome = graph.walk(block for blocks in groups.values() for block in blocks)
            if outcome.is_too_large:
                return None
            paths, owners = Paths(graph, objects, outcome.main_globals), graph.owners()
            return {key: _keepers(graph, paths, owners, blocks) for key, blocks in groups.items()}

    def cancel(self) -> None:
        with self._lock:
            self._is_cancelled = True
            if self._graph:
                self._graph.cancel()

    def _watch(self, graph: Graph | None) -> None:
        with self._lock:
            self._graph = graph
            if graph and self._is_cancelled:
                graph.cancel()


def _keepers(graph: Graph, paths: Paths, owners: Mapping[int, int], blocks: Blocks) -> list[Keeper]:
    """An object counts for the shortest path to it, so one that is shared still has a keeper."""
    weights: Counter[int] = Counter()
    parents: dict[int, int] = {}
    for block in blocks.keys() & owners.keys():
        path = graph.path(owners[block])
        parents.update(zip(path, [HolderNode.ROOT, *path], strict=False))
        weights.update(dict.fromkeys(path, blocks[block]))
    found: Counter[tuple[str, str | None]] = Counter()
    for choice in choose(paths, weights, parents):
        kind = None if choice.node in NO_VARIABLE else paths.type_name(graph.node(choice.node).type).name
        found[choice.path.text, kind] += choice.size_bytes
    total = sum(blocks.values())
    return [Keeper(path, kind, size_bytes / total) for (path, kind), size_bytes in (+found).most_common()]
