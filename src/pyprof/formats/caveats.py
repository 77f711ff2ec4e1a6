"""What a reader must know before trusting a recording's figures, as sentences."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from pyprof.analysis import usage
from pyprof.bundle.model import Drop, Notice, Process
from pyprof.bundle.reader import Bundle
from pyprof.text import printable
from pyprof.units import counted, duration, share

_CAUSES = {
    Drop.OVERFLOW: "a buffer was full",
    Drop.THROTTLED: "the kernel held the rate down",
    Drop.LATE: "the thread ran on before it was read",
    Drop.UNREADABLE: "the stack could not be read",
}
_NAMED_PROCESSES = 4
_NOTICED_SAMPLES, _NOTICED_SHARE = 5, 0.005
"""A smaller loss is within the noise of every figure. It still has its row, and its count in the JSON."""


def caveats(bundle: Bundle) -> list[str]:
    """For the whole recording: that it is incomplete, that samples were dropped, and its warnings."""
    sentences = _incomplete(bundle) + _losses(bundle)
    if bundle.dropped:
        reasons: Counter[Drop] = Counter()
        for drop in bundle.dropped:
            reasons[drop.reason] += drop.samples
        sentences += _dropped(reasons, usage.running_ns(bundle) // bundle.recording.interval_ns)
    return sentences + _warnings(bundle.warnings, bundle.process_by_id if len(bundle.processes) > 1 else {})


def process_caveats(bundle: Bundle, process: Process) -> list[str]:
    """The caveats that bear on one process."""
    sentences = _incomplete(bundle) + _losses(bundle)
    reasons = usage.dropped(bundle, process)
    unowned = Counter({drop.reason: drop.samples for drop in bundle.dropped if drop.process is None})
    if len(bundle.processes) == 1:
        reasons, unowned = reasons + unowned, Counter()
    if reasons:
        whole = usage.intervals(bundle, process)
        if len(bundle.processes) == 1:
            whole = usage.running_ns(bundle) // bundle.recording.interval_ns
        sentences += _dropped(reasons, whole)
    if unowned.total() >= _NOTICED_SAMPLES:
        lost = counted(unowned.total(), "sample")
        sentences.append(f"The recording dropped {lost} of unknown processes: {_causes(unowned)}.")
    notices = [notice for notice in bundle.warnings if notice.process in (None, process.id)]
    return sentences + _warnings(notices, {})


def _incomplete(bundle: Bundle) -> list[str]:
    if bundle.recording.complete:
        return []
    sentence = (
        "The recording is incomplete: pyprof was cut short, or is still recording. "
        f"These figures cover {duration(bundle.recording.duration_ns)}."
    )
    named = (each for each in bundle.catalog if each.name in bundle.manifest.instruments)
    if copied := [f"-{each.name}" for each in named if each.copied_now_and_then]:
        sentence += f" Those of {', '.join(copied)} can end seconds earlier, in a large or busy program."
    if bundle.is_windowed:
        sentence += " Each process's totals are those of its whole run, not of the window."
    return [sentence]


def _losses(bundle: Bundle) -> list[str]:
    return [sentence for losses in bundle.parts("caveats").values() for sentence in losses(bundle)]


def _dropped(reasons: Counter[Drop], whole: int) -> list[str]:
    lost = reasons.total()
    if lost < max(_NOTICED_SAMPLES, _NOTICED_SHARE * whole):
        return []
    sentence = (
        f"{counted(lost, 'sample')} ({share(lost, max(whole, lost))}) were dropped: {_causes(reasons)}."
    )
    too_fast = reasons[Drop.OVERFLOW] or reasons[Drop.THROTTLED]
    return [f"{sentence} A longer -I drops fewer." if too_fast else sentence]


def _causes(reasons: Counter[Drop]) -> str:
    if len(reasons) == 1:
        return _CAUSES[next(iter(reasons))]
    return ", ".join(f"{_CAUSES[reason]} ({samples:,})" for reason, samples in reasons.most_common())


def _warnings(notices: Iterable[Notice], named: Mapping[int, Process]) -> list[str]:
    """A message that many processes share is given once, also where each of them has its own name in it."""
    alike: defaultdict[str, list[Notice]] = defaultdict(list)
    for notice in notices:
        process = None if notice.process is None else named.get(notice.process)
        who = process and f"{process.name} (pid {process.pid})"
        alike[notice.message.replace(who, "each") if who else notice.message].append(notice)
    sentences = []
    for shared, some in alike.items():
        processes = list({each.process for each in some if each.process is not None and named})
        sentences.append(_naming(processes) + printable(shared if len(processes) > 1 else some[0].message))
    return sentences


def _naming(processes: list[int]) -> str:
    if not processes:
        return ""
    named = ", ".join(map(str, sorted(processes)[:_NAMED_PROCESSES]))
    others = f" and {len(processes) - _NAMED_PROCESSES:,} more" if len(processes) > _NAMED_PROCESSES else ""
    return f"{'Process' if len(processes) == 1 else 'Processes'} {named}{others}: "
