"""A bundle's stacks, frames and functions, as columns: a program that keeps making code has millions."""

import marshal
from array import array
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

from pyprof.bundle.columns import ABSENT, Computed, RowNumbers, integers
from pyprof.bundle.contents import NO_STACK
from pyprof.bundle.model import Frame, Function, Image, Kind

_Value = TypeVar("_Value")
_OUT_OF_ORDER = "stack {} does not come after its parent, {}"
_WITHOUT_REFERENCES = 2
"""The last version of marshal's format in which equal values always give equal bytes."""


class ById(Mapping[int, _Value]):
    """Rows by their ids, each made when it is asked for."""

    def __init__(
        self, ids: Sequence[int], numbers: RowNumbers, make: Callable[[int], _Value], first: int = 0
    ) -> None:
        """Rows before the `first` are hidden."""
        self._ids, self._numbers, self._make, self._first = ids, numbers, make, first

    def __len__(self) -> int:
        return len(self._ids) - self._first

    def __iter__(self) -> Iterator[int]:
        return map(self._ids.__getitem__, range(self._first, len(self._ids)))

    def __contains__(self, key: object) -> bool:
        return self._numbers.get(key) >= self._first

    def __getitem__(self, key: int) -> _Value:
        if (number := self._numbers.get(key)) < self._first:
            raise KeyError(key)
        return self._make(number)


class FrameTable:
    """Numbers the distinct functions and frames. `close` makes them readable."""

    functions: Computed[Function]
    frames: Computed[Frame]

    def __init__(self) -> None:
        self.kinds: list[Kind] = []
        """By function."""
        self.function_of = integers()
        """By frame."""
        self._lines = array("q")
        self._packed, self._starts = bytearray(), array("q", [0])
        self._images: list[Image | None] = []
        self._numbers: dict[int, int] = {}
        self._frame_numbers: dict[int, int] = {}

    def add_function(self, function: Function) -> int:
        kind, name, file, first_line, image = function
        packed = marshal.dumps((name, file, first_line), _WITHOUT_REFERENCES)
        key = hash(packed)
        while (number := self._numbers.setdefault(key, len(self.kinds))) < len(self.kinds):
            stored = bytes(self._packed[self._starts[number] : self._starts[number + 1]])
            if (kind, image, packed) == (self.kinds[number], self._images[number], stored):
                return number
            key = hash((key, kind, image))
        self.kinds.append(kind)
        self._images.append(image)
        self._packed += packed
        self._starts.append(len(self._packed))
        return number

    def end_functions(self) -> None:
        """Frees what finds a function again, before frames need as much."""
        self._numbers = {}

    def add_frame(self, function: int, line: int | None) -> int:
        """Compilers give line 0 to code that belongs to no line."""
        line = max(line or 0, 0)
        number = self._frame_numbers.setdefault(line << 32 | function, len(self._lines))
        if number == len(self._lines):
            self.function_of.append(function)
            self._lines.append(line)
        return number

    def close(self) -> None:
        """The readers do not refer to the table, which is then freed with no help from the collector."""
        self._numbers, self._frame_numbers = {}, {}
        kinds, images, packed, starts = self.kinds, self._images, self._packed, self._starts
        function_of, lines = self.function_of, self._lines

        def function(number: int) -> Function:
            name, file, first_line = marshal.loads(packed[starts[number] : starts[number + 1]])
            return Function(kinds[number], name, file, first_line, images[number])

        self.functions = functions = Computed(len(kinds), function)
        self.frames = Computed(
            len(lines), lambda at: Frame(functions.item(function_of[at]), lines[at] or None)
        )

    def beside_python(self) -> Iterator[tuple[int, Function]]:
        """The functions of every other kind, with their numbers."""
        return ((n, self.functions.item(n)) for n, kind in enumerate(self.kinds) if kind is not Kind.PYTHON)


class Locations:
    """Each is a run of frames, outermost first. The frames of one are added one after the other."""

    def __init__(self, numbers: RowNumbers) -> None:
        self.numbers, self.ids = numbers, array("q")
        self.frames = integers()
        self.starts = integers(1)
        """By location, and one more: where its frames start."""

    def add(self, location: int, frame: int) -> None:
        self.frames.append(frame)
        if self.ids and self.ids[-1] == location:
            self.starts[-1] += 1
        else:
            self.numbers.of[location] = len(self.ids)
            self.ids.append(location)
            self.starts.append(len(self.frames))

    def frames_of(self, number: int) -> Sequence[int]:
        return self.frames[self.starts[number] : self.starts[number + 1]]


class Stacks:
    """The prefix tree of all stacks. Every id in it resolves, and it has no cycle.

    Its columns go by a stack's number, in which parents come before their children. NO_STACK has number 0.
    """

    def __init__(self, table: FrameTable, places: Locations, numbers: RowNumbers) -> None:
        self.table, self.places, self.numbers = table, places, numbers
        self.ids, self.parents, self.place_of = array("q", [NO_STACK]), integers(1), integers(1, ABSENT)
        numbers.of[NO_STACK] = 0

    @property
    def nodes(self) -> Mapping[int, tuple[int, int]]:
        """By id, a stack's parent and location."""
        return ById(self.ids, self.numbers, self._node, first=1)

    @property
    def locations(self) -> Mapping[int, tuple[Frame, ...]]:
        """By id, a location's frames, outermost first."""
        return ById(self.places.ids, self.places.numbers, self._frames)

    @classmethod
    def of(cls, frames: Mapping[int, Iterable[Frame]]) -> "Stacks":
        """From whole stacks, by ids above 0. Each is one location, of all its frames."""
        table, extent = FrameTable(), (len(frames), 0, max(frames, default=0))
        stacks = cls(table, places := Locations(RowNumbers(*extent)), RowNumbers(*extent))
        for stack, some in frames.items():
            places.frames.extend(table.add_frame(table.add_function(each), line) for each, line in some)
            places.numbers.of[stack] = len(places.ids)
            places.ids.append(stack)
            places.starts.append(len(places.frames))
        table.close()
        stacks.extend(ids := sorted(frames), [NO_STACK] * len(ids), ids)
        return stacks

    def extend(self, ids: Sequence[int], parents: Sequence[int], locations: Sequence[int]) -> None:
        """Takes the next stacks, by rising id. Raises LookupError for one that does not resolve."""
        number_of, last = self.numbers.of, self.ids[-1]
        for number, (stack, parent) in enumerate(zip(ids, parents, strict=True), len(self.ids)):
            if stack <= last or stack <= parent:
                raise LookupError(_OUT_OF_ORDER.format(stack, parent))
            number_of[last := stack] = number
        if ABSENT in (above := self.numbers.get_each(parents)):
            raise LookupError(_OUT_OF_ORDER.format(ids[at := above.index(ABSENT)], parents[at]))
        if ABSENT in (places := self.places.numbers.get_each(locations)):
            raise LookupError(f"location {locations[places.index(ABSENT)]} is missing")
        self.ids.extend(ids)
        self.parents.fromlist(above)
        self.place_of.fromlist(places)

    def _node(self, number: int) -> tuple[int, int]:
        return self.ids[self.parents[number]], self.places.ids[self.place_of[number]]

    def _frames(self, number: int) -> tuple[Frame, ...]:
        return tuple(map(self.table.frames.item, self.places.frames_of(number)))
