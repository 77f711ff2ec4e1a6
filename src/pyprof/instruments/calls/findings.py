"""The findings of -calls: the function with the most own time, and the line that makes most calls."""

from collections.abc import Iterator

from pyprof.analysis.code_names import in_sentence
from pyprof.analysis.findings import Evidence, Finding, Name, percent, source_of
from pyprof.bundle.reader import Bundle
from pyprof.instruments.calls.idle import working_and_idle
from pyprof.instruments.calls.tables import by_call, by_function, sites_of
from pyprof.units import counted, duration

MANY_CALLS = 100_000
CALLS_SHARE = 0.25


def counted_time(bundle: Bundle) -> Iterator[Finding]:
    """The function with the most own time, if it has a large share, and how often it was called for that."""
    sites, idle_ns = working_and_idle(bundle, bundle.processes)
    functions = by_function(sites)
    own_ns = sum(totals.own_ns for totals in functions.values())
    for frame, totals in list(functions.items())[:1]:
        if own_ns and totals.own_ns >= CALLS_SHARE * own_ns:
            yield Finding(
                "counted-time",
                "Calls",
                totals.own_ns / own_ns,
                (f"{percent(totals.own_ns, own_ns)} of the time is ", Name(frame.function.name), " itself"),
                f"{duration(totals.own_ns)} in {counted(totals.calls, 'call')}, waiting included."
                + " Idle threads are left out." * (idle_ns >= own_ns / 100),
                Evidence("calls", frame=frame),
            )


def many_calls(bundle: Bundle) -> Iterator[Finding]:
    calls = by_call(sites_of(bundle, bundle.processes))
    total = sum(totals.calls for totals in calls.values())
    if not total:
        return
    (caller, callee), totals = max(calls.items(), key=lambda item: item[1].calls)
    if caller and totals.calls >= max(MANY_CALLS, CALLS_SHARE * total):
        yield Finding(
            "many-calls",
            "Calls",
            totals.calls / total / 2,
            (Name(callee.function.name), f" is called {totals.calls:,} times from one line"),
            f"That is {percent(totals.calls, total)} of all calls, from {in_sentence(caller)}.",
            Evidence("calls", frame=callee, source=source_of(bundle, caller)),
        )


RULES = (counted_time, many_calls)
