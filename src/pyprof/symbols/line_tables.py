"""Tells whether a text is the source of a code object, by the positions in that object's line table.

A file name proves little: it may be relative to another folder, or borrowed by a template engine.
The tables are described in CPython's InternalDocs/code_objects.md and Objects/lnotab_notes.txt.
"""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

_ENTRY = re.compile(rb"[\x80-\xff][\x00-\x7f]*")
_DEFINITION = re.compile(rb"\s*(?:async\s+)?(?:def|class)\s")
_F_STRING = re.compile(rb"\b(?:fr?|rf)['\"]", re.IGNORECASE)
_WORD = frozenset(b"_0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ")
_STRING_EDGES = (b"{", b"}", b"'", b'"')
_BLANK = frozenset(b" \t\f")
_MOST_DECORATOR_LINES = 2000
_MISFITS_ALLOWED = 0.1
"""Tools that rewrite syntax trees, such as pytest, add a few nodes with made-up positions."""
_NO_LINE = 128


class Span(NamedTuple):
    """Columns count bytes of UTF-8."""

    line: int
    end_line: int
    column: int
    end_column: int


class Code(NamedTuple):
    """What a code object says about itself."""

    name: str
    file: str
    first_line: int
    minor_version: int
    line_table: bytes
    """It may lack its end."""


def fits(code: Code, lines: Sequence[bytes]) -> bool:
    if not _has_name(code, lines):
        return False
    if found := spans(code):
        misfits = [span for span in found if not _is_at_tokens(span, lines)]
        if misfits and code.minor_version == 11 and _has_f_string(found, lines):
            # There the parts of an f-string can have their columns from another of its lines.
            return 2 * len(misfits) < len(found) or all(_may_be_in_string(each, lines) for each in misfits)
        return len(misfits) <= _MISFITS_ALLOWED * len(found)
    return all(_has_code(number, lines) for number in _old_lines(code))


def spans(code: Code) -> set[Span]:
    """Empty before 3.11, and under -X no_debug_ranges."""
    found, line = set(), code.first_line
    for entry in _ENTRY.findall(code.line_table) if code.minor_version >= 11 else ():
        form = entry[0] >> 3 & 15
        if form < 10 and len(entry) == 2:
            column = form * 8 + (entry[1] >> 4)
            found.add((line, line, column, column + (entry[1] & 15)))
        elif 10 <= form < 13 and len(entry) == 3:
            line += form - 10
            found.add((line, line, entry[1], entry[2]))
        elif form in (13, 14) and (numbers := list(_varints(entry[1:]))):
            line += -(numbers[0] >> 1) if numbers[0] & 1 else numbers[0] >> 1
            if len(numbers) == 4 and numbers[2] and numbers[3]:
                found.add((line, line + numbers[1], numbers[2] - 1, numbers[3] - 1))
    # The instructions that enter a function or a module have no width, or line 0.
    return {Span(*span) for span in found if span[0] > 0 and span[3]}


def _varints(data: bytes) -> Iterator[int]:
    number = shift = 0
    for byte in data[:24]:
        number, shift = number | (byte & 63) << shift, shift + 6
        if not byte & 64:
            yield number
            number = shift = 0


def _old_lines(code: Code) -> Iterator[int]:
    """Before 3.11 a table is pairs: a step in the bytecode, and one in lines."""
    line, table = code.first_line, code.line_table if code.minor_version < 11 else b""
    for size_bytes, step in zip(table[::2], table[1::2], strict=False):
        if size_bytes and code.minor_version < 10:
            yield line
        if step != _NO_LINE or code.minor_version < 10:
            line += step - 256 if step > 127 and code.minor_version >= 6 else step
            if size_bytes and code.minor_version == 10:
                yield line


def _has_name(code: Code, lines: Sequence[bytes]) -> bool:
    """A decorated function starts at its first decorator."""
    name = code.name.rpartition(".")[2]
    if name == "<lambda>":
        name = "lambda"
    if not (name.isidentifier() and name.isascii()) or name == "__annotate__":
        return True
    start = max(code.first_line - 1, 0)
    first = b"".join(lines[start : start + 1]).strip()
    if not first.startswith(b"@") and not first.endswith(b"\\"):
        return name.encode() in first
    definitions = filter(_DEFINITION.match, lines[start : start + _MOST_DECORATOR_LINES])
    return name.encode() in first or name.encode() in next(definitions, b"")


def _has_code(number: int, lines: Sequence[bytes]) -> bool:
    """Line 1 is also that of a module's own first instructions."""
    return number <= 1 or (number <= len(lines) and bool(lines[number - 1].strip()))


def _is_at_tokens(span: Span, lines: Sequence[bytes]) -> bool:
    """Whether it starts where a token does, and ends where one does."""
    if span.end_line > len(lines):
        return False
    first, last = lines[span.line - 1], lines[span.end_line - 1]
    if span.end_column > len(last) or span.column > len(first):
        return False
    # The literal parts of an f-string are tokens too, from 3.12.
    if first.endswith(_STRING_EDGES, 0, span.column) and last.startswith(_STRING_EDGES, span.end_column):
        return True
    return (
        span.column < len(first)
        and first[span.column] not in _BLANK
        and last[span.end_column - 1] not in _BLANK
        and not _is_inside_word(first, span.column)
        and not _is_inside_word(last, span.end_column)
    )


def _is_inside_word(text: bytes, column: int) -> bool:
    return 0 < column < len(text) and text[column - 1] in _WORD and text[column] in _WORD


def _has_f_string(found: set[Span], lines: Sequence[bytes]) -> bool:
    return any(map(_F_STRING.search, lines[min(found).line - 1 : max(span.end_line for span in found)]))


def _may_be_in_string(span: Span, lines: Sequence[bytes]) -> bool:
    return span.line <= len(lines) and b"{" in lines[span.line - 1]
