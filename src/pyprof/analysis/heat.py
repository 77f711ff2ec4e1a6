"""Own CPU time, summed over traces, at the finest grain that they hold."""

import bisect
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from pyprof.analysis.builds import Builds, ImageChoice, Module, Routine
from pyprof.analysis.call_tree import COLLECTING
from pyprof.analysis.profile import call_tree_of, weights_of
from pyprof.analysis.selection import Selection
from pyprof.bundle.contents import NO_STACK, Bytecode, MachineCode
from pyprof.bundle.model import Frame, Function, Kind
from pyprof.bundle.reader import Bundle
from pyprof.bundle.stacks import Stacks


class Site(NamedTuple):
    routine: Routine
    """The function whose code it is. A call that was inlined has no code of its own."""
    file: str
    line: int
    """The innermost line, which may be an inlined call's. 0 if it is not known."""
    address: int | None
    """In the ELF file, or in `bytecode`."""
    bytecode: Bytecode | None = None
    first_line: int = 0
    """Of the code object that has this bytecode."""


class Heat:
    def __init__(self, image: ImageChoice | None) -> None:
        self._image = image
        self._builds = Builds()
        self._sites: Counter[Site] = Counter()
        self._code: defaultdict[Module, dict[int, MachineCode]] = defaultdict(dict)
        self.machines: dict[Module, str] = {}
        self.time_ns: Counter[Site] = Counter()
        """Ready after `finish`. A native routine's file is its compiland here, where that is known."""
        self._starts: dict[Module, list[int]] = {}

    def add(self, bundle: Bundle, selection: Selection) -> None:
        module_of = self._builds.modules_of(bundle)
        stacks = bundle.stacks
        samples: Counter[int] = Counter()
        for weights in weights_of(bundle, selection):
            samples.update(weights)
        functions = {frames[0].function for frames in stacks.locations.values()}
        wants_elf = self._wants_elf(functions, module_of)
        calls = call_tree_of(bundle, selection.interpreter_frames or wants_elf)
        by_place: Counter[tuple[Frame, Frame, int | None, Bytecode | None]] = Counter()
        for sampled, count in samples.items():
            stack = _machine_stack(stacks, sampled) if wants_elf else sampled
            outermost = innermost = calls.frame(calls.folded[stack][0])
            address = bytecode = None
            if stack != NO_STACK and innermost.function.kind is Kind.NATIVE:
                location = stacks.nodes[stack][1]
                if stacks.locations[location][-1] == innermost:
                    outermost, address = stacks.locations[location][0], bundle.addresses.get(location)
            elif self._image and innermost.function.kind is Kind.PYTHON:
                location = _python_location(stacks, stack)
                address, bytecode = bundle.addresses.get(location), bundle.bytecode.get(location)
            by_place[outermost, innermost, address, bytecode] += count
        for ((function, _), (inlined, line), address, bytecode), count in by_place.items():
            routine = Routine(function.name, function.kind, module_of(function), function.file or "")
            first_line = (function.first_line or 0) if bytecode else 0
            site = Site(routine, inlined.file or "", line or 0, address, bytecode, first_line)
            self._sites[site] += count * bundle.recording.interval_ns
        for code in bundle.machine_code:
            module = module_of(Function(Kind.NATIVE, "", image=code.image))
            self.machines[module] = bundle.recording.machine
            if code.compiland or code.address not in self._code[module]:
                self._code[module][code.address] = code

    def finish(self) -> list[str]:
        """Returns notes for the user."""
        by_module: Counter[Module] = Counter()
        for site, time_ns in self._sites.items():
            by_module[site.routine.module] += time_ns
        modules, notes = set(by_module), list[str]()
        if self._image:
            hottest = dict.fromkeys(module.path for module, _ in by_module.most_common() if module.path)
            modules, notes = self._image.choose(modules, hottest)
        self._starts = {module: sorted(self._code[module]) for module in modules}
        kept = {site: self.code_of(site) for site in self._sites if site.routine.module in modules}
        for site, file in _compilands(kept).items():
            self.time_ns[site._replace(routine=site.routine._replace(file=file))] += self._sites[site]
        return notes + self._builds.notes(modules)

    def code_of(self, site: Site) -> MachineCode | None:
        starts = self._starts[site.routine.module]
        if site.address is None or not (index := bisect.bisect_right(starts, site.address)):
            return None
        code = self._code[site.routine.module][starts[index - 1]]
        return code if site.address - code.address < len(code.code) else None

    def _wants_elf(self, functions: Iterable[Function], module_of: Callable[[Function], Module]) -> bool:
        """If so, no frame is folded away: all of that file's heat is wanted, even the interpreter's."""
        if not self._image:
            return False
        is_elf = {module_of(function): function.image is not None for function in functions}
        closest = max(is_elf, key=self._image.closeness, default=None)
        return closest is not None and is_elf[closest] and self._image.closeness(closest) > 0


def _machine_stack(stacks: Stacks, sampled: int) -> int:
    """The stack up to the instruction that was running: the interpreter's Python frames come after it."""
    stack = sampled
    while stack != NO_STACK:
        parent, location = stacks.nodes[stack]
        function = stacks.locations[location][0].function
        if function.kind is not Kind.PYTHON and function != COLLECTING:
            return stack if function.kind is Kind.NATIVE else sampled
        stack = parent
    return sampled


def _python_location(stacks: Stacks, stack: int) -> int:
    """The innermost, of a stack that has one. The interpreter's own frames may come after it."""
    while True:
        stack, location = stacks.nodes[stack]
        if any(frame.function.kind is Kind.PYTHON for frame in stacks.locations[location]):
            return location


def _compilands(sites: Mapping[Site, MachineCode | None]) -> dict[Site, str]:
    """All sites of one native function get one compiland or, where that is not known, one source file."""
    of_code: dict[MachineCode, str] = {}
    for site, code in sites.items():
        if code:
            of_code[code] = code.compiland or of_code.get(code) or site.routine.file
    # A built-in's heat includes the plumbing beneath it, and that part has no address.
    of_routine = {site.routine: of_code[code] for site, code in sites.items() if code}
    return {
        site: of_code[code] if code else of_routine.get(site.routine, site.routine.file)
        for site, code in sites.items()
    }
