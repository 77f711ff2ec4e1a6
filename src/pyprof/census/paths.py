"""Spells the path to an object as the program would. Only names are read: a key or an index is `[...]`."""

import contextlib
import functools
import os
from collections.abc import Mapping
from typing import NamedTuple

from pyprof.census.graph import Graph, Node
from pyprof.census.layout import HolderNode
from pyprof.remote.frames import Frames, RemoteFrame
from pyprof.remote.memory import UnreadableError
from pyprof.remote.objects import MOST_ENTRIES, Objects
from pyprof.text import storable

NO_VARIABLE: Mapping[int, str] = {
    HolderNode.NO_VARIABLE: "<C code or an unfinished expression>",
    HolderNode.GARBAGE: "<garbage, not yet collected>",
}

_ITEM = "[...]"
_CONTAINERS = {"list", "tuple", "dict", "frozendict", "set", "frozenset"}
_CONTAINERS |= {f"collections.{name}" for name in ("deque", "OrderedDict", "defaultdict")}
_INTERNALS = {"_mgr"}
"""The user knows a pandas DataFrame, and not what it keeps its columns in."""
_IS_TYPE, _HEAP_TYPE, _MANAGED_DICT = 1 << 31, 1 << 9, 1 << 4
# From the end of an object's header.
_TYPE_MEMBERS, _TYPE_BASE, _TYPE_DICT, _TYPE_DICT_OFFSET = 224, 240, 248, 272
_FUNCTION_FIELDS = {40: "__defaults__", 48: "__kwdefaults__"}
_FUNCTION_CODE, _FUNCTION_CLOSURE = 32, 56
_MEMBER_BYTES, _OBJECT_MEMBERS = 40, (6, 16)
_MOST_MEMBERS, _MOST_NAME_BYTES, _MOST_CELLS = 256, 200, 256
_MOST_PATH_CHARACTERS = 4096
_MODULE_HEAD_ENTRIES = 16
_CACHED_NAMESPACES = 256


class Path(NamedTuple):
    text: str
    is_name: bool = False
    """Whether it ends at what a variable or an attribute has, so that the user knows this very object."""
    items: int = 0
    """How many of its steps were into a container, or along a chain."""
    is_namespace: bool = False
    """Whether it ends at a dict whose keys are names."""
    attributes: frozenset[str] = frozenset()


class TypeName(NamedTuple):
    name: str
    module: str | None = None
    """Of a class that a program made. A C type has its module in its name."""

    def __str__(self) -> str:
        return f"{self.module}.{self.name}" if self.module else self.name


class Paths:
    """The objects are read again for this, so one that has gone meanwhile gives a step with no name."""

    def __init__(self, graph: Graph, objects: Objects, main_globals: int) -> None:
        self._graph, self._objects, self._memory = graph, objects, objects.memory
        self._frames = Frames(objects)
        self._paths: dict[int, Path] = {}
        self._type_names: dict[int, TypeName] = {}
        self._main = self._main_name(main_globals)
        self._keys_by_value = functools.lru_cache(_CACHED_NAMESPACES)(self._keys_by_value_of)

    def of(self, number: int) -> Path:
        if number not in self._paths:
            numbers = self._graph.path(number)
            for depth, each in enumerate(numbers):
                if each not in self._paths:
                    self._paths[each] = self._extended(numbers[:depth], each)
            if number not in self._paths:
                start = self._paths[numbers[-1]] if numbers else Path("")
                self._paths[number] = Path(f"{start.text}...", items=start.items + 1)
        return self._paths[number]

    def nearest_name(self, number: int) -> str:
        """Of the last variable or attribute on the way to a node, before any container."""
        paths = [self.of(each) for each in self._graph.path(number)]
        named = [path for path in paths if path.is_name]
        return next(
            (path for path in reversed(named) if not path.items), (named or paths or [Path("?")])[-1]
        ).text

    def type_name(self, address: int) -> TypeName:
        if address not in self._type_names:
            self._type_names[address] = TypeName("<a type that has gone>")
            with contextlib.suppress(UnreadableError):
                self._type_names[address] = self._read_type_name(address)
        return self._type_names[address]

    def _read_type_name(self, address: int) -> TypeName:
        objects = self._objects
        name = storable(self._memory.c_string(objects.field(address, 8), _MOST_NAME_BYTES))
        with contextlib.suppress(UnreadableError):
            if objects.as_type(address).flags & _HEAP_TYPE and "." not in name:
                module = objects.named_entries(objects.field(address, _TYPE_DICT)).get("__module__")
                return TypeName(name, self._module(objects.name(module)) if module else None)
        return TypeName(name)

    def _module(self, name: str | None) -> str | None:
        """The user knows __main__ by its file."""
        return self._main if name == "__main__" else name and storable(name)

    def _main_name(self, main_globals: int) -> str:
        with contextlib.suppress(UnreadableError, KeyError):
            path = self._objects.named_entries(main_globals)["__file__"]
            folder, file = os.path.split(self._objects.string(path, _MOST_PATH_CHARACTERS))
            if (stem := os.path.splitext(file)[0]) and not stem.startswith("<"):
                return storable(f"{os.path.basename(folder)}.{stem}" if stem == "__main__" else stem)
        return "__main__"

    def _module_of_globals(self, address: int) -> str | None:
        """None for any other dict."""
        with contextlib.suppress(UnreadableError):
            entries = self._objects.named_entries(address, _MODULE_HEAD_ENTRIES)
            if "__name__" in entries and ("__spec__" in entries or "__builtins__" in entries):
                return self._module(self._objects.name(entries["__name__"]))
        return None

    def _extended(self, before: list[int], number: int) -> Path:
        if number in NO_VARIABLE:
            return Path(NO_VARIABLE[number], is_name=True)
        node, path = self._graph.node(number), self._paths[before[-1]] if before else Path("<a module>")
        with contextlib.suppress(UnreadableError):
            if own := self._own_name(node):
                return own._replace(items=path.items + (bool(before) and before[-1] in NO_VARIABLE))
            if not before:
                return path._replace(is_namespace=True)
            if before[-1] in NO_VARIABLE:
                return Path(f"<{self.type_name(node.type)}>", items=1)
            return self._step([self._graph.node(each) for each in before[-3:]], path, node)
        return Path(path.text, items=path.items)

    def _own_name(self, node: Node) -> Path | None:
        """A frame, a class and a module's globals have a name, however they were reached."""
        objects = self._objects
        if node.code:
            function = objects.name(self._memory.word(node.code + objects.layout.code_file + 16)) or "?"
            module = self._module_of_globals(node.globals)
            return Path(f"{module}." * bool(module) + f"{storable(function)}.<locals>")
        kind = objects.as_type(node.type)
        if kind.flags & _IS_TYPE:
            return Path(str(self.type_name(node.address)), is_name=True)
        module = self._module_of_globals(node.address) if kind.name == "dict" else None
        return Path(module, is_namespace=True) if module else None

    def _step(self, before: list[Node], path: Path, node: Node) -> Path:
        parent = before[-1]
        if parent.code:
            return _attribute(path, self._variable(parent, node.address) or "<a value in use>")
        if path.is_namespace:
            name = self._keys_by_value(parent.address).get(node.address)
            is_link = len(before) > 1 and before[-2].type == node.type
            return _attribute(path, name, is_link) if name else _item(path)
        kind = self._objects.as_type(parent.type)
        if kind.name == "cell":
            return path
        if node.address == self._dict_of(parent):
            return path._replace(is_name=False, is_namespace=True)
        if len(before) > 1 and (name := self._free_variable(before[-2], parent, node)):
            return _attribute(path, name)
        if name := self._attribute_name(parent, node.address):
            found = _attribute(path, name, parent.type == node.type)
            return found._replace(is_name=False) if name == "__closure__" else found
        return _item(path) if kind.built_in in _CONTAINERS else Path(path.text, items=path.items + 1)

    def _variable(self, frame: Node, address: int) -> str | None:
        remote = RemoteFrame(frame.address, 0)
        with contextlib.suppress(UnreadableError):
            if self._frames.code_address(remote) == frame.code:
                is_cell = self._objects.type_name(address) == "cell"
                wanted = self._objects.field(address) if is_cell else address
                return next(
                    (name for name, value in self._frames.variables(remote).items() if value == wanted), None
                )
        return None

    def _free_variable(self, function: Node, closure: Node, cell: Node) -> str | None:
        """They come last among the variables of the function's code."""
        objects = self._objects
        if not function.type or objects.as_type(function.type).name != "function":
            return None
        if objects.field(function.address, _FUNCTION_CLOSURE) != closure.address:
            return None
        code = objects.field(function.address, _FUNCTION_CODE)
        names = objects.items(self._memory.word(code + objects.layout.code_file - 16), MOST_ENTRIES)
        cells = objects.items(closure.address, _MOST_CELLS)
        pairs = zip(reversed(cells), reversed(names), strict=False)
        return next((objects.name(name) for each, name in pairs if each == cell.address), None)

    def _keys_by_value_of(self, address: int) -> dict[int, str]:
        return {value: name for name, value in reversed(self._objects.named_entries(address).items())}

    def _dict_of(self, node: Node) -> int:
        objects = self._objects
        if objects.as_type(node.type).flags & _MANAGED_DICT:
            return self._memory.word(node.address - (8 if objects.header > 16 else 24))
        offset = self._memory.signed(node.type + objects.header + _TYPE_DICT_OFFSET)
        return self._memory.word(node.address + offset) if offset > 0 else 0

    def _attribute_name(self, node: Node, address: int) -> str | None:
        objects = self._objects
        kind = objects.as_type(node.type)
        if kind.flags & _MANAGED_DICT:
            for name, value in objects.attributes(node.address).items():
                if value == address:
                    return name
        if kind.name == "function":
            for offset, name in _FUNCTION_FIELDS.items():
                if objects.field(node.address, offset) == address:
                    return name
        base = node.type
        for _ in kind.bases:
            if member := self._member_name(base, node.address, address):
                return member
            base = objects.field(base, _TYPE_BASE)
        return None

    def _member_name(self, kind: int, owner: int, address: int) -> str | None:
        """Of __slots__, or of a C type's fields. Each is a PyMemberDef: a name, a type and an offset."""
        members = self._objects.field(kind, _TYPE_MEMBERS)
        for at in range(members, members + _MOST_MEMBERS * _MEMBER_BYTES * bool(members), _MEMBER_BYTES):
            name, code, offset = self._memory.words(at, 3)
            if not name:
                break
            if code & 0xFFFFFFFF in _OBJECT_MEMBERS and self._memory.word(owner + offset) == address:
                return storable(self._memory.c_string(name, _MOST_NAME_BYTES))
        return None


def _attribute(path: Path, name: str, is_link: bool = False) -> Path:
    """A link of a chain, such as `next`, is as good as an item: the user knows the chain by its start."""
    is_link = is_link or name in path.attributes or name in _INTERNALS
    text = f"{path.text}.{storable(name)}"
    return Path(text, not is_link, path.items + is_link, attributes=path.attributes | {name})


def _item(path: Path) -> Path:
    return Path(path.text + _ITEM, items=path.items + 1, attributes=path.attributes)
