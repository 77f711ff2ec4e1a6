"""Answers a completion script.

The first line is ``ACTION OWN_WORDS``, and each other one ``WORD<TAB>DESCRIPTION``. Process and file names
are untrusted: a WORD has no control characters, and for bash, which inserts it as it is, it is quoted here.
"""

import contextlib
import re
import shlex
from collections.abc import Sequence

from pyprof.cli import output
from pyprof.cli.completion.advice import advise
from pyprof.text import printable

_LONGEST_DESCRIPTION = 80


def reply(shell: str, typed: Sequence[str]) -> int:
    """The last of the words is the one being completed. Only bash leaves their quotes in."""
    words, open_quote = list(typed) or [""], ""
    if shell == "bash":
        open_quote = _unquote(words[-1])[1]
        words = [_unquote(word)[0] for word in words]
    *before, current = words
    advice = advise(before, current)
    lines = [f"{advice.action} {advice.own_words}"]
    for word, description in advice.candidates:
        if shell == "bash" and advice.action != "programs":
            word = _quote(word[len(current) :], open_quote)
        lines.append(f"{word}\t{printable(description)[:_LONGEST_DESCRIPTION]}")
    with output.opened() as out:
        out.write("".join(f"{line}\n" for line in lines).encode())
    return 0


def _unquote(word: str) -> tuple[str, str]:
    """The word's text, and the quote that is still open at its end."""
    for quote in ("", '"', "'"):
        with contextlib.suppress(ValueError):
            return "".join(shlex.split(word + quote)), quote
    return word, ""


def _quote(text: str, open_quote: str) -> str:
    if open_quote == "'":
        return text.replace("'", "'\\''")
    if open_quote == '"':
        return re.sub(r'([$`"\\])', r"\\\1", text).replace("!", '"\\!"')
    return re.sub(r"([^\w./,+%:=@-])", r"\\\1", text)
