"""Names code that is in no file, by what its runtime tells profilers and debuggers."""

from weakref import WeakKeyDictionary

from pyprof.bundle.model import Frame, Function, Kind
from pyprof.proc import status_of
from pyprof.recording.tree import TrackedProcess
from pyprof.symbols.jit_objects import JitObjects
from pyprof.symbols.perf_map import PerfMap
from pyprof.symbols.view import ProcessView

_UNNAMED = "[generated code]"


class GeneratedCode:
    def __init__(self) -> None:
        self._namers: WeakKeyDictionary[TrackedProcess, tuple[ProcessView, PerfMap, JitObjects]]
        self._namers = WeakKeyDictionary()

    def frame(self, tracked: TrackedProcess | None, address: int) -> Frame:
        return Frame(Function(Kind.NATIVE, self._name(tracked, address) or _UNNAMED))

    def catch_up(self) -> None:
        for tracked, (_, _, objects) in self._namers.items():
            if tracked.row.end_ns is None:
                objects.catch_up()

    def _name(self, tracked: TrackedProcess | None, address: int) -> str | None:
        if not tracked or not (view := tracked.view):
            return None
        if tracked not in self._namers or self._namers[tracked][0] is not view:  # An exec gives a new view.
            pid = tracked.row.pid
            inner_pid = status_of(pid).get("NSpid", str(pid)).split()[-1]
            self._namers[tracked] = view, PerfMap(view, int(inner_pid)), JitObjects(pid, view)
        _, perf_map, objects = self._namers[tracked]
        return perf_map.name(address) or objects.name(address)
