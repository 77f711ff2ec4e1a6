"""Reads the text that a Python file name stands for: a file, or a member of a zip file."""

import functools
import io
import os
import tokenize
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from pyprof.symbols.elf import ElfError, ElfFile
from pyprof.symbols.sources import MAX_FILE_BYTES, changed_since_start, may_quote
from pyprof.symbols.view import ProcessView

_MAX_ARCHIVE_DEPTH = 16


class PythonFile(NamedTuple):
    path: str
    lines: list[bytes]
    """In UTF-8, and without their ends."""
    is_on_disk: bool
    modified_ns: int = 0
    has_changed: bool = False
    """Since the process started."""


def read(path: str, view: ProcessView) -> PythonFile | None:
    for outer, member in _places(path):
        if not (file := view.open(outer)):
            continue
        with file:
            status = os.fstat(file.fileno())
            if not may_quote(status, view):
                return None
            if (data := _member(file, member) if member else _whole(file, status.st_size)) is None:
                return None
            has_changed = changed_since_start(os.fstat(file.fileno()), view)
            return PythonFile(path, _lines(data), not member, status.st_mtime_ns, has_changed)
    return None


@functools.lru_cache(64)
def frozen_ns(pid: int, program: str, view: ProcessView) -> int | None:
    """When PyInstaller built the process's program. None for any other program."""
    try:
        file = open(f"/proc/{pid}/exe", "rb", buffering=0)  # noqa: SIM115
    except OSError:
        if not (opened := view.open(program)):
            return None
        file = opened  # type: ignore[assignment]
    with file:
        try:
            elf = ElfFile(file)
        except ElfError:
            return None
    return elf.stamp.modified_ns if "pydata" in elf.sections else None


def _places(path: str) -> Iterator[tuple[str, str]]:
    """The path itself, then each folder above it as an archive. A zipapp need not have a suffix."""
    parts = path.split("/")
    for cut in range(len(parts), max(len(parts) - _MAX_ARCHIVE_DEPTH, 1), -1):
        yield "/".join(parts[:cut]), "/".join(parts[cut:])


def _whole(file: BinaryIO, size_bytes: int) -> bytes | None:
    try:
        return os.pread(file.fileno(), size_bytes, 0) if size_bytes <= MAX_FILE_BYTES else None
    except OSError:
        return None


def _member(file: BinaryIO, name: str) -> bytes | None:
    import zipfile
    import zlib

    try:
        with zipfile.ZipFile(file) as archive:
            # Python imports from no other kind, and zipfile does not bound what the others unpack to.
            if archive.getinfo(name).compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                return None
            data = archive.open(name).read(MAX_FILE_BYTES + 1)
    except (zipfile.BadZipFile, zlib.error, KeyError, OSError, EOFError, RuntimeError, ValueError):
        return None
    return data if len(data) <= MAX_FILE_BYTES else None


def _lines(data: bytes) -> list[bytes]:
    try:
        encoding = tokenize.detect_encoding(io.BytesIO(data).readline)[0]
        if encoding != "utf-8":
            data = data.decode(encoding, errors="replace").encode(errors="replace")
    except (SyntaxError, LookupError, UnicodeError):
        pass  # Python 2 takes any bytes.
    return data.splitlines()
