"""The texts of --help and --help=all, laid out by click from the table."""

from collections.abc import Iterable

import click

from pyprof.cli import output, table
from pyprof.cli.grammar import Command, Flag

EXAMPLES = (
    ("Where does the time go?", "pyprof python3 app.py"),
    ("Why is my server slow?", "pyprof -T 30 -a PID"),
    ("Why does it hang?", "pyprof dump PID"),
    ("Why is it so large?", "pyprof heap PID"),
    ("What allocates memory?", "pyprof -allocations python3 app.py"),
    ("What leaks, or keeps growing?", "pyprof -leaks python3 app.py"),
    ("Which MPI rank is late?", "mpirun -n 4 pyprof ./solver"),
    ("What did the recording find?", "pyprof summary"),
    ("Can I see a flame graph?", "pyprof report python3.dtps --open"),
    ("Did my change make it slower?", "pyprof compare before.dtps after.dtps"),
    ("What works on this machine?", "pyprof doctor"),
)
_COMMON_FLAGS = (
    ("-a NAME|PID", "Attach to a running process, for 10 s unless -T is given"),
    ("-T DURATION", "Stop after so many seconds; this ends a launched program"),
    ("-o BASENAME", "Write the recording to BASENAME.dtps"),
    ("--live", "Show the hottest functions while recording"),
)


def print_help(command: Command, in_full: bool) -> int:
    page = click.HelpFormatter(max_width=110)
    if command is table.RECORD and not in_full:
        _write_first_page(page)
    elif command in table.SUBCOMMANDS:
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


def _write_first_page(page: click.HelpFormatter) -> None:
    """It fits a terminal of 24 lines and 80 columns, with the prompt."""
    page.write_text("pyprof shows where Python and native programs spend time and memory.")
    page.write_paragraph()
    with page.indentation():
        page.write_dl(EXAMPLES)
    page.write_paragraph()
    page.write_usage("pyprof", table.RECORD.usage)
    with page.indentation():
        page.write_dl(_COMMON_FLAGS)
    page.write_paragraph()
    page.write_text(
        f"Commands, each with its own --help: {', '.join(each.module for each in table.SUBCOMMANDS)}"
    )
    page.write_text("Every option and instrument: pyprof --help=all")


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
