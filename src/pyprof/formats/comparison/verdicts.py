"""What --fail-above says of a comparison."""

from pyprof.analysis import code_names
from pyprof.analysis.comparison import Comparison, Total
from pyprof.analysis.noise import Change
from pyprof.descriptor import Unit
from pyprof.formats.comparison.tables import amount, growth, percent

_ONE_RUN = (
    "One run a side cannot show how much the time varies by itself. To have that measured, record five of "
    "each in turn, and give quoted wildcards: pyprof compare 'before*.dtps' 'after*.dtps'"
)


def verdict(comparison: Comparison, limit_percent: float) -> list[str]:
    """A sentence for each total that is past the limit, or one that says that none is."""
    limit = f"{limit_percent:g}%"
    if failures := comparison.failures(limit_percent):
        is_unmeasured = comparison.runs == (1, 1) and any(each.unit is Unit.SAMPLES for each in failures)
        return [*(_failure(total, limit) for total in failures), *[_ONE_RUN] * is_unmeasured]
    remedy = "record for longer" if comparison.runs == (1, 1) else "record more runs"
    sentences = [f"Passed: no total has clearly grown by more than {limit}."]
    for total in (each for each in comparison.totals if each.judged):
        change = total.change
        if change.is_past(limit_percent):
            sentences.append(f"{total.title} is past the limit, but within noise: {remedy} to tell.")
        elif (
            total.name == "cpu"
            and 100 * (change.growth + change.noise) > 2 * limit_percent * change.before > 0
        ):
            sentences.append(
                f"{total.title} is known only to ±{change.noise / change.before:.0%}, which could hide a "
                f"growth: {remedy} to tell."
            )
    return [" ".join(sentences)]


def _failure(total: Total, limit: str) -> str:
    change, unit = total.change, total.unit
    if change.is_real or not total.inferred:
        sentence = (
            f"FAILED: {total.title} went from {amount(change.before, unit)} to {amount(change.after, unit)} "
            f"({percent(change)}), and the limit is {limit}."
        )
    else:
        sentence = (
            f"FAILED: {total.title} grew by {percent(total.inferred).lstrip('+')}, and the limit is {limit}. "
            "The machine's speed varied, so this is inferred from one function's growth against the others."
        )
    if not (culprit := total.culprit):
        return sentence
    place = code_names.place(culprit.function)
    return (
        f"{sentence} The largest growth is in {culprit.function.name}{f' ({place})' if place else ''}: "
        f"{growth(Change(0, culprit.growth, 0), unit)}."
    )
