"""A one-line progress bar on stderr.

It starts no thread, and changes no state of the terminal, so there is nothing to undo if pyprof is killed.
"""

import io
import os

from rich.console import Console
from rich.progress_bar import ProgressBar
from rich.table import Table

from pyprof.cli import messages, times
from pyprof.progress import Reached

_ERASE_TO_END = "\x1b[K"
_WIDEST_COLUMNS = 72


class Bar:
    def __init__(self, duration_ns: int | None) -> None:
        self._duration_ns = duration_ns
        self._console = Console(file=io.StringIO(), force_terminal=True)
        self._visible = False

    def draw(self, elapsed_ns: int, reached: Reached | None = None) -> None:
        columns = columns_if_in_foreground()
        if columns is None:
            self._visible = False
            return
        bar = ProgressBar(self._duration_ns, elapsed_ns)
        if reached:
            percent = ""
            if reached.share is not None:
                bar, percent = ProgressBar(1, reached.share), f"{int(100 * reached.share)}%"
            label = f"{reached.title:>24} {percent:>4}  {elapsed_ns / 1e9:.1f} s"
        elif self._duration_ns is None:
            label = f"{elapsed_ns / 1e9:.1f} s"
        else:
            label = f"{min(elapsed_ns, self._duration_ns) / 1e9:.1f} s of {times.describe(self._duration_ns)}"
        row = Table.grid(padding=(0, 1), expand=True)
        row.add_column(ratio=1)
        row.add_column(no_wrap=True)
        row.add_row(bar, label)
        # Writing in the last column makes some terminals start a new line.
        self._console.size = (min(columns - 1, _WIDEST_COLUMNS), 1)
        with self._console.capture() as capture:
            self._console.print(row)
        messages.write("\r" + capture.get().partition("\n")[0] + _ERASE_TO_END)
        self._visible = True

    def erase(self) -> None:
        if self._visible and columns_if_in_foreground():
            messages.write("\r" + _ERASE_TO_END)
        self._visible = False


def columns_if_in_foreground() -> int | None:
    """A background job must not draw over the shell's prompt."""
    try:
        columns = os.get_terminal_size(2).columns or 80
    except OSError:  # The terminal has hung up.
        return None
    try:
        return columns if os.tcgetpgrp(2) == os.getpgrp() else None
    except OSError:  # It is not the controlling terminal, so it has no jobs.
        return columns
