"""pyprof's own words, on stderr. Failing to write them is never an error."""

import contextlib
import os
import shlex
import sys
from collections.abc import Iterable
from pathlib import Path

from pyprof.text import printable


def say(message: str) -> None:
    show(f"pyprof: {message}")


def show(text: str) -> None:
    write(printable_lines(text))


def write(text: str) -> None:
    """Unbuffered, so that a failure leaves nothing for the interpreter to trip over when it exits."""
    if sys.stderr is None:
        return
    data = text.encode(sys.stderr.encoding, "backslashreplace")
    with contextlib.suppress(OSError):
        while data:
            data = data[os.write(sys.stderr.fileno(), data) :]


def printable_lines(text: str) -> str:
    """Whole lines, with nothing else in them that a terminal would obey."""
    return "".join(f"{printable(line)}\n" for line in text.removesuffix("\n").split("\n"))


def shell_line(words: Iterable[str | Path]) -> str:
    """Words that can be shown, and pasted into a shell."""
    return " ".join(map(_shell_word, words))


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def _shell_word(word: str | Path) -> str:
    text = str(word)
    if isinstance(word, Path) and text.startswith("-"):
        text = f"./{text}"
    if printable(text) == text:
        return shlex.quote(text)
    plain = set(range(0x20, 0x7F)) - set(b"'\\")
    return (
        "$'" + "".join(chr(byte) if byte in plain else f"\\x{byte:02x}" for byte in os.fsencode(text)) + "'"
    )
