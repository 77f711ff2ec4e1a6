"""The findings importing and shutting-down."""

from collections import Counter
from collections.abc import Iterator

from pyprof.analysis.call_tree import SHUTTING_DOWN
from pyprof.analysis.findings import LEAST_NS, Evidence, Finding, Name, Narrowing, evidence_at, percent
from pyprof.analysis.selection import Selection
from pyprof.bundle.reader import Bundle
from pyprof.instruments.startup.analysis import Imported, Stage, is_seen_in_use, stages_of
from pyprof.instruments.time.account import account_of
from pyprof.text import in_words
from pyprof.units import duration

_SHARE = 0.25
_FEWEST_SAMPLES = 25
_NAMED_LINES = 3
_IN_USE = 0.4
"""What is left of the weight of importing a package that the program goes on to use, and so must import."""


@Narrowing
def importing(bundle: Bundle, selection: Selection) -> Iterator[Finding]:
    stages, interval_ns = stages_of(bundle, selection), bundle.recording.interval_ns
    samples, total = stages.samples[Stage.IMPORTING], stages.samples.total()
    if total < _FEWEST_SAMPLES or samples < _SHARE * total:
        return
    (line, first), *_ = stages.lines
    package = _package_of(first)
    is_used = package is not None and is_seen_in_use(bundle, package)
    words: tuple[str | Name, ...]
    if package and first.samples >= (0.8 if is_used else 0.5) * samples:
        words = (f"{percent(first.samples, total)} of CPU time goes to importing ", Name(package))
        detail = f"That is {duration(first.samples * interval_ns)}"
        detail += "." if is_used else ", and no sample shows it in use."
    else:
        words = (f"{percent(samples, total)} of CPU time goes to importing modules",)
        by_package = Counter[str]()
        for _, imported in stages.lines[:_NAMED_LINES]:
            if name := _package_of(imported):
                by_package[name] += imported.samples
        parts = [f"{duration(count * interval_ns)} for {name}" for name, count in by_package.most_common()]
        detail = f"That is {duration(samples * interval_ns)}{': ' * bool(parts)}{in_words(parts)}."
        if package and not is_used:
            detail += f" No sample shows {package} in use."
    weight = _weight(bundle, selection, samples) * (_IN_USE if is_used else 1)
    detail += " Import a module inside the function that needs it, and other runs will not pay for it."
    evidence = evidence_at(bundle, line, "cpu") if line else Evidence("functions", "cpu")
    yield Finding("importing", "CPU", weight, words, detail, evidence)


def _weight(bundle: Bundle, selection: Selection, samples: int) -> float:
    """On the scale of the lines that compute and those that wait."""
    return min(samples * bundle.recording.interval_ns / max(account_of(bundle, selection).work_ns, 1), 1)


def _package_of(line: Imported) -> str | None:
    """The package that has most of a line's time."""
    by_package: dict[str, int] = {}
    for module, imported in line.modules.items():
        package = module.partition(".")[0]
        by_package[package] = by_package.get(package, 0) + imported.samples
    return next((package for package, samples in by_package.items() if 2 * samples > line.samples), None)


@Narrowing
def shutting_down(bundle: Bundle, selection: Selection) -> Iterator[Finding]:
    stages = stages_of(bundle, selection)
    samples, total = stages.samples[Stage.ENDING], stages.samples.total()
    if (time_ns := samples * bundle.recording.interval_ns) >= LEAST_NS and samples >= _SHARE * total:
        yield Finding(
            "shutting-down",
            "CPU",
            _weight(bundle, selection, samples),
            (f"{percent(samples, total)} of CPU time goes to the interpreter's shutdown",),
            f"That is {duration(time_ns)}, after the program's last line. Python runs atexit handlers, then "
            "frees the objects that are left one by one. os._exit skips both, and the flushing of files too.",
            Evidence("functions", "cpu", SHUTTING_DOWN),
        )


RULES = (importing, shutting_down)
