"""The text of -h, laid out by click from the table."""

from collections.abc import Iterable

import click

from pyprof.cli import output, table
from pyprof.cli.grammar import Command, Flag


def print_help(command: Command) -> int:
    page = click.HelpFormatter(max_width=110)
    if command in table.SUBCOMMANDS:
        _introduce(page, [command], f"{command.description}.")
        _list(page, "Options", map(flag_row, table.flags_of(command)))
    else:
        _introduce(page, [table.RECORD, *table.MODES, *table.SUBCOMMANDS], table.RECORD.description)
        _list(page, "Instruments", map(flag_row, table.INSTRUMENT_FLAGS))
        _list(page, "Recording", map(flag_row, table.RECORDING_FLAGS))
        _list(page, "Other options", map(flag_row, (*table.MODE_FLAGS, table.HELP)))
        _list(
            page, "Commands (each takes -h)", ((each.module, each.description) for each in table.SUBCOMMANDS)
        )
    output.print_texts([page.getvalue()])
    return 0


def _introduce(page: click.HelpFormatter, commands: Iterable[Command], description: str) -> None:
    for position, command in enumerate(commands):
        page.write_usage("pyprof", command.usage, prefix="       " if position else "Usage: ")
    page.write_paragraph()
    page.write_text(description)


def _list(page: click.HelpFormatter, heading: str, rows: Iterable[tuple[str, str]]) -> None:
    with page.section(heading):
        page.write_dl(list(rows), col_max=20)


def flag_row(flag: Flag) -> tuple[str, str]:
    names = ", ".join(flag.spellings)
    if flag.value:
        names += f" {flag.value.metavar}" if flag.value.default is None else f"[={flag.value.metavar}]"
    return names, flag.description
