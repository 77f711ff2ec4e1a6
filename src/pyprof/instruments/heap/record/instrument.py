"""Both instruments keep the same accounts. -leaks has every native block recorded, and scans at the end."""

from pyprof.instruments.heap.record import notices, sigterm
from pyprof.instruments.heap.record.account import Account
from pyprof.instruments.heap.record.holders import GrowthHolders
from pyprof.instruments.heap.record.layout import Flag, Result
from pyprof.instruments.heap.record.leak_scan import Outcome, Scan, scan_running
from pyprof.instruments.heap.record.pool_growth import PoolGrowth
from pyprof.instruments.heap.record.rss import Pace
from pyprof.instruments.heap.record.site_totals import SiteTotals
from pyprof.instruments.heap.record.span_log import SpanLog
from pyprof.native.sampler_events import Drained
from pyprof.recording.agent.agents import Agents
from pyprof.recording.agent.session import AgentSession
from pyprof.recording.instrument import Instrument, RecordingContext
from pyprof.recording.plan import Need, Plan

_LINGER_NS = 2 * 10**9
"""The last program of a process that has ended may still be on its way to being heard of."""
_NAMING_NS = 100_000_000
"""The most of one drain that goes on naming new stacks."""


class Heap(Instrument):
    uses = (Agents,)

    @staticmethod
    def needs(plan: Plan) -> Need:
        scan = Need.LEAK_SCAN if "leaks" in plan.instruments else Need.NOTHING
        return Need.AGENT | Need.AGENT_EVERYWHERE | scan

    @staticmethod
    def agent_settings(plan: Plan) -> dict[str, str]:
        settings = {"heap": "", "heap.step": str(plan.sample_bytes)}
        if "leaks" in plan.instruments and not plan.nonblocking:
            settings["heap.sigterm"] = ""
        return settings | {f"heap.{name}": "" for name in ("leaks", "spans") if name in plan.instruments}

    def __init__(self, context: RecordingContext, agents: Agents) -> None:
        self._plan, self._writer = context.plan, context.writer
        self._agents = agents
        self._finds_leaks = "leaks" in context.plan.instruments
        self._holders = GrowthHolders(context.writer)
        self._accounts: dict[int, Account] = {}
        """By process."""
        self._known: set[AgentSession] = set()
        self._pace = Pace()
        self._pool_growth = PoolGrowth(context.writer)
        self._span_log = SpanLog(context.writer, context.plan.sample_bytes)

    def drain(self, drained: Drained) -> None:
        self._admit()
        if self._finds_leaks:
            sigterm.answer_senders(self._accounts.values(), self._scan_before_sigterm)
        for session in self._agents.sessions:
            self._span_log.drain(session)
        name_until_ns = self._writer.now_ns() + _NAMING_NS
        for process, account in list(self._accounts.items()):
            end_ns = account.tracked.row.end_ns
            if not account.is_over:
                account.note_gap()
                account.poll(account.session.ended, name_until_ns)
            elif end_ns is not None and self._writer.now_ns() > end_ns + _LINGER_NS:
                self._close(self._accounts.pop(process))
        if self._finds_leaks:
            self._holders.poll(self._accounts.values())

    def stop(self) -> None:
        """The last look comes before a launched program is told to end, and frees what it held."""
        self._admit()
        self._span_log.stop()
        running = [account for account in self._accounts.values() if not account.is_over]
        for account in running:  # Before the scans, whose time is no gap.
            account.note_gap()
        for account in running:
            has_blocks = not account.site_totals.refresh().flags & Flag.OWN_MALLOC
            if self._finds_leaks and has_blocks and not account.site_totals.scan_at_exit():
                account.scan = self._scan(account)
            account.poll(is_last=True)
        if self._finds_leaks:
            self._holders.stop(running)

    def close(self) -> None:
        self._holders.close()

    def finish(self) -> None:
        for account in self._accounts.values():
            self._close(account)

    def _admit(self) -> None:
        self._known.intersection_update(self._agents.sessions)
        for session in self._agents.sessions:
            if session in self._known or not (site_totals := SiteTotals.of(session)):
                continue
            self._known.add(session)
            if account := self._accounts.get(session.tracked.row.id):
                if not account.is_over:
                    account.poll(is_last=True)
                account.follow_exec(session, site_totals)
            else:
                account = Account(
                    self._writer, self._plan.window_ns, session, site_totals, self._pace, self._pool_growth
                )
                self._accounts[session.tracked.row.id] = account
                for notice in notices.at_start(account):
                    self._writer.warn(notice)

    def _scan(self, account: Account) -> Scan | None:
        """None if the program has ended."""
        if not _runs(account.session):
            return None
        if self._plan.nonblocking:
            return Scan("running", Outcome(), {})
        scan = scan_running(account.tracked.row.pid, account.site_totals.address)
        return scan if scan.lost or _runs(account.session) else None

    def _scan_before_sigterm(self, account: Account) -> None:
        """Once Python is shutting down, only the scan at exit knows which ints it has freed."""
        totals = account.site_totals.refresh()
        is_needed = not (totals.flags & Flag.OWN_MALLOC or totals.end_ns or account.scan_before_sigterm)
        if is_needed and (scan := self._scan(account)) and scan.outcome.result == Result.DONE:
            account.expect_sigterm(scan)

    def _close(self, account: Account) -> None:
        for notice in notices.at_end(account, self._finds_leaks):
            self._writer.warn(notice)


def _runs(session: AgentSession) -> bool:
    session.memory.beat(0)
    return session.running
