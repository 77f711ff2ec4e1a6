"""What the sections of -allocations and -leaks share: amounts in words, and whose they are."""

import re
from collections.abc import Mapping

from pyprof.analysis.heap import Amount
from pyprof.analysis.profile import Profiles
from pyprof.analysis.waiting import Blame
from pyprof.bundle.model import Frame, Function, Kind
from pyprof.bundle.reader import Bundle
from pyprof.formats.summary import code_names, layout
from pyprof.formats.units import counted, size

_INLINED_LIBRARIES = ("/usr/include/", "/usr/lib/gcc/", "/rustc/")
_WRAPPER = re.compile(
    r"((m|c|z|p|re)alloc(0|_n|_usable|array)?|(str|strn|mem)dup)(\.|$)|^operator new", re.IGNORECASE
)
_NAME_WIDTH = 24


def is_library(function: Function) -> bool:
    """A container or an xmalloc is part of the program, but the line to look at is the one that uses it."""
    if function.kind is Kind.NATIVE and _WRAPPER.search(function.name):
        return True
    file = function.file or ""
    return code_names.is_library(function) or file.startswith(_INLINED_LIBRARIES) or "/include/c++/" in file


def blame_of(bundle: Bundle) -> Blame:
    return Blame(Profiles(bundle).call_tree(), is_library)


def error(amount: Amount) -> str:
    if not amount.error_bytes:
        return ""
    percent = 100 * amount.error_bytes / amount.size_bytes
    return f"±{max(percent, 0.1):.{1 if percent < 0.95 else 0}f}%"


def in_bytes(amount: Amount) -> str:
    return f"{size(amount.size_bytes)} {error(amount)}".rstrip()


def blocks(amount: Amount) -> int:
    """An estimate keeps three digits."""
    return int(float(f"{amount.blocks:.3g}")) if amount.error_bytes else amount.blocks


def in_words(amount: Amount) -> str:
    return f"{in_bytes(amount)} in {'about ' * bool(amount.error_bytes)}{counted(blocks(amount), 'block')}"


def where(frame: Frame) -> str:
    name, place = code_names.named(frame)
    return f"{layout.clipped(name, 2 * _NAME_WIDTH)}{f' ({place})' * bool(place)}"


def cells(frame: Frame, sources: Mapping[tuple[str, int], str]) -> tuple[str, str, str]:
    """Its place, its function and its source."""
    name, place = code_names.named(frame)
    source = sources.get((frame.function.file or "", frame.line or 0), "")
    return place, layout.clipped(name, _NAME_WIDTH), source.strip().replace("\t", " ")
