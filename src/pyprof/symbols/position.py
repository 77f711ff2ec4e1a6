"""Where an address is in the source, by DWARF or by Go's table."""

from typing import NamedTuple


class SourcePosition(NamedTuple):
    symbol: str
    file: str | None
    line: int | None
