#!/usr/bin/env python3
"""Prints the man page, from the table of flags: scripts/make_man_page.py > docs/pyprof.1"""

from collections.abc import Iterable, Iterator

from pyprof import __version__
from pyprof.cli import table
from pyprof.cli.help import EXAMPLES, flag_row

DESCRIPTION = [
    table.RECORD.description,
    "A launch with no instrument runs -timeprofiler -activitymonitor -mpi -spans. A launched program is "
    "recorded to its end; if -T is given, the program is ended when that runs out. For an attach and for all "
    "processes -T defaults to 10 s, unless only -mpi, -spans, -calls or -coverage are named.",
    "Children are always followed. The program keeps its streams, its terminal and its signals.",
]
CLOSING = {
    "EXIT STATUS": {
        "The program's own": "It was launched and ended by itself. A signal gives 128 plus its number.",
        "0": "pyprof ended it at -T, or had attached.",
        "1": "pyprof failed, or compare found more than --fail-above.",
        "2": "The command line is wrong.",
        "126, 127": "The program cannot be run, or cannot be found.",
    },
    "ENVIRONMENT": {
        "PYPROF_OPTIONS, MPROF_OPTIONS": "The options of -mpi, as --NAME --NAME. See --list.",
        "PYPROF_PYTHONPATH": "PYTHONPATH for pyprof's own interpreter. PYTHON* is for the program.",
    },
    "FILES": {
        "BASENAME.dtps": "The bundle: a directory of SQLite files, from which every output is made.",
        "pyprof_ID.summary": "A process's summary. 0 is the target; in an MPI job ID is the rank.",
    },
    "EXAMPLES": {command: question for question, command in EXAMPLES},
}


def escaped(text: str) -> str:
    return "\\&" + text.replace("\\", "\\e").replace("-", "\\-")


def entries(rows: Iterable[tuple[str, str]]) -> Iterator[str]:
    for term, meaning in rows:
        yield from (".TP", f"\\fB{escaped(term)}\\fR", escaped(meaning))


def lines() -> Iterator[str]:
    yield from (f'.TH PYPROF 1 "" "pyprof {__version__}"', ".nh", ".ad l")
    yield from (".SH NAME", "pyprof \\- profile Python and native programs", ".SH SYNOPSIS")
    for command in (table.RECORD, *table.MODES, *table.SUBCOMMANDS):
        yield from (f"\\fBpyprof\\fR {escaped(command.usage)}", ".br")
    yield ".SH DESCRIPTION"
    yield "\n.PP\n".join(map(escaped, DESCRIPTION))
    for title, flags in {
        "INSTRUMENTS": table.INSTRUMENT_FLAGS,
        "RECORDING": table.RECORDING_FLAGS,
        "OTHER OPTIONS": (*table.MODE_FLAGS, table.HELP),
    }.items():
        yield from (f".SH {title}", *entries(map(flag_row, flags)))
    yield ".SH COMMANDS"
    for command in table.SUBCOMMANDS:
        yield from (f".SS {command.module}", escaped(f"{command.description}."))
        yield from entries(map(flag_row, command.flags))
    for title, rows in CLOSING.items():
        yield from (f".SH {title}", *entries(rows.items()))
    yield from (".SH SEE ALSO", "The manual, under docs/ in the source. perf(1), strace(1).")


if __name__ == "__main__":
    print(*lines(), sep="\n")
