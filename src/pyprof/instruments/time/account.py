"""CPU time and waiting, charged to the program's own lines or, where a stack has none, to a package."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from pyprof.analysis import usage
from pyprof.analysis.attribution import Attribution, Attributions, Sign, attributions_of
from pyprof.analysis.profile import weights_of
from pyprof.analysis.selection import Selection, selected_processes
from pyprof.bundle.model import Frame, Function, Process
from pyprof.bundle.reader import Bundle, per_bundle
from pyprof.bundle.scope import Scope
from pyprof.instruments.spans.tables import SpanTables
from pyprof.instruments.time import THREAD_STATES, library_threads
from pyprof.instruments.time.analysis import in_samples
from pyprof.instruments.time.awaits import awaited_ns
from pyprof.instruments.time.library_threads import NO_CALLER
from pyprof.instruments.time.rows import Reason
from pyprof.instruments.time.tables import Waited, WaitTables
from pyprof.instruments.time.wait_roles import PlacedWait, Role, placed, with_keep_alive

IMPORTS = "imports"
_LEAST_BACKGROUND_SHARE = 0.1
_MOST_FUNCTIONS = 2000
"""Of the program's own. Any other has under 0.05% of its CPU time, which no table or finding shows."""

Place = Frame | str
"""One of the program's own lines, or else the name of a package."""


class _Charge(NamedTuple):
    found: Attribution
    cpu_ns: int
    inferred_ns: int = 0
    waiting_ns: int = 0
    wait: tuple[Role, Reason] | None = None


class Cost:
    """All times are sums over threads."""

    def __init__(self, cpu_ns: int = 0) -> None:
        self.cpu_ns, self.waiting_ns = cpu_ns, 0
        self.inferred_ns = 0
        """The part of `cpu_ns` that a library's threads used."""
        self._charges: list[_Charge] = []
        """Of thousands of costs only a few are shown, so their parts are added up on demand."""

    @property
    def total_ns(self) -> int:
        return self.cpu_ns + self.waiting_ns

    def add(self, charge: _Charge) -> None:
        self.cpu_ns += charge.cpu_ns
        self.inferred_ns += charge.inferred_ns
        self.waiting_ns += charge.waiting_ns
        self._charges.append(charge)

    @cached_property
    def libraries(self) -> Counter[str]:
        """The parts of `cpu_ns` that were used in libraries."""
        parts: Counter[str] = Counter()
        for each in self._charges:
            if Sign.IMPORTS in each.found.signs:
                parts[IMPORTS] += each.cpu_ns
            elif each.found.callee:
                parts[each.found.library] += each.cpu_ns
        return +parts

    @cached_property
    def callees(self) -> Counter[Frame]:
        """The same but for imports, by `Attribution.callee`."""
        parts: Counter[Frame] = Counter()
        for each in self._charges:
            if each.found.callee and Sign.IMPORTS not in each.found.signs:
                parts[each.found.callee] += each.cpu_ns
        return +parts

    @cached_property
    def waits(self) -> Counter[tuple[Role, Reason]]:
        parts: Counter[tuple[Role, Reason]] = Counter()
        for each in self._charges:
            if each.wait:
                parts[each.wait] += each.waiting_ns
        return parts


@dataclass
class Account:
    attributions: Attributions
    running_ns: Counter[int] = field(default_factory=Counter)
    """By the number of an attribution."""
    inferred_ns: Counter[int] = field(default_factory=Counter)
    """The same for what libraries' threads did for it."""
    spinning: Counter[str] = field(default_factory=Counter)
    """By package, the CPU time of pool threads that had no work."""
    pool_samples: Counter[int] = field(default_factory=Counter)
    """By stack, the samples of pools that a filter of stacks keeps only for the calls that they served."""
    waits: list[PlacedWait] = field(default_factory=list)
    suspended_ns: Counter[Frame] = field(default_factory=Counter)
    """Of tasks."""
    holding_up_ns: Counter[tuple[Place, Reason]] = field(default_factory=Counter)
    """The time of blocked threads, less that in which their process went on with its work regardless."""
    awaited_ns: Counter[Frame] = field(default_factory=Counter)
    """The same for suspended tasks."""

    def add(self, other: "Account") -> None:
        self.running_ns.update(other.running_ns)
        self.inferred_ns.update(other.inferred_ns)
        self.spinning.update(other.spinning)
        self.pool_samples.update(other.pool_samples)
        self.waits += other.waits
        self.suspended_ns.update(other.suspended_ns)
        self.holding_up_ns.update(other.holding_up_ns)
        self.awaited_ns.update(other.awaited_ns)

    @cached_property
    def cpu_ns(self) -> int:
        return self.running_ns.total() + self.inferred_ns.total() + self.spinning.total()

    @cached_property
    def work_ns(self) -> int:
        """What findings are weighed against, so that computing and waiting compare."""
        return self.cpu_ns + self.holding_up_ns.total() + self.awaited_ns.total()

    @cached_property
    def kept_share(self) -> float:
        """Of the CPU time, the part whose samples were not dropped. Those that were are like any others."""
        costs = ((key, cost) for key, cost in self.functions.items() if isinstance(key, str))
        return 1 - sum(cost.cpu_ns for key, cost in costs if key.startswith("[dropped: ")) / max(
            self.cpu_ns, 1
        )

    @cached_property
    def imports_ns(self) -> int:
        return sum(time_ns for number, time_ns in self._cpu_parts() if self.attributions.imports(number))

    @cached_property
    def own_cpu_ns(self) -> int:
        own_function = self.attributions.own_function
        return sum(time_ns for number, time_ns in self._cpu_parts() if own_function(number) is not None)

    @cached_property
    def functions(self) -> dict[Function | str, Cost]:
        """Own functions, but for the slightest of thousands, and the packages, by falling total."""
        costs: dict[Function | str, Cost] = defaultdict(Cost)
        for charge in self._charges:
            line = charge.found.line
            costs[line.function if line else _package(charge.found)].add(charge)
        return dict(sorted(costs.items(), key=lambda pair: -pair[1].total_ns))

    @cached_property
    def has_own_code(self) -> bool:
        return any(each.found.line for each in self._charges)

    @cached_property
    def lines(self) -> dict[Frame, Cost]:
        """The program's own, by falling total."""
        return _by_line(self._charges)

    def lines_of(self, function: Function) -> dict[Frame, Cost]:
        return _by_line(self.functions[function]._charges)

    def waiting(self, *roles: Role) -> list[PlacedWait]:
        return [each for each in self.waits if each.role in roles]

    def _cpu_parts(self) -> Iterable[tuple[int, int]]:
        return itertools.chain(self.running_ns.items(), self.inferred_ns.items())

    @cached_property
    def _charges(self) -> list[_Charge]:
        waits, numbered = self._wait_charges(), self.attributions.numbered
        running, inferred = self.running_ns.items(), self.inferred_ns.items()
        is_kept = self._without_slight({each.found.line.function for each in waits if each.found.line})
        return [
            *(_Charge(numbered(number), time_ns) for number, time_ns in running if is_kept(number)),
            *(_Charge(numbered(number), time_ns, time_ns) for number, time_ns in inferred if is_kept(number)),
            *waits,
        ]

    def _without_slight(self, waiting: set[Function]) -> Callable[[int], bool]:
        """A test of an attribution's number. Of own functions, the costliest pass, and any that waits."""
        if len(self.running_ns) + len(self.inferred_ns) <= _MOST_FUNCTIONS:
            return lambda _: True
        own_function, function = self.attributions.own_function, self.attributions.function
        totals_ns: Counter[int] = Counter()
        for number, time_ns in self._cpu_parts():
            if (own := own_function(number)) is not None:
                totals_ns[own] += time_ns
        kept: set[int | None] = {None, *(own for own, _ in totals_ns.most_common(_MOST_FUNCTIONS))}
        kept.update(own for own in totals_ns if waiting and function(own) in waiting)
        return lambda number: own_function(number) in kept

    def _wait_charges(self) -> list[_Charge]:
        charges = []
        for each in self.waiting(Role.BLOCKED, Role.JOINING, Role.IN_LIBRARY, Role.GIL):
            charges.append(_Charge(each.found, 0, 0, each.waited.time_ns, (each.role, each.waited.reason)))
        for line, time_ns in self.suspended_ns.items():
            found = Attribution(line, "", None, True, frozenset(), Sign.NONE)
            charges.append(_Charge(found, 0, 0, time_ns, (Role.AWAITING, Reason.OTHER)))
        return charges


def _by_line(charges: Iterable[_Charge]) -> dict[Frame, Cost]:
    costs: dict[Frame, Cost] = defaultdict(Cost)
    for charge in charges:
        if charge.found.line:
            costs[charge.found.line].add(charge)
    return dict(sorted(costs.items(), key=lambda pair: -pair[1].total_ns))


def account_of(bundle: Bundle, selection: Selection) -> Account:
    return _summed(bundle, tuple(each.id for each in selected_processes(bundle, selection)), selection.scope)


def life_ns(bundle: Bundle, process: Process, scope: Scope) -> int:
    """How long a process ran in a scope's period."""
    start_ns = max(process.start_ns, bundle.recording.start_ns)
    end_ns = min(start_ns + usage.lifetime_ns(bundle, process), scope.period.end_ns)
    return max(end_ns - max(start_ns, scope.period.start_ns), 0)


def place_of(found: Attribution) -> Place:
    return found.line or _package(found)


def _package(found: Attribution) -> str:
    return IMPORTS if Sign.IMPORTS in found.signs else found.library


@per_bundle
def _summed(bundle: Bundle, processes: tuple[int, ...], scope: Scope) -> Account:
    if len(processes) == 1:
        return _of_process(bundle, bundle.process_by_id[processes[0]], scope)
    whole = Account(attributions_of(bundle))
    for process in processes:
        whole.add(_summed(bundle, (process,), scope))
    return whole


def _of_process(bundle: Bundle, process: Process, scope: Scope) -> Account:
    account, lived_ns = Account(attributions_of(bundle)), life_ns(bundle, process, scope)
    pool_images = _add_samples(account, bundle, process, scope)
    if not bundle.ran(THREAD_STATES):
        return account
    waits = placed(bundle, process, _waits(bundle, process, scope), pool_images, lived_ns)
    waits = with_keep_alive(waits, account.cpu_ns - account.spinning.total(), lived_ns)
    if scope.span is not None:  # The program has said that this time is work.
        waits = [
            each._replace(role=Role.BLOCKED) if each.role is Role.IDLE and each.found.line else each
            for each in waits
        ]
    account.waits = [each for each in waits if scope.has_stack(each.waited.stack)]
    background = _background_share(waits, lived_ns) if scope.threads is None and scope.span is None else 1
    for each in account.waiting(Role.BLOCKED):
        time_ns = round(each.waited.time_ns * (1 if each.is_main else background))
        account.holding_up_ns[place_of(each.found), each.waited.reason] += time_ns
    # Tasks, however many, hold a process up only while its event loop has nothing else to do.
    account.suspended_ns = suspended_ns = awaited_ns(bundle, process, scope, lived_ns)
    free_ns = sum(each.waited.time_ns for each in waits if each.is_main and each.role is Role.IDLE)
    share = min(free_ns / max(suspended_ns.total(), 1), 1)
    account.awaited_ns.update({line: round(time_ns * share) for line, time_ns in suspended_ns.items()})
    return account


def _add_samples(account: Account, bundle: Bundle, process: Process, scope: Scope) -> set[str]:
    """Gives the native files whose own threads did work."""
    attributions, interval_ns = account.attributions, bundle.recording.interval_ns
    # A pool's stack is kept or left out by that of the call which it works for.
    unfiltered = Selection("cpu", frozenset({process.id}), scope=scope._replace(stacks=None))
    [samples] = weights_of(bundle, unfiltered)
    pools: dict[tuple[int, bool], dict[int, int]] = defaultdict(dict)
    for stack, count in samples.items():
        number, is_wanted = attributions.number_of(stack), scope.has_stack(stack)
        if attributions.is_native_only(number):
            pools[number, is_wanted][stack] = count
        elif is_wanted:
            account.running_ns[number] = account.running_ns.get(number, 0) + count * interval_ns
    pool_images: set[str] = set()
    served: dict[tuple[frozenset[str], bool], dict[int, int]] = defaultdict(dict)
    for (number, is_wanted), stacks in pools.items():
        found, time_ns = attributions.numbered(number), sum(stacks.values()) * interval_ns
        if library_threads.is_spinning(found):
            account.spinning.update({found.library: time_ns} if is_wanted else {})
            continue
        shares: Mapping[int, float] = {}
        if process.python_version:
            pool_images |= found.images
            shares = library_threads.callers(bundle, scope.period).get((process.id, found.images), {})
        if is_wanted and (left := shares.get(NO_CALLER, 0) if shares else 1):
            account.running_ns[number] += round(time_ns * left)
        if shares:
            served[found.images, is_wanted].update(stacks)
    for (images, is_wanted), stacks in served.items():
        shares = library_threads.callers(bundle, scope.period)[process.id, images]
        time_ns, kept = sum(stacks.values()) * interval_ns, 0.0
        for caller, share in shares.items():
            if caller != NO_CALLER and (is_wanted or scope.has_stack(caller)):
                account.inferred_ns[attributions.number_of(caller)] += round(time_ns * share)
                kept += share
        if not is_wanted:
            kept_ns = {stack: round(count * interval_ns * kept) for stack, count in stacks.items()}
            account.pool_samples.update(in_samples(kept_ns, interval_ns))
    return pool_images


def _waits(bundle: Bundle, process: Process, scope: Scope) -> Sequence[Waited]:
    tables = bundle.tables(WaitTables)
    if scope.span is None:
        return [
            each for each in tables.within(scope.period).get(process.id, ()) if scope.has_thread(each.thread)
        ]
    around, threads = bundle.tables(SpanTables).around, sorted(bundle.threads_in(process, scope))
    return [
        each
        for thread in threads
        for each in tables.inside(thread, around(bundle.thread_by_id[thread], scope.span), scope.period)
    ]


def _background_share(waits: Iterable[PlacedWait], lived_ns: int) -> float:
    """Other threads, however many, hold a process up only while its main thread has nothing to do."""
    free_ns = blocked_ns = 0
    for each in waits:
        if each.is_main and each.role in (Role.IDLE, Role.JOINING):
            free_ns += each.waited.time_ns
        elif not each.is_main and each.role is Role.BLOCKED:
            blocked_ns += each.waited.time_ns
    return min(max(free_ns, _LEAST_BACKGROUND_SHARE * lived_ns) / max(blocked_ns, 1), 1)
