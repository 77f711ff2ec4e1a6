"""Embeds the text of the source lines that stacks refer to, and of those around them, if it is what ran."""

import io
import os
import re
import stat
import tokenize
from collections import defaultdict
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

from pyprof.bundle.model import LINES_AFTER, LINES_BEFORE, Notice
from pyprof.symbols.opening import Stamp
from pyprof.symbols.view import ProcessView

if TYPE_CHECKING:  # `pyprof dump` needs no SQLite.
    from pyprof.bundle.writer import Writer

MAX_FILE_BYTES = 16 << 20
MAX_LINE_CHARACTERS = 400

_MAX_WANTED = 20_000
_REMEMBERED = 20_000
_MAX_WITHHELD = 40_000
_INSTALLED = re.compile(r"^/usr/(?:include|lib)|/(?:site|dist)-packages/|/lib(?:64)?/python\d")
"""A library's lines come without their neighbours, which would be most of a small bundle."""
_SYSTEM_HEADERS = "/usr/include/"
"""Every update of the C library makes these newer than most programs, which is not worth a warning."""


class _Reader(NamedTuple):
    view: ProcessView
    built_ns: int | None
    path: str


class _Version(NamedTuple):
    """One of the files that go by a name, and the lines wanted from it."""

    file: BinaryIO
    is_python: bool
    lines: set[int]


class _Embedded(NamedTuple):
    stamp: Stamp | None
    """None for text that was at hand."""
    text_hash: int


class Sources:
    """Only the writer's thread may use it."""

    def __init__(self, writer: "Writer") -> None:
        self._writer = writer
        self._wanted: defaultdict[str, defaultdict[_Reader, set[int]]] = defaultdict(lambda: defaultdict(set))
        self._wanted_count = 0
        self._embedded: dict[tuple[str, int], _Embedded] = {}
        self._withheld: dict[int, None] = {}
        """The hashes of a file and line each, oldest first."""

    def want(
        self, file: str, line: int, view: ProcessView | None, built_ns: int | None = None, path: str = ""
    ) -> None:
        """The line is Python's, unless `built_ns` tells when it was compiled into an image.

        `path` is where the file is, if its name does not say.
        """
        if view is None or line < 1 or (file.startswith("<") and file.endswith(">")):
            return
        self._wanted[file][_Reader(view, built_ns, path or file)].update(_around(file, line))
        self._wanted_count += 1
        if self._wanted_count >= _MAX_WANTED:
            self.drain()

    def quote(self, file: str, line: int, lines: list[bytes]) -> None:
        """Embeds a line of a text that is at hand."""
        for number in _around(file, line):
            if line > 0 and number <= len(lines):
                self._put(
                    file, number, lines[number - 1].decode(errors="replace")[:MAX_LINE_CHARACTERS], None
                )

    def withhold(self, file: str, line: int) -> None:
        """Code of unknown source ran at this line, so the text of other code by that name would mislead."""
        if line < 1 or hash((file, line)) in self._withheld:
            return
        if len(self._withheld) >= _MAX_WITHHELD:
            self._withheld = dict.fromkeys(list(self._withheld)[_MAX_WITHHELD // 2 :])
        self._withheld[hash((file, line))] = None
        self._writer.delete_source(file, line)

    def drain(self) -> None:
        if len(self._embedded) > _REMEMBERED:
            self._embedded.clear()
        self._wanted_count = 0
        while self._wanted:
            file, readers = self._wanted.popitem()
            versions: dict[Stamp, _Version] = {}
            for reader, lines in readers.items():
                self._gather(file, reader, lines, versions)
            for stamp, version in versions.items():
                with version.file:
                    self._embed(file, stamp, version)

    def forget(self) -> None:
        """Lines have been deleted from the bundle, so any that is wanted again is embedded again."""
        self._embedded.clear()

    def _gather(self, file: str, reader: _Reader, lines: set[int], versions: dict[Stamp, _Version]) -> None:
        """Each process opens the file for itself. Those that reach the same one share a read."""
        if not (opened := reader.view.open(reader.path)):
            return
        stamp = Stamp.of(opened)
        status = os.fstat(opened.fileno())
        if not may_quote(status, reader.view):
            opened.close()
            return
        if _has_changed(status, reader):
            since = "the process started" if reader.built_ns is None else "its program was built"
            if not file.startswith(_SYSTEM_HEADERS):
                self.warn_changed(f"{file} changed after {since}")
        else:
            version = versions.setdefault(stamp, _Version(opened, reader.built_ns is None, set()))
            version.lines.update(line for line in lines if not self._has(file, line, stamp))
            if version.file is opened:
                return
        opened.close()

    def _has(self, file: str, line: int, stamp: Stamp) -> bool:
        known = self._embedded.get((file, line))
        return known is not None and known.stamp == stamp

    def _embed(self, file: str, stamp: Stamp, version: _Version) -> None:
        if not version.lines or stamp.size_bytes > MAX_FILE_BYTES:
            return
        texts = _read_lines(version, stamp.size_bytes)
        if Stamp.of(version.file) != stamp:
            self.warn_changed(f"{file} changed while it was read")
            return
        for line, text in texts.items():
            self._put(file, line, text, stamp)

    def _put(self, file: str, line: int, text: str, stamp: Stamp | None) -> None:
        known = self._embedded.get((file, line))
        if hash((file, line)) in self._withheld or known == (stamp, hash(text)):
            return
        if known and known.text_hash != hash(text):
            # The bundle has one text for a file's line, and either would be wrong for some of the code.
            self.warn_changed(f"{file} stood for more than one file")
            text = ""
        self._embedded[file, line] = _Embedded(stamp, hash(text))
        self._writer.put_source(file, line, text)

    def warn_changed(self, cause: str) -> None:
        self._writer.warn(Notice("source-changed", f"{cause}, so its source lines are left out."))


def is_installed(file: str) -> bool:
    return bool(_INSTALLED.search(file))


def may_quote(status: os.stat_result, view: ProcessView) -> bool:
    """A process that may have given up root is lent only what anybody may read."""
    return not view.rights.is_doubtful or bool(status.st_mode & stat.S_IROTH)


def _around(file: str, line: int) -> range:
    before, after = (0, 0) if is_installed(file) else (LINES_BEFORE, LINES_AFTER)
    return range(max(line - before, 1), line + after + 1)


def _has_changed(status: os.stat_result, reader: _Reader) -> bool:
    if reader.built_ns is not None:
        return status.st_mtime_ns > reader.built_ns
    return changed_since_start(status, reader.view)


def changed_since_start(status: os.stat_result, view: ProcessView) -> bool:
    # An upgrade can bring a file with an old mtime, but not with an old ctime. A new hard link also sets
    # the ctime, and installers that link from a cache make those to files in use.
    changed_ns = status.st_ctime_ns if status.st_nlink == 1 else min(status.st_mtime_ns, status.st_ctime_ns)
    return changed_ns > view.started_ns


def _read_lines(version: _Version, size_bytes: int) -> dict[int, str]:
    texts = {}
    try:
        data = io.BytesIO(os.pread(version.file.fileno(), size_bytes, 0))
        encoding = _python_encoding(data) if version.is_python else "utf-8-sig"
        data.seek(0)
        # Lines end at \n, \r\n and \r, as for compilers: str.splitlines would also break at a form feed.
        lines = io.TextIOWrapper(data, encoding, errors="replace")
        for number, text in zip(range(1, max(version.lines) + 1), lines, strict=False):
            if number in version.lines:
                texts[number] = text.rstrip("\n")[:MAX_LINE_CHARACTERS]
    except (OSError, LookupError, UnicodeError):
        return {}
    return texts


def _python_encoding(data: BinaryIO) -> str:
    try:
        return tokenize.detect_encoding(data.readline)[0]
    except SyntaxError:
        return "utf-8-sig"
