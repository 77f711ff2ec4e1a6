"""Which of the traces' modules --image means."""

import os
from collections.abc import Collection
from dataclasses import dataclass

from pyprof.analysis.builds import Module
from pyprof.errors import PyprofError
from pyprof.text import printable

_SHORTEST_BUILD_ID = 6
_MOST_LISTED = 10
_SAME_BUILD = 4


@dataclass(frozen=True)
class ImageChoice:
    text: str
    """A path, the end of one, or the start of a build id."""
    build_id: str | None = None
    """Of the ELF file at that path on this machine."""

    def closeness(self, module: Module) -> int:
        """0 for a module that is not meant at all."""
        is_id = len(self.text) >= _SHORTEST_BUILD_ID and module.build.startswith(f"build {self.text.lower()}")
        if is_id or module.build == f"build {self.build_id}":
            return _SAME_BUILD
        if module.path in (self.text, os.path.abspath(self.text), os.path.realpath(self.text)):
            return 3
        if f"/{module.path}".endswith(f"/{os.path.normpath(self.text)}"):
            return 2
        return int(os.path.basename(module.path).startswith(f"{self.text}."))  # libz.so.1, for libz.so.1.3

    def choose(
        self, modules: Collection[Module], hottest: Collection[str], data: str = "samples"
    ) -> tuple[set[Module], list[str]]:
        """The modules, which are builds of one file, and notes. `hottest` are paths to suggest."""
        closeness = {module: self.closeness(module) for module in modules}
        if not (best := max(closeness.values(), default=0)):
            remedy = f"These do:{_listed(hottest)}" if hottest else "Nothing does."
            raise PyprofError(f"{printable(self.text)} has no {data} in these traces. {remedy}")
        chosen = {module for module in modules if closeness[module] == best}
        if len(paths := sorted({module.path for module in chosen})) > 1:
            raise PyprofError(f"{printable(self.text)} could mean several files. Give one:{_listed(paths)}")
        notes = []
        if best == _SAME_BUILD and any(
            each.path == paths[0] or closeness[each] for each in set(modules) - chosen
        ):
            notes.append(f"Other builds of {paths[0]} are left out.")
        if best < _SAME_BUILD and self.build_id:
            notes.append(f"{self.text} is now another build than the one that was recorded, which is shown.")
        return chosen, notes


def _listed(paths: Collection[str]) -> str:
    rest = [f"and {len(paths) - _MOST_LISTED} more"] * (len(paths) > _MOST_LISTED)
    return "".join(f"\n  {printable(path)}" for path in [*list(paths)[:_MOST_LISTED], *rest])
