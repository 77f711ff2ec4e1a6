"""Whether runs did the same work, and were measured alike. If not, their totals say nothing."""

import signal
from collections.abc import Callable, Iterator

from pyprof.analysis.difference import Run, Side
from pyprof.bundle.reader import Bundle

_CRASHES = {
    128 + each: each.name
    for each in (signal.SIGABRT, signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGKILL, signal.SIGSEGV)
}


def obstacles(before: Side, after: Side, metric: str | None, name: Callable[[Bundle], str]) -> Iterator[str]:
    """What keeps the runs from being judged, each with its remedy."""
    runs = [*before, *after]
    for run in runs:
        if trouble := _unfinished(run.bundle):
            yield f"{name(run.bundle)} {trouble}"
    usual = min(runs, key=lambda run: len(_crashes(run.bundle))).bundle
    for bundle in (run.bundle for run in runs if not _unfinished(run.bundle)):
        if len(crashes := _crashes(bundle)) > len(_crashes(usual)):
            yield (
                f"{name(bundle)} has a process that died of {crashes[-1]}, unlike {name(usual)}. "
                "Fix that, and record again."
            )
    first = runs[0].bundle
    if other := next((run.bundle for run in runs if _slowing(run.bundle) != _slowing(first)), None):
        flags = " and ".join(sorted(_slowing(first) ^ _slowing(other)))
        yield (
            f"Only one of {name(first)} and {name(other)} has {flags}, whose own cost is in the figures. "
            "Record all with the same instruments."
        )
    elif metric is None:
        yield from _unmeasured(runs, name)


def differences(before: Side, after: Side) -> Iterator[str]:
    """What else may make the runs differ, other than the program."""
    bundles = [run.bundle for run in (*before, *after)]
    if len({(each.manifest.instruments, each.manifest.options) for each in bundles}) > 1:
        yield "The runs have different instruments or options, whose own cost is in the figures."
    if len({(each.recording.host, each.recording.machine) for each in bundles}) > 1:
        yield "The runs were recorded on different hosts, whose speed may differ."


def _unfinished(bundle: Bundle) -> str | None:
    if not bundle.recording.complete or not bundle.processes:
        return "is incomplete. Record again."
    if "block" in bundle.manifest.options:
        return None
    if bundle.manifest.mode != "launch" or bundle.is_windowed or bundle.processes[0].end_ns is None:
        return (
            "covers only a part of its program's run. Launch the program, without -T or -window, or put the "
            "work in a `with pyprof.record(...)` block."
        )
    for process in (bundle.processes[0], *bundle.ranks):
        if process.exit_status:
            return (
                f"is of a program that failed, with exit status {process.exit_status}. Fix that or, if it "
                "is expected, record a script that runs the program and exits 0."
            )
    return None


def _crashes(bundle: Bundle) -> list[str]:
    return [_CRASHES[each.exit_status] for each in bundle.processes if each.exit_status in _CRASHES]


def _slowing(bundle: Bundle) -> set[str]:
    return {f"-{each.name}" for each in bundle.descriptors if each.slows_target}


def _unmeasured(runs: list[Run], name: Callable[[Bundle], str]) -> Iterator[str]:
    """The kernel counts CPU time, so that total needs no samples."""
    metrics = dict.fromkeys(metric for run in runs for metric in run.usual_metrics() if metric != "cpu")
    for run in runs:
        if lacking := [metric for metric in metrics if metric not in run.usual_metrics()]:
            yield (
                f"{name(run.bundle)} could not measure: {', '.join(lacking)}. Its summary says why. "
                "--metric chooses another."
            )
