"""Tells which code in several traces is the same, and names what is not so that it stays apart."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from pyprof.bundle.model import Function, Kind
from pyprof.bundle.reader import Bundle


class Module(NamedTuple):
    """One build of an ELF file, or one version of a Python file. Empty for code that is in neither."""

    path: str = ""
    build: str = ""


class Routine(NamedTuple):
    """A function, as it is known across traces."""

    name: str
    kind: Kind
    module: Module
    file: str
    """Its source file or compiland. Empty if it is not known."""


class Builds:
    def __init__(self) -> None:
        self._by_id: dict[str, Module] = {}
        self._versions: defaultdict[str, list[dict[int, str]]] = defaultdict(list)
        self._unidentified: defaultdict[str, set[str]] = defaultdict(set)

    def modules_of(self, bundle: Bundle) -> Callable[[Function], Module]:
        """An ELF file is known by its build id, wherever it was. A Python file is known by its path, unless
        the source lines that two traces hold of it differ."""
        lines_of: defaultdict[str, dict[int, str]] = defaultdict(dict)
        for (file, line), text in bundle.sources.items():
            lines_of[file][line] = text
        python: dict[str, Module] = {}
        trace = os.path.realpath(bundle.path)

        def module_of(function: Function) -> Module:
            if (image := function.image) and image.build_id:
                return self._by_id.setdefault(image.build_id, Module(image.path, f"build {image.build_id}"))
            if image:
                self._unidentified[image.path].add(trace)
                # What the kernel maps by itself, such as [vdso], is no one's build.
                return Module(image.path, "" if image.path.startswith("[") else f"in {bundle.path}")
            if function.kind is not Kind.PYTHON or (file := function.file) is None:
                return Module()
            if file not in python:
                python[file] = Module(file, f"version {self._version(file, lines_of[file])}")
            return python[file]

        return module_of

    def notes(self, modules: Iterable[Module]) -> list[str]:
        builds = defaultdict(set)
        for path, build in modules:
            builds[path].add(build)
        return [
            f"{path} has no build id, so its traces are kept apart. To sum them, link it with -Wl,--build-id."
            if path in self._unidentified
            else f"The traces hold {len(distinct)} builds of {path}, which are kept apart."
            for path, distinct in sorted(builds.items())
            if len(distinct) > 1
        ]

    def _version(self, file: str, lines: Mapping[int, str]) -> int:
        versions = self._versions[file]
        for number, known in enumerate(versions, 1):
            if all(known.get(line, text) == text for line, text in lines.items()):
                known.update(lines)
                return number
        versions.append(dict(lines))
        return len(versions)


_QUALIFIERS: tuple[Callable[[Routine], str], ...] = (
    lambda routine: os.path.basename(routine.file or routine.module.path) or routine.kind.value,
    lambda routine: routine.file or routine.module.path or routine.kind.value,
    lambda routine: routine.module.build,
)


def distinct_names(routines: Iterable[Routine]) -> dict[Routine, str]:
    """A name that several routines share gets, in brackets, the shortest thing that tells them apart."""
    namesakes = defaultdict(set)
    for routine in routines:
        namesakes[routine.name].add(routine)
    names = {}
    for name, group in namesakes.items():
        if len(group) == 1:
            names[group.pop()] = name
            continue
        telling = (each for each in _QUALIFIERS if len(set(filter(None, map(each, group)))) == len(group))
        qualifier = next(telling, _in_full)
        names.update({routine: f"{name} [{qualifier(routine)}]" for routine in group})
    return names


def _in_full(routine: Routine) -> str:
    return ", ".join(dict.fromkeys(filter(None, (routine.file, *routine.module)))) or routine.kind.value
