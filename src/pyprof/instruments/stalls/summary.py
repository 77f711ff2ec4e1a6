"""The section on the event loop: how long it stood still, and where."""

from pyprof import layout
from pyprof.analysis import code_names
from pyprof.analysis.selection import Selection, selected_threads
from pyprof.bundle.model import Process
from pyprof.bundle.scope import EVERYTHING
from pyprof.formats.summary.section import Section
from pyprof.instruments.stalls import wording
from pyprof.instruments.stalls.analysis import STALL_NS, Cause, causes, stalls_in, stalls_of, unjudged_in
from pyprof.text import in_words
from pyprof.units import counted, duration, share

_ROWS = 6


class EventLoop(Section):
    def lines(self, process: Process) -> list[str]:
        return self.combined(Selection(processes=frozenset({process.id})))

    def combined(self, selection: Selection) -> list[str]:
        known, stalls = stalls_of(self._bundle).loops, stalls_in(self._bundle, selection)
        doubts = wording.doubts(stalls, unjudged_in(self._bundle, selection))
        if not known or (not stalls and not doubts and selection.scope != EVERYTHING):
            return []
        loops = {
            known[thread.id] for thread in selected_threads(self._bundle, selection) if thread.id in known
        }
        # One that measures a little short of the limit counts too, as it may have reached it.
        least_ns = min([STALL_NS, *(stall.length_ns for stall in stalls)])
        title, least = f"EVENT LOOP  {in_words(sorted(loops))}", f"of {least_ns // 10**6} ms or more"
        if not stalls:
            return (
                [f"{title}: no stall {least}{' was seen' * bool(doubts)}", *layout.wrapped(doubts)]
                if loops
                else []
            )
        total_ns, longest_ns = (add(stall.length_ns for stall in stalls) for add in (sum, max))
        ranked = causes(stalls)
        titles = ("Stalls", "Longest", "Total", "Function", "Where", "What it did")
        lines = [
            f"{title}: {counted(len(stalls), 'stall')} {least}, {duration(total_ns)} in all, "
            f"the longest {duration(longest_ns)}",
            *layout.table(">>><<<", [titles, *map(_row, ranked[:_ROWS])]),
        ]
        if rest := ranked[_ROWS:]:
            lines += layout.wrapped(
                f"{counted(len(rest), 'more place')}, with {duration(sum(each.total_ns for each in rest))}."
            )
        if (runnable_ns := sum(stall.runnable_ns for stall in stalls)) >= total_ns / 10:
            lines += layout.wrapped(
                f"For {share(runnable_ns, total_ns)} of this time the loop only lacked a CPU."
            )
        return lines + layout.wrapped(doubts)

    def headline(self) -> list[str]:
        """Where there are stalls, their finding says this."""
        found = stalls_of(self._bundle)
        if found.all or not found.unjudged:
            return []
        return [f"Event loop: no stall was seen, but {wording.unjudged(found.unjudged)}."]


def _row(cause: Cause) -> tuple[str, ...]:
    call = f" in {wording.call_name(cause.call)}" if cause.call else ""
    return (
        f"{len(cause.stalls):,}",
        duration(cause.longest.length_ns),
        duration(cause.total_ns),
        *code_names.named(cause.frame),
        wording.did(cause.reason) + call,
    )
