"""The base class of what an instrument adds to the summaries. Its lines are printable text."""

from pyprof import layout
from pyprof.analysis import code_names
from pyprof.analysis.blame import blame_of
from pyprof.analysis.selection import WHOLE, Selection
from pyprof.bundle.model import Frame, Process
from pyprof.bundle.reader import Bundle
from pyprof.text import in_words


class Section:
    has_usage = False
    """It gives a process's CPU time and peak memory, so the header leaves them out."""

    def __init__(self, bundle: Bundle) -> None:
        self._bundle = bundle

    def lines(self, process: Process) -> list[str]:
        """For one process's summary."""
        return []

    def combined(self, selection: Selection) -> list[str]:
        """For the summary of several processes together, or of a part of a recording."""
        return self.headline() if selection == WHOLE else []

    def leading(self, selection: Selection) -> list[str]:
        """To follow the findings, ahead of every section."""
        return []

    def leading_rows(self, most: int) -> list[str]:
        """The same for the lines that end a recording: a table of at most so many rows."""
        return []

    def headline(self) -> list[str]:
        """For the few lines that end a recording, over all its processes."""
        return []

    def below_processes(self) -> list[str]:
        """To follow the table of the busiest processes."""
        return []

    def _user_frame(self, stack: int) -> Frame:
        return blame_of(self._bundle, code_names.is_library).frame(stack)

    def _included_work(self) -> list[str]:
        """Says that a measure of the whole process includes the instruments that work inside it."""
        inside = [each for each in self._bundle.descriptors if each.slows_target]
        included = {name for each in inside for name in each.includes}
        inside.sort(key=lambda each: min([each.name, *each.includes]))
        flags = in_words(f"-{each.name}" for each in inside if each.name not in included)
        return layout.wrapped(f"These figures include the work and memory of {flags}.") if flags else []
