"""What each rank did in MPI, and the sums of that over a job."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from pyprof.analysis.comparison import Total
from pyprof.analysis.difference import Run, Side
from pyprof.analysis.noise import Amount, Change
from pyprof.bundle.parallel import no_collections
from pyprof.bundle.reader import Bundle, per_bundle
from pyprof.descriptor import Unit
from pyprof.instruments.mpi import MPI
from pyprof.instruments.mpi.delays import Delay, Delays
from pyprof.instruments.mpi.rows import CallKind, MpiTotal
from pyprof.instruments.mpi.tables import RankRows, SourceLine, read_ranks

MOST_CALLS = 200_000
"""How many single calls are compared between the ranks of a job."""
WARNINGS = ("self_sends", "self_receives", "contiguous_sends")
"""The columns of mpi_processes that count them."""
_OUTSIDE_THE_RUN = (CallKind.INIT, CallKind.FINALIZE, CallKind.ABORT)
_SILENT = (*_OUTSIDE_THE_RUN, CallKind.MANAGEMENT, CallKind.IO)


class Cost(NamedTuple):
    calls: int
    bytes: int
    total_ns: int
    longest_ns: int

    @classmethod
    def of(cls, totals: Collection[MpiTotal]) -> "Cost":
        return cls(
            sum(total.calls for total in totals),
            sum(total.bytes for total in totals),
            sum(total.total_ns for total in totals),
            max((total.longest_ns for total in totals), default=0),
        )


class Volume(NamedTuple):
    messages: int
    bytes: int


@dataclass(frozen=True)
class SiteUse:
    """One call at one line, summed over the ranks."""

    call: str
    place: SourceLine | None
    cost: Cost
    ranks: int
    slowest: int
    """The rank that spent most time there."""
    slowest_ns: int
    stack: int
    """The site as a stack of `Bundle.part_with(slowest)`."""


def by_call(totals: Iterable[MpiTotal]) -> dict[str, Cost]:
    """The most time first."""
    grouped: dict[str, list[MpiTotal]] = {}
    for total in totals:
        grouped.setdefault(total.call, []).append(total)
    costs = {call: Cost.of(rows) for call, rows in grouped.items()}
    return dict(sorted(costs.items(), key=lambda item: (-item[1].total_ns, item[0])))


@dataclass(frozen=True)
class RankUse:
    """One process that called MPI. Its run lasts from the end of MPI_Init to the start of MPI_Finalize."""

    rows: RankRows
    start_ns: int
    seen_until_ns: int
    """The end of the process, or of its recording."""

    @property
    def end_ns(self) -> int:
        return self.rows.process.finalize_start_ns or self.seen_until_ns

    @property
    def id(self) -> int:
        return self.rows.id

    @property
    def running_ns(self) -> int:
        return max(self.end_ns - self.start_ns, 0)

    @cached_property
    def totals(self) -> Sequence[MpiTotal]:
        """Of the calls within the run."""
        return [total for total in self.rows.totals if total.kind not in _OUTSIDE_THE_RUN]

    @cached_property
    def with_unfinished(self) -> Sequence[MpiTotal]:
        """The totals, and one for each call that never returned."""
        totals = list(self.totals)
        for call in self.rows.current:
            if call.kind not in _OUTSIDE_THE_RUN:
                time_ns = max(self.end_ns - call.start_ns, 0)
                where = call.process, call.call, call.kind, call.stack
                totals.append(MpiTotal(*where, 1, time_ns, time_ns, 0, 0, 0, 0, 0))
        return totals

    @cached_property
    def in_mpi_ns(self) -> int:
        """Several threads can take it past the running time."""
        return sum(total.total_ns for total in self.with_unfinished)

    @property
    def outside_ns(self) -> int:
        return max(self.running_ns - self.in_mpi_ns, 0)

    @property
    def communicates(self) -> bool:
        kinds = [*(total.kind for total in self.totals), *(call.kind for call in self.rows.current)]
        return any(kind not in _SILENT for kind in kinds)

    def cost(self, *kinds: CallKind) -> Cost:
        totals = self.rows.totals if kinds[0] in _OUTSIDE_THE_RUN else self.with_unfinished
        return Cost.of([total for total in totals if total.kind in kinds])

    @property
    def sent(self) -> Volume:
        peers = self.rows.peers
        return Volume(sum(peer.sent_messages for peer in peers), sum(peer.sent_bytes for peer in peers))

    @property
    def received(self) -> Volume:
        peers = self.rows.peers
        return Volume(
            sum(peer.received_messages for peer in peers), sum(peer.received_bytes for peer in peers)
        )


def uses(bundle: Bundle, most_calls: int = 0) -> dict[int, RankUse]:
    """By ID, in order, the processes that called MPI."""
    found = {}
    for rows in sorted(read_ranks(bundle, most_calls), key=lambda rows: rows.id):
        process, mpi = bundle.process_by_id[rows.id], rows.process
        end_ns = process.end_ns or bundle.recorder_of(rows.id).recording.end_ns
        in_init = mpi.init_start_ns is not None and mpi.init_end_ns is None
        found[rows.id] = RankUse(rows, end_ns if in_init else mpi.init_end_ns or process.start_ns, end_ns)
    return found


class JobAnalysis:
    """All the ranks of a bundle's job. It reads each file once, and none of their samples."""

    def __init__(self, bundle: Bundle) -> None:
        self.size = bundle.job.size if bundle.job else 0
        self.processes = uses(bundle, MOST_CALLS if bundle.job else 0) if bundle.ran(MPI) else {}
        """By ID, all that called MPI. With no launcher, or a second job, some are not ranks."""
        self.ranks = {rank: use for rank, use in self.processes.items() if rank < self.size}

    @cached_property
    def calls(self) -> Mapping[str, Cost]:
        """Within the ranks' runs, the most time first."""
        return by_call(total for use in self.ranks.values() for total in use.with_unfinished)

    @cached_property
    def sites(self) -> Sequence[SiteUse]:
        """Within the ranks' runs, the most time first."""
        grouped: dict[tuple[str, SourceLine | None], list[tuple[int, MpiTotal]]] = defaultdict(list)
        for rank, use in self.ranks.items():
            for total in use.with_unfinished:
                grouped[total.call, use.rows.sites.get(total.stack)].append((rank, total))
        sites = []
        for (call, place), rows in grouped.items():
            time_ns: Counter[int] = Counter()
            for rank, total in rows:
                time_ns[rank] += total.total_ns
            [(slowest, slowest_ns)] = time_ns.most_common(1)
            stack = next(total.stack for rank, total in rows if rank == slowest)
            cost = Cost.of([total for _, total in rows])
            sites.append(SiteUse(call, place, cost, len(time_ns), slowest, slowest_ns, stack))
        return sorted(sites, key=lambda site: -site.cost.total_ns)

    @cached_property
    def traffic(self) -> Mapping[tuple[int, int], int]:
        """By sender and receiver, the bytes of point-to-point messages and one-sided transfers.

        What a rank that was not recorded has sent is known from its receivers.
        """
        moved: Counter[tuple[int, int]] = Counter()
        for rank, use in self.ranks.items():
            for peer in use.rows.peers:
                if peer.peer is not None and 0 <= peer.peer < self.size:
                    unseen_bytes = 0 if peer.peer in self.ranks else peer.received_bytes
                    if peer.sent_messages or peer.put_bytes:
                        moved[rank, peer.peer] += peer.sent_bytes + peer.put_bytes
                    if unseen_bytes or peer.got_bytes:
                        moved[peer.peer, rank] += unseen_bytes + peer.got_bytes
        return moved

    @cached_property
    def sizes(self) -> Mapping[int, Volume]:
        """The messages sent, by the power of two at or under their size, smallest first."""
        found: dict[int, Volume] = {}
        for use in self.ranks.values():
            for row in use.rows.sizes:
                messages, size_bytes = found.get(row.least_bytes, (0, 0))
                found[row.least_bytes] = Volume(messages + row.messages, size_bytes + row.bytes)
        return {least: found[least] for least in sorted(found) if found[least].messages > 0}

    @property
    def delays(self) -> Sequence[Delay]:
        """The ranks that others waited for, the most costly first."""
        return self._delays.ranked

    @cached_property
    def compares_every_call(self) -> bool:
        """If not, the delays are lower bounds."""
        return all(
            len(use.rows.calls) >= sum(total.calls for total in use.totals) for use in self.ranks.values()
        )

    @property
    def clock_error_ns(self) -> int:
        """How far the hosts' clocks are proven to disagree: a barrier ended here before it began there."""
        return self._delays.clock_error_ns

    @cached_property
    def _delays(self) -> Delays:
        with no_collections():
            return Delays({rank: use.rows for rank, use in self.ranks.items()}, self.size)


@per_bundle
def job_of(bundle: Bundle) -> JobAnalysis:
    return JobAnalysis(bundle)


def compared(before: Side, after: Side, _metric: str | None) -> Iterator[Total]:
    """The time in MPI before and after, for pyprof compare."""
    old, new = ([Amount(_in_mpi_ns(run)) for run in side] for side in (before, after))
    if all(each.value for each in (*old, *new)):
        yield Total("mpi", "Time in MPI", Unit.SAMPLES, Change.of(old, new, math.inf), judged=False)


def _in_mpi_ns(run: Run) -> int:
    found = uses(run.bundle)
    return sum(found[process.id].in_mpi_ns for process in run.processes if process.id in found)
