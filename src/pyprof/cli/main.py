"""The entry point: finds the command, imports only that, and turns its failure into one message."""

import contextlib
import gc
import importlib
import os
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

from pyprof import seccomp
from pyprof.cli import table
from pyprof.cli.scanning import scan
from pyprof.errors import PyprofError

_COMPLETION_REQUEST = "__complete"
"""In first place, from the completion scripts."""
_OBJECTS_BETWEEN_COLLECTIONS = 20_000
"""pyprof keeps many small tuples and makes few cycles, so collecting often only costs time."""


def from_launcher() -> NoReturn:
    """The console script has another name than the command, and ps and kill should see the command's."""
    with contextlib.suppress(OSError), open("/proc/self/comm", "w") as name:
        name.write("pyprof")
    try:
        main()
    finally:
        gc.freeze()  # Or Python would search all that was read for cycles, and free it, only to exit.


def main() -> NoReturn:
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    _hold_closed_standard_descriptors()
    try:
        status = _run(sys.argv[1:])
    except PyprofError as error:
        from pyprof.cli.rank_messages import say_once

        say_once(str(error), before_failing=True)
        status = error.exit_status
    except KeyboardInterrupt:
        status = 128 + signal.SIGINT
    sys.exit(status)


def _run(words: Sequence[str]) -> int:
    if len(words) > 1 and words[0] == _COMPLETION_REQUEST:
        from pyprof.cli.completion.replies import reply

        return reply(words[1], words[2:])

    scanned = scan(_asking_for_help(words[1:]) if words and words[0] == "help" else words)
    if asked := [given for given in scanned.given if given.flag == table.HELP]:
        from pyprof.cli.help import print_help

        return print_help(scanned.command, in_full=asked[-1].text is not None)

    from pyprof.cli.parsing import parse

    invocation = parse(scanned)
    seccomp.guard()
    if "output" in invocation.values:
        from pyprof.cli import output

        output.refuse_overwriting(invocation)
    return importlib.import_module(f"pyprof.cli.commands.{scanned.command.module}").run(invocation) or 0


def _asking_for_help(topics: Sequence[str]) -> list[str]:
    commands = [each.module for each in table.SUBCOMMANDS if each.module in topics[:1]]
    return [*commands, "--help=all" if topics else "--help"]


def _hold_closed_standard_descriptors() -> None:
    """Otherwise a bundle's file could become descriptor 2. They close on exec: a target sees no change."""
    if None in (sys.stdin, sys.stdout, sys.stderr):
        while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
            pass
        os.close(descriptor)
