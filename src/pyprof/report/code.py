"""The functions, frames and source lines that a page refers to, by number."""

from collections import defaultdict
from collections.abc import Mapping

from pyprof.analysis.code_names import kind_of_code
from pyprof.bundle.model import Frame, Function, is_unknown_time
from pyprof.report.packing import Json, column
from pyprof.report.sliced_table import Numbering

KINDS = ("python", "library", "builtin", "native", "kernel", "marker")


class CodeTables:
    def __init__(self) -> None:
        self._functions: dict[Function, int] = {}
        self._frames: dict[Frame, int] = {}
        self._paths = Numbering({"": 0})

    def function(self, function: Function) -> int:
        return self._functions.setdefault(function, len(self._functions))

    def frame(self, frame: Frame) -> int:
        return self._frames.setdefault(frame, len(self._frames))

    def path(self, path: str | None) -> int:
        return self._paths[path or ""]

    def packed(self, sources: Mapping[tuple[str, int], str], most_lines: int, notes: list[str]) -> Json:
        frames = {
            "fn": column(self.function(frame.function) for frame in self._frames),
            "line": column(frame.line or 0 for frame in self._frames),
        }
        functions = {
            "name": [function.name or "[unnamed]" for function in self._functions],
            "kind": column(KINDS.index(kind_of_code(function)) for function in self._functions),
            "file": column(self.path(function.file) for function in self._functions),
            "line": column(function.first_line or 0 for function in self._functions),
            "stackless": [number for each, number in self._functions.items() if is_unknown_time(each)],
            "image": column(self.path(each.image.path if each.image else None) for each in self._functions),
        }
        texts = self._texts(sources, most_lines, notes)
        return {"frames": frames, "functions": functions, "paths": list(self._paths), "sources": texts}

    def _texts(self, sources: Mapping[tuple[str, int], str], most: int, notes: list[str]) -> list[Json]:
        lines = [place for place in sources if place[0] in self._paths]
        if len(lines) > most:
            named = {(function.file, line) for function, line in self._frames}
            notes.append(f"The text of {len(lines) - most:,} source lines is left out.")
            lines = sorted(lines, key=lambda place: place not in named)[:most]
        files = defaultdict(list)
        for file, line in sorted(lines):
            files[file].append(line)
        return [
            {
                "file": self.path(file),
                "lines": column(numbers),
                "texts": [sources[file, line].expandtabs(4) for line in numbers],
            }
            for file, numbers in files.items()
        ]
