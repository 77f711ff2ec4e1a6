"""Names code that is in no file, by what its runtime tells profilers and debuggers."""

import functools
import os
from collections.abc import Callable
from typing import NamedTuple
from weakref import WeakKeyDictionary

from pyprof.bundle.model import Frame, Function, Kind
from pyprof.proc import status_of
from pyprof.recording.tree import TrackedProcess
from pyprof.symbols.jit_objects import JitObjects
from pyprof.symbols.numba import NumbaFunctions
from pyprof.symbols.perf_map import PerfMap
from pyprof.symbols.sources import Sources
from pyprof.symbols.view import ProcessView

ModuleFile = Callable[[int, str], str | None]
"""From a pid and the name of a module that it has imported to the module's file."""

_UNNAMED = Frame(Function(Kind.NATIVE, "[generated code]"))


class _Namers(NamedTuple):
    view: ProcessView
    perf_map: PerfMap
    objects: JitObjects
    numba: NumbaFunctions


class GeneratedCode:
    def __init__(self, sources: Sources, module_file: ModuleFile) -> None:
        self._sources, self._module_file = sources, module_file
        self._namers: WeakKeyDictionary[TrackedProcess, _Namers] = WeakKeyDictionary()

    def frame(self, tracked: TrackedProcess | None, address: int) -> Frame:
        if not tracked or not tracked.view:
            return _UNNAMED
        view, perf_map, objects, numba = self._namers_of(tracked, tracked.view)
        if name := perf_map.name(address):
            return Frame(Function(Kind.NATIVE, name))
        if not (found := objects.function_at(address)):
            return _UNNAMED
        function = numba.function(found.symbol) or Function(Kind.NATIVE, found.name)
        if not function.file:
            return Frame(function)
        # A line of another file is that of a function which was inlined into this one.
        position = found.lines.at(address) if found.lines else None
        line = (
            position[1]
            if position and os.path.normpath(position[0]) == os.path.normpath(function.file)
            else None
        )
        if function.first_line:
            self._sources.want(function.file, line or function.first_line, view)
        return Frame(function, line)

    def catch_up(self) -> None:
        for tracked, namers in self._namers.items():
            if tracked.row.end_ns is None:
                namers.objects.catch_up()

    def _namers_of(self, tracked: TrackedProcess, view: ProcessView) -> _Namers:
        if tracked not in self._namers or self._namers[tracked].view is not view:  # An exec gives a new view.
            pid = tracked.row.pid
            inner_pid = status_of(pid).get("NSpid", str(pid)).split()[-1]
            numba = NumbaFunctions(view, functools.partial(self._module_file, pid))
            self._namers[tracked] = _Namers(view, PerfMap(view, int(inner_pid)), JitObjects(pid, view), numba)
        return self._namers[tracked]
