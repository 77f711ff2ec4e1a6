"""Checks a scanned command line, says what was probably meant by a mistake, and converts the values."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from pyprof.cli import habits, table
from pyprof.cli.grammar import Flag, Value
from pyprof.cli.scanning import Given, Scan
from pyprof.cli.spelling import closest
from pyprof.errors import UsageError
from pyprof.text import printable


class Invocation(NamedTuple):
    values: Mapping[str, Any]
    """By `Flag.key`. A flag that was not given has no entry."""
    operands: tuple[Any, ...]
    given: tuple[Given, ...]
    """The flags as they were typed."""


def parse(scan: Scan) -> Invocation:
    if advice := habits.advice(scan):
        raise UsageError(advice)
    if mistake := next(_mistakes(scan), None):
        raise UsageError(printable(mistake))
    values: dict[str, Any] = {}
    for given in scan.given:
        flag, value = given.flag, given.flag.constant
        if flag.value:
            text = flag.value.default if given.text is None else given.text
            value = _convert(flag.name, flag.value, text or "")
        values[flag.key] = (*values.get(flag.key, ()), value) if flag.repeats else value
    operands = tuple(
        _convert(operand.metavar, operand, text)
        for position, text in enumerate(scan.operands)
        if (operand := scan.command.operand(position))
    )
    return Invocation(values, operands, scan.given)


def _convert(label: str, value: Value, text: str) -> object:
    try:
        return value.convert(_choice(text, value.choices) if value.choices else text)
    except ValueError as error:
        raise UsageError(printable(f"bad value for {label}: {error}")) from None


def _choice(text: str, choices: tuple[str, ...]) -> str:
    if text in choices:
        return text
    import click  # It is slow to load, and most command lines do without it.

    try:
        return click.Choice(choices, case_sensitive=False).convert(text, None, None)
    except click.BadParameter as error:
        meant = closest(text, choices)
        raise ValueError(error.message + (f" Did you mean {meant}?" if meant else "")) from None


def _mistakes(scan: Scan) -> Iterator[str]:
    """Mistakes in the line's shape, the likeliest cause first. The values are checked later."""
    command = scan.command
    usage = f"Usage: pyprof {command.usage}"
    for word in scan.unknown:
        yield f"there is no option {word}. {_remedy(word, scan)}"
    if scan.words[-1:] == ("-m",) and scan.operands == ("python3", "-m"):
        yield "-m needs a value: -m MODULE"

    first_by_key: dict[str, Flag] = {}
    for given in scan.given:
        flag, value = given.flag, given.flag.value
        if value is None and given.text is not None:
            yield f"{flag.name} takes no value. Leave out ={given.text}."
        if value and value.default is None and given.text is None:
            yield f"{flag.name} needs a value: {flag.name} {value.metavar}"
        if flag not in table.flags_of(command):
            chooser = next((each.flag for each in scan.given if each.flag in command.chosen_by), None)
            yield f"{flag.name} does not go with {chooser.name if chooser else 'a recording'}. {usage}"
        if (first := first_by_key.setdefault(flag.key, flag)) != flag and not flag.repeats:
            yield f"{first.name} and {flag.name} exclude each other. Give one of them."

    for position, word in enumerate(scan.operands):
        if command.operand(position) is None:
            hint = " To give several runs a side, quote a wildcard." * (command.module == "compare")
            yield f"unexpected argument '{word}'.{hint} {usage}"
    for operand in command.operands[len(scan.operands) : command.required_operands]:
        yield f"{operand.metavar} is missing. {usage}"
    for flag in command.flags:
        if flag.required and flag.value and flag.key not in first_by_key:
            yield f"{flag.name} is missing. Add {flag.name} {flag.value.metavar}"


def _remedy(word: str, scan: Scan) -> str:
    if meant := closest(word, (spelling for flag in scan.known for spelling in flag.spellings)):
        return f"Did you mean {meant}?"
    if scan.command in table.SUBCOMMANDS:
        return f"pyprof {scan.command.module} -h lists the options.{_spacing_hint(word, scan.known)}"
    if meant := closest(word, (command.module for command in table.SUBCOMMANDS)):
        return f"Did you mean pyprof {meant}?"
    return f"pyprof --help=all lists the options.{_spacing_hint(word, scan.known)}"


def _spacing_hint(word: str, known: Sequence[Flag]) -> str:
    touched = any(flag.value and flag.name == word[:2] for flag in known)
    return f" A value for {word[:2]} goes after a space." if touched else ""
