"""The tables of the program's own functions and lines, with their CPU time and their waiting."""

from collections import Counter
from collections.abc import Sequence

from pyprof import layout
from pyprof.analysis import code_names
from pyprof.analysis.findings import percent, source_of
from pyprof.bundle.model import Frame, Function, Kind, is_unknown_time
from pyprof.bundle.reader import Bundle
from pyprof.instruments.time.account import Account, Cost
from pyprof.instruments.time.wait_roles import Role, as_verb
from pyprof.units import duration, share

_LEAST_SHARE = 0.005
_NOTABLE_PART = 0.1
_NAME_WIDTH = 30
_SOURCE_WIDTH = 56


def functions(account: Account, most: int, with_packages: bool = True) -> list[str]:
    """The largest, with the program's own first. Time with none of its code in the stack goes by package."""
    costs = [(key, cost, "") for key, cost in account.functions.items()]
    costs += [(name, Cost(time_ns), "idle threads spinning") for name, time_ns in account.spinning.items()]
    costs = [each for each in costs if with_packages or not isinstance(each[0], str)]
    costs.sort(key=lambda each: -each[1].total_ns)
    chosen = [each for each in costs[:most] if _is_notable(account, each[1])]
    names = layout.clipped_apart((key.name for key, _, _ in chosen if not isinstance(key, str)), _NAME_WIDTH)
    own = [
        (*_figures(account, cost), names[key.name], _where(account, key), _inside(cost))
        for key, cost, _ in chosen
        if not isinstance(key, str)
    ]
    packages = [
        (
            *_figures(account, cost),
            key,
            "not your code" * (bool(own) and not _is_unknown(key)),
            note or _inside(cost, key),
        )
        for key, cost, note in chosen
        if isinstance(key, str)
    ]
    titles = ("CPU", "", "Waiting", "Your code" if own else "Package", "Where", "Of which")
    rows = own + packages
    # A second clause is left out rather than cut short.
    cut = [line.rstrip().endswith("…") for line in _table(">>><<<", titles, rows, account)[1:]]
    rows = [
        (*row[:-1], row[-1].partition(", ")[0]) if is_cut else row
        for row, is_cut in zip(rows, cut, strict=True)
    ]
    return _table(">>><<<", titles, rows, account)


def inferred(account: Account) -> str | None:
    if not (time_ns := account.inferred_ns.total()):
        return None
    return f"Inferred: {duration(time_ns)} on libraries' own threads counts for the calls then in progress."


def outside(account: Account) -> str | None:
    """The CPU time that is in no row of the program's own, as a sentence."""
    parts = Counter({key: cost.cpu_ns for key, cost in account.functions.items() if isinstance(key, str)})
    parts = Counter({name: time_ns for name, time_ns in parts.items() if not _is_unknown(name)})
    parts.update({f"{name}'s idle threads spinning": time_ns for name, time_ns in account.spinning.items()})
    named = [
        f"{name} {share(time_ns, account.cpu_ns)}"
        for name, time_ns in parts.most_common(6)
        if time_ns and time_ns >= _LEAST_SHARE * account.cpu_ns
    ]
    if not named:
        return None
    return f"Outside your code: {share(parts.total(), account.cpu_ns)} of CPU time ({', '.join(named)})."


def without_stack(account: Account) -> str | None:
    time_ns = sum(
        cost.cpu_ns for key, cost in account.functions.items() if isinstance(key, str) and _is_unknown(key)
    )
    if not time_ns or time_ns < _LEAST_SHARE * account.cpu_ns:
        return None
    return f"{share(time_ns, account.cpu_ns)} of CPU time has no stack, and may belong to any line."


def _is_unknown(name: str) -> bool:
    return is_unknown_time(Function(Kind.MARKER, name))


def lines(bundle: Bundle, account: Account, most: int) -> list[str]:
    numbered = [(frame, cost) for frame, cost in account.lines.items() if frame.line]
    rows = [
        (
            *_figures(account, cost),
            code_names.named(frame)[1],
            layout.clipped(source_of(bundle, frame).replace("\t", " ") or frame.function.name, _SOURCE_WIDTH),
        )
        for frame, cost in numbered[:most]
        if _is_notable(account, cost)
    ]
    return _table(">>><<", ("CPU", "", "Waiting", "Line", ""), rows, account)


def _table(
    alignments: str, titles: tuple[str, ...], rows: Sequence[tuple[str, ...]], account: Account
) -> list[str]:
    """Without the columns that would be empty."""
    if not rows:
        return []
    kept = [n for n in range(len(titles)) if any(row[n] for row in rows) and (n != 2 or account.waits)]
    cells = [[row[n] for n in kept] for row in [titles, *rows]]
    return layout.table("".join(alignments[n] for n in kept), cells)


def _is_notable(account: Account, cost: Cost) -> bool:
    return cost.total_ns >= _LEAST_SHARE * account.work_ns


def _figures(account: Account, cost: Cost) -> tuple[str, str, str]:
    cpu = (share(cost.cpu_ns, account.cpu_ns), duration(cost.cpu_ns)) if cost.cpu_ns else ("-", "-")
    return *cpu, duration(cost.waiting_ns) if cost.waiting_ns else "-"


def _where(account: Account, function: Function) -> str:
    """Its costliest line."""
    return code_names.named(next(iter(account.lines_of(function)), Frame(function)))[1]


def _inside(cost: Cost, itself: str = "") -> str:
    """The libraries that its CPU time is in, and what it waits for: the larger first."""
    parts = [
        (time_ns, f"{library} {percent(time_ns, cost.cpu_ns)}")
        for library, time_ns in cost.libraries.most_common(2)
        if time_ns >= _NOTABLE_PART * cost.total_ns and library != itself
    ]
    if is_inferred := cost.inferred_ns >= max(_NOTABLE_PART * cost.cpu_ns, 1):
        parts = [(cost.total_ns, f"{parts[0][1] if parts else 'its threads'} (inferred)"), *parts[1:]]
    for (role, reason), time_ns in cost.waits.most_common(1):
        if time_ns >= _NOTABLE_PART * cost.total_ns and not (is_inferred and role is Role.IN_LIBRARY):
            parts.append((time_ns, as_verb(role, reason)))
    return ", ".join(text for _, text in sorted(parts, reverse=True)[:2])
