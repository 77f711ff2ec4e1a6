"""Finds the separate debug file of an image, by the same rules as gdb."""

import contextlib
import os
import zlib
from collections.abc import Callable, Iterator

from pyprof.symbols.elf import ElfError, ElfFile
from pyprof.symbols.view import ProcessView

DEBUG_DIRECTORY = "/usr/lib/debug"

_CHUNK_BYTES = 1 << 20
_MAX_CHECKSUM_BYTES = 1 << 30
_MAX_LINK_BYTES = 8192
_MAX_MINI_BYTES = 64 << 20


def find_debug_file(
    path: str,
    build_id: str | None,
    elf: ElfFile | None,
    view: ProcessView | None,
    reject: Callable[[str], None],
) -> ElfFile | None:
    """The caller closes the result's file. `reject` hears of each file that is another build's."""
    link, checksum = _debug_link(elf) if elf else (None, None)
    for where, candidate in _candidates(path, build_id, link, view):
        if not where or not (file := where.open(candidate)):
            continue
        with contextlib.suppress(ElfError):
            debug = ElfFile(file)
            if elf and debug.stamp == elf.stamp:
                file.close()
                continue
            if debug.sections and _belongs(debug, build_id, checksum):
                return debug
        file.close()
        reject(candidate)
    return None


def shared_link(dwarf: ElfFile) -> tuple[str, str] | None:
    """The path and build id of the file to which dwz has moved what debug files have in common."""
    if not (section := dwarf.sections.get(".gnu_debugaltlink")):
        return None
    path, _, build_id = dwarf.read(section.offset, min(section.size_bytes, _MAX_LINK_BYTES)).partition(b"\0")
    return os.fsdecode(path), build_id.hex()


def find_shared_file(dwarf: ElfFile, view: ProcessView | None) -> ElfFile | None:
    """The caller closes the result's file."""
    if not (link := shared_link(dwarf)):
        return None
    path, build_id = link
    folder = os.path.dirname(os.readlink(f"/proc/self/fd/{dwarf.file.fileno()}"))
    places = [(view, os.path.join(folder, path)), *_candidates(path, build_id, None, view)]
    return next(filter(None, (open_build(where, candidate, build_id) for where, candidate in places)), None)


def open_build(view: ProcessView | None, path: str, build_id: str) -> ElfFile | None:
    """The caller closes the result's file."""
    if view and (file := view.open(path)):
        with contextlib.suppress(ElfError):
            if (elf := ElfFile(file)).build_id == build_id:
                return elf
        file.close()
    return None


def unpack_mini_debug_file(elf: ElfFile) -> ElfFile | None:
    """Fedora and RHEL keep a stripped file's symbols in .gnu_debugdata. The caller closes the result."""
    if not (section := elf.sections.get(".gnu_debugdata")):
        return None
    try:
        import lzma
    except ImportError:  # Python can be built without it.
        return None
    import tempfile

    packed = elf.read(section.offset, section.size_bytes)
    with contextlib.ExitStack() as on_failure:
        try:
            file = on_failure.enter_context(tempfile.TemporaryFile(prefix="pyprof-"))
            file.write(
                lzma.LZMADecompressor(memlimit=2 * _MAX_MINI_BYTES).decompress(packed, _MAX_MINI_BYTES)
            )
            file.flush()
        except (lzma.LZMAError, OSError) as error:
            raise ElfError(f"has a .gnu_debugdata that could not be unpacked ({error})") from error
        unpacked = ElfFile(file)
        on_failure.pop_all()
    return unpacked


def _candidates(
    path: str, build_id: str | None, link: str | None, view: ProcessView | None
) -> Iterator[tuple[ProcessView | None, str]]:
    if build_id:
        by_id = f"{DEBUG_DIRECTORY}/.build-id/{build_id[:2]}/{build_id[2:]}.debug"
        yield view, by_id
        yield ProcessView.of(os.getpid()), by_id
    if link:
        directory = os.path.dirname(path)
        for place in directory, f"{directory}/.debug", DEBUG_DIRECTORY + directory:
            yield view, f"{place}/{link}"


def _debug_link(elf: ElfFile) -> tuple[str | None, int | None]:
    if not (section := elf.sections.get(".gnu_debuglink")):
        return None, None
    checksum = int.from_bytes(elf.read(section.offset + section.size_bytes - 4, 4), "little")
    return os.path.basename(elf.string(section.offset)), checksum


def _belongs(debug: ElfFile, build_id: str | None, checksum: int | None) -> bool:
    if build_id and debug.build_id:
        return build_id == debug.build_id
    size_bytes = debug.stamp.size_bytes
    if checksum is None or size_bytes > _MAX_CHECKSUM_BYTES:
        return False
    total = 0
    for offset in range(0, size_bytes, _CHUNK_BYTES):
        total = zlib.crc32(debug.read(offset, min(_CHUNK_BYTES, size_bytes - offset)), total)
    return total == checksum
