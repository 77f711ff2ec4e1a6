"""Finds the same function in two recordings, although its lines have moved and its path has changed."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from pyprof.bundle.model import Function, Kind

_COMPILER_SUFFIX = re.compile(
    r"(?:\.(?:isra|constprop|part|lto_priv|llvm|cold)(?:\.\d+)?)+$|::h[0-9a-f]{16}$"
)
_NAMESAKE_NUMBER = re.compile(r" #\d+\+?(?=>?$)")
_OFFSET = re.compile(r"\+0x[0-9a-f]+$")
_VERSION = re.compile(r"\.cpython-[\w-]+(?=\.so)|(?<=\.so)[.\d]+$|(?<=python)\d[\d.]*t?(?=\.so|$)")
_DEEPEST_SUFFIX = 32

_Name = tuple[Kind, str]
_Homes = dict[str, list[Function]]
"""The functions of one name, by the file that they are in."""


@dataclass(frozen=True)
class Matched:
    functions: list[Function]
    """One for each set of functions that count as the same: as it is afterwards, if it still exists."""
    before: Mapping[Function, int]
    after: Mapping[Function, int]
    """These two give positions in `functions`."""


def match(
    before: Iterable[Function], after: Iterable[Function], is_library: Callable[[Function], bool]
) -> Matched:
    """Functions of one name in one file, such as its lambdas, count as one."""
    sides = list(before), list(after)
    builds = [{each.image.build_id for each in side if each.image} for side in sides]
    unchanged = (builds[0] & builds[1]) - {None}
    in_both = set(map(_home, sides[0])) & set(map(_home, sides[1]))
    named: dict[_Name, tuple[_Homes, _Homes]] = defaultdict(lambda: ({}, {}))
    for position, side in enumerate(sides):
        for function in side:
            named[_name(function, unchanged)][position].setdefault(_home(function), []).append(function)

    functions: list[Function] = []
    numbers: tuple[dict[Function, int], dict[Function, int]] = {}, {}
    for (_, name), (old, new) in named.items():
        for old_home, new_home in _paired(old, new, in_both, is_library):
            earlier = [] if old_home is None else old[old_home]
            later = [] if new_home is None else new[new_home]
            numbers[0].update(dict.fromkeys(earlier, len(functions)))
            numbers[1].update(dict.fromkeys(later, len(functions)))
            functions.append(min(later or earlier, key=lambda each: each.first_line or 0)._replace(name=name))
    return Matched(functions, *numbers)


def _name(function: Function, unchanged_builds: set[str | None]) -> _Name:
    """Code without a symbol goes by its address, which means nothing in another build."""
    if function.kind is not Kind.NATIVE:
        return function.kind, _NAMESAKE_NUMBER.sub("", function.name)
    if function.image and function.image.build_id not in unchanged_builds and _OFFSET.search(function.name):
        return function.kind, f"[unnamed code in {_parts(function.image.path)[-1]}]"
    return function.kind, _COMPILER_SUFFIX.sub("", function.name)


def _home(function: Function) -> str:
    """A native function goes by its ELF file, since one build may lack the lines that the other has."""
    return function.image.path if function.image else function.file or ""


def _parts(path: str) -> list[str]:
    """Without versions. A package's file is known by its directory, not by a name that all of them have."""
    folder, name = os.path.split(path)
    if name == "__init__.py":
        return f"{folder}.package".split("/")
    return [*folder.split("/"), _VERSION.sub("", name)]


def _paired(
    old: _Homes, new: _Homes, in_both: set[str], is_library: Callable[[Function], bool]
) -> list[tuple[str | None, str | None]]:
    """A path that both recordings have is one file. Of the others, those that end most alike are."""
    pairs: list[tuple[str | None, str | None]] = [
        (home if home in old else None, home if home in new else None)
        for home in old | new
        if home in in_both
    ]
    left = [{home: _parts(home) for home in side if home not in in_both} for side in (old, new)]
    deepest = min(_DEEPEST_SUFFIX, *(max(map(len, side.values()), default=0) for side in left))
    for depth in range(deepest, 0, -1):
        alike: dict[tuple[str, ...], tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
        for position, side in enumerate(left):
            for home, parts in side.items():
                alike[tuple(parts[-depth:])][position].append(home)
        for earlier, later in alike.values():
            if len(earlier) == len(later) == 1:
                pairs.append((earlier[0], later[0]))
                del left[0][earlier[0]], left[1][later[0]]
    # A program's own file may have been renamed, as old.py and new.py are.
    earlier = [home for home in left[0] if not is_library(old[home][0])]
    later = [home for home in left[1] if not is_library(new[home][0])]
    if len(earlier) == len(later) == 1:
        pairs.append((earlier[0], later[0]))
        del left[0][earlier[0]], left[1][later[0]]
    return [*pairs, *((home, None) for home in left[0]), *((None, home) for home in left[1])]
