"""Names that come from a target are untrusted bytes. These keep them text."""

import re
from collections.abc import Collection, Iterable

# Control characters, line separators, and the bidirectional controls that reorder what follows them.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def storable(name: str | bytes) -> str:
    r"""Valid Unicode for any name: a byte that is not UTF-8 becomes ``\xNN``."""
    if isinstance(name, str):
        if name.isascii():
            return name
        name = re.sub("[\ud800-\udc7f\udd00-\udfff]", _escape, name).encode("utf-8", "surrogateescape")
    return name.decode("utf-8", "backslashreplace")


def printable(name: str | bytes) -> str:
    """A name on one line, with nothing in it that a terminal would obey."""
    return _UNPRINTABLE.sub(_escape, storable(name))


def in_words(items: Iterable[str]) -> str:
    """As in a sentence: "a, b and c"."""
    *others, last = list(items) or [""]
    return f"{', '.join(others)} and {last}" if others else last


def _escape(match: re.Match[str]) -> str:
    return match[0].encode("unicode_escape").decode()


def listed(lines: Collection[str], most: int) -> str:
    """The first few, each on a new and indented line, and how many more there are."""
    rest = [f"and {len(lines) - most} more"] * (len(lines) > most)
    return "".join(f"\n  {printable(line)}" for line in [*list(lines)[:most], *rest])
