"""CPU time and waiting, charged to the program's own lines or, where a stack has none, to a package."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from pyprof.analysis import code_names, usage
from pyprof.analysis.attribution import Attribution, Sign, attributions_of
from pyprof.analysis.blame import blame_of
from pyprof.analysis.profile import weights_of
from pyprof.analysis.selection import Selection, selected_processes
from pyprof.bundle.model import Frame, Function, Kind, Process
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

Place = Frame | str
"""One of the program's own lines, or else the name of a package."""


@dataclass
class Cost:
    """All times are sums over threads."""

    cpu_ns: int = 0
    inferred_ns: int = 0
    """The part of `cpu_ns` that a library's threads used."""
    libraries: Counter[str] = field(default_factory=Counter)
    """The parts of `cpu_ns` that were used in libraries."""
    callees: Counter[Frame] = field(default_factory=Counter)
    """The same, by `Attribution.callee`."""
    waits: Counter[tuple[Role, Reason]] = field(default_factory=Counter)

    @property
    def waiting_ns(self) -> int:
        return self.waits.total()

    @property
    def total_ns(self) -> int:
        return self.cpu_ns + self.waiting_ns

    def add(self, other: "Cost") -> None:
        self.cpu_ns += other.cpu_ns
        self.inferred_ns += other.inferred_ns
        self.libraries.update(other.libraries)
        self.callees.update(other.callees)
        self.waits.update(other.waits)


@dataclass
class Account:
    places: defaultdict[Place, Cost] = field(default_factory=lambda: defaultdict(Cost))
    spinning: Counter[str] = field(default_factory=Counter)
    """By package, the CPU time of pool threads that had no work."""
    pool_samples: Counter[int] = field(default_factory=Counter)
    """By stack, the samples of pools that a filter of stacks keeps only for the calls that they served."""
    waits: list[PlacedWait] = field(default_factory=list)
    holding_up_ns: defaultdict[tuple[Place, Reason], float] = field(
        default_factory=lambda: defaultdict(float)
    )
    """The time of blocked threads, less that in which their process went on with its work regardless."""
    awaited_ns: defaultdict[Frame, float] = field(default_factory=lambda: defaultdict(float))
    """The same for suspended tasks."""

    @cached_property
    def cpu_ns(self) -> int:
        return sum(cost.cpu_ns for cost in self.places.values()) + self.spinning.total()

    @cached_property
    def work_ns(self) -> float:
        """What findings are weighed against, so that computing and waiting compare."""
        return self.cpu_ns + sum(self.holding_up_ns.values()) + sum(self.awaited_ns.values())

    @cached_property
    def functions(self) -> dict[Function | str, Cost]:
        """The program's own functions, and the packages, by falling total."""
        costs: dict[Function | str, Cost] = defaultdict(Cost)
        for place, cost in self.places.items():
            costs[place if isinstance(place, str) else place.function].add(cost)
        return dict(sorted(costs.items(), key=lambda pair: -pair[1].total_ns))

    def lines_of(self, function: Function) -> dict[Frame, Cost]:
        return {place: cost for place, cost in self.lines.items() if place.function == function}

    @cached_property
    def lines(self) -> dict[Frame, Cost]:
        """By falling total."""
        own = [(place, cost) for place, cost in self.places.items() if not isinstance(place, str)]
        return dict(sorted(own, key=lambda pair: -pair[1].total_ns))

    def waiting(self, *roles: Role) -> list[PlacedWait]:
        return [each for each in self.waits if each.role in roles]


def account_of(bundle: Bundle, selection: Selection) -> Account:
    return _summed(bundle, tuple(each.id for each in selected_processes(bundle, selection)), selection.scope)


def life_ns(bundle: Bundle, process: Process, scope: Scope) -> int:
    """How long a process ran in a scope's period."""
    start_ns = max(process.start_ns, bundle.recording.start_ns)
    end_ns = min(start_ns + usage.lifetime_ns(bundle, process), scope.period.end_ns)
    return max(end_ns - max(start_ns, scope.period.start_ns), 0)


def place_of(bundle: Bundle, stack: int) -> Place:
    found = attributions_of(bundle).of(stack)
    if found.line:
        return found.line
    if Sign.IMPORTS in found.signs:
        return IMPORTS
    if found.library:
        return found.library
    function = blame_of(bundle).frame(stack).function
    return function.name if function.kind is Kind.MARKER else code_names.package(function)


@per_bundle
def _summed(bundle: Bundle, processes: tuple[int, ...], scope: Scope) -> Account:
    if len(processes) == 1:
        return _of_process(bundle, bundle.process_by_id[processes[0]], scope)
    whole = Account()
    for part in (_summed(bundle, (process,), scope) for process in processes):
        for place, cost in part.places.items():
            whole.places[place].add(cost)
        for key, time_ns in part.holding_up_ns.items():
            whole.holding_up_ns[key] += time_ns
        for line, time_ns in part.awaited_ns.items():
            whole.awaited_ns[line] += time_ns
        whole.spinning.update(part.spinning)
        whole.pool_samples.update(part.pool_samples)
        whole.waits += part.waits
    return whole


def _of_process(bundle: Bundle, process: Process, scope: Scope) -> Account:
    account, lived_ns = Account(), life_ns(bundle, process, scope)
    pool_images = _add_samples(account, bundle, process, scope)
    waits = placed(bundle, process, _waits(bundle, process, scope), pool_images, lived_ns)
    waits = with_keep_alive(waits, sum(cost.cpu_ns for cost in account.places.values()), lived_ns)
    if scope.span is not None:  # The program has said that this time is work.
        waits = [
            replace(each, role=Role.BLOCKED) if each.role is Role.IDLE and each.found.line else each
            for each in waits
        ]
    account.waits = [each for each in waits if scope.has_stack(each.waited.stack)]
    background = _background_share(waits, lived_ns) if scope.threads is None and scope.span is None else 1
    for each in account.waiting(Role.BLOCKED, Role.JOINING, Role.IN_LIBRARY, Role.GIL):
        place, reason, time_ns = place_of(bundle, each.waited.stack), each.waited.reason, each.waited.time_ns
        account.places[place].waits[each.role, reason] += time_ns
        if each.role is Role.BLOCKED:
            account.holding_up_ns[place, reason] += time_ns * (1 if each.is_main else background)
    if bundle.ran(THREAD_STATES):
        _add_awaits(account, awaited_ns(bundle, process, scope, lived_ns), waits)
    return account


def _add_awaits(account: Account, awaited: Counter[Frame], waits: Iterable[PlacedWait]) -> None:
    """Tasks, however many, hold a process up only while its event loop has nothing else to do."""
    free_ns = sum(each.waited.time_ns for each in waits if each.is_main and each.role is Role.IDLE)
    for line, time_ns in awaited.items():
        account.places[line].waits[Role.AWAITING, Reason.OTHER] += time_ns
        account.awaited_ns[line] += time_ns * min(free_ns / awaited.total(), 1)


def _add_samples(account: Account, bundle: Bundle, process: Process, scope: Scope) -> set[str]:
    """Gives the native files whose own threads did work."""
    of, interval_ns = attributions_of(bundle).of, bundle.recording.interval_ns
    # A pool's stack is kept or left out by that of the call which it works for.
    [samples] = weights_of(
        bundle, Selection("cpu", frozenset({process.id}), scope=replace(scope, stacks=None))
    )
    alike: dict[tuple[Attribution, bool], dict[int, int]] = defaultdict(dict)
    for stack, count in samples.items():
        if (found := of(stack)).line or found.library:
            alike[found, scope.has_stack(stack)][stack] = count
        elif scope.has_stack(stack):
            _charge(account, bundle, stack, count * interval_ns)
    pool_images: set[str] = set()
    for (found, is_wanted), stacks in alike.items():
        time_ns, shares = sum(stacks.values()) * interval_ns, {NO_CALLER: 1.0}
        if library_threads.is_spinning(found):
            account.spinning.update({found.library: time_ns} if is_wanted else {})
            continue
        if library_threads.is_pool_work(found) and process.python_version:
            pool_images |= found.images
            shares = dict(
                library_threads.callers(bundle, scope.period).get((process.id, found.images), shares)
            )
        left = shares.pop(NO_CALLER, 0)
        if left and is_wanted:
            _charge(account, bundle, next(iter(stacks)), round(time_ns * left))
        shares = {caller: share for caller, share in shares.items() if is_wanted or scope.has_stack(caller)}
        for caller, share in shares.items():
            part_ns = round(time_ns * share)
            _charge(account, bundle, caller, part_ns).inferred_ns += part_ns
        if shares and not is_wanted:
            kept = sum(shares.values())
            kept_ns = {stack: round(count * interval_ns * kept) for stack, count in stacks.items()}
            account.pool_samples.update(in_samples(kept_ns, interval_ns))
    return pool_images


def _charge(account: Account, bundle: Bundle, stack: int, time_ns: int) -> Cost:
    found, cost = attributions_of(bundle).of(stack), account.places[place_of(bundle, stack)]
    cost.cpu_ns += time_ns
    if Sign.IMPORTS in found.signs:
        cost.libraries[IMPORTS] += time_ns
    elif found.callee:
        cost.libraries[found.library] += time_ns
        cost.callees[found.callee] += time_ns
    return cost


def _waits(bundle: Bundle, process: Process, scope: Scope) -> Sequence[Waited]:
    if not bundle.ran(THREAD_STATES):
        return ()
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
