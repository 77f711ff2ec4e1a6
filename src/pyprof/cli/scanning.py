"""Sorts words into flags, their values and operands.

click's parser would read the mistyped word ``-allocation`` as ``-a llocation``, so this stands in for it.
It never raises, which lets completion use it on unfinished lines.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from pyprof.cli import table
from pyprof.cli.grammar import Command, Flag, Offer

# A value may touch its one-letter flag only if the two cannot be taken for a word.
_TOUCHING = re.compile(r"-([A-Za-z])([0-9./].*)", re.DOTALL)


class Given(NamedTuple):
    flag: Flag
    text: str | None
    """Its value as typed."""


class Scan(NamedTuple):
    words: tuple[str, ...]
    command: Command
    known: tuple[Flag, ...]
    """The flags that the words were matched against."""
    given: tuple[Given, ...]
    unknown: tuple[str, ...]
    operands: tuple[str, ...]
    options_ended: bool
    awaiting: Flag | None
    """The flag in last place, if its value is still to come."""


def scan(words: Sequence[str]) -> Scan:
    subcommand = next((each for each in table.SUBCOMMANDS if words and words[0] == each.module), None)
    command = subcommand or table.RECORD
    choices = (subcommand,) if subcommand else (table.RECORD, *table.MODES)
    known = tuple(dict.fromkeys(flag for each in choices for flag in table.flags_of(each)))
    given: list[Given] = []
    unknown: list[str] = []
    operands: list[str] = []
    options_ended, awaiting = False, None

    rest = words[1 if subcommand else 0 :]
    for count, word in enumerate(rest, 1):
        operand = command.operand(len(operands))
        dashed = (
            operand is not None and operand.dashed and _is_dashed_operand(word, known, count == len(rest))
        )
        found = None if options_ended or dashed else recognise(word, known)
        # In `-a -timeprofiler` the value was forgotten; in `-a -bash` it starts with a dash.
        if awaiting and not found and word != "--":
            given[-1], awaiting = Given(awaiting, word), None
            continue
        awaiting = None
        if found:
            given.append(found)
            if found.text is None and found.flag.value and found.flag.value.default is None:
                awaiting = found.flag
            if command is table.RECORD:
                command = next((mode for mode in table.MODES if found.flag in mode.chosen_by), command)
        elif options_ended or dashed or word == "-" or not word.startswith("-"):
            options_ended |= operand is not None and operand.offer is Offer.COMMAND_LINE
            operands.append(word)
        elif word == "--":
            options_ended = True
        elif word == "-m" and command is table.RECORD:
            options_ended = True
            operands += ["python3", word]
        else:
            unknown.append(word)
    return Scan(
        tuple(words), command, known, tuple(given), tuple(unknown), tuple(operands), options_ended, awaiting
    )


def _is_dashed_operand(word: str, known: Sequence[Flag], is_last: bool) -> bool:
    """``-load`` and ``-process`` are. A flag's own spelling is not, but for a ``-h`` with words after it."""
    if word.startswith("--"):
        return False
    flags = [flag for flag in known if flag.value or is_last]
    return not any(word.partition("=")[0] in flag.spellings for flag in flags)


def recognise(word: str, known: Sequence[Flag]) -> Given | None:
    """The flag that a word spells, with the value that the word also holds."""
    if not word.startswith("-"):
        return None
    by_name = {spelling.lstrip("-"): flag for flag in known for spelling in flag.spellings}
    name, equals, text = word[1:].removeprefix("-").partition("=")
    if name in by_name:
        return Given(by_name[name], text if equals else None)
    if (touching := _TOUCHING.fullmatch(word)) and (flag := by_name.get(touching[1])) and flag.value:
        return Given(flag, touching[2])
    return None
