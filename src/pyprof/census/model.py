"""What a census found. Every list is largest first."""

from typing import NamedTuple

from pyprof.census.graph import Outcome
from pyprof.census.paths import TypeName
from pyprof.remote.processes import Listed
from pyprof.remote.resident import Resident


class TypeTotal(NamedTuple):
    type: TypeName
    objects: int
    size_bytes: int
    tracked: int = 0
    """How many of them gc.get_objects() would list."""


class Holder(NamedTuple):
    """Several objects that have one path and one type are one holder."""

    path: str
    type: TypeName | None
    size_bytes: int
    objects: int
    untouched_bytes: int
    """The part of its buffers that is not in the RSS, since nothing was ever written there."""
    contents: list[TypeTotal]
    inside: list[tuple[str, int]]
    """Paths within it, with their bytes."""


class Shared(NamedTuple):
    """Objects that several variables lead to, so that none of them is a holder."""

    paths: list[str]
    """One or two of those."""
    size_bytes: int
    contents: list[TypeTotal]


class Heap(NamedTuple):
    outcome: Outcome
    types: list[TypeTotal]
    holders: list[Holder]
    shared: list[Shared]
    untouched_bytes: int


class Process(NamedTuple):
    listed: Listed
    version: str | None = None
    """Of its Python."""
    rss_bytes: int = 0
    rss_change_bytes: int = 0
    """While it was read."""
    resident: Resident | None = None
    heap: Heap | None = None
    problem: str | None = None
    """Why it has no heap: words that follow its name."""
