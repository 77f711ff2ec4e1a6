"""Turns the agent's counting on, and says what it could not count."""

from collections import defaultdict

from pyprof.bundle.model import Notice
from pyprof.instruments.calls.record.layout import Trouble
from pyprof.instruments.calls.record.tables import Tables
from pyprof.native.sampler_events import Drained
from pyprof.recording.agent.agents import Agents
from pyprof.recording.agent.cpu_counter import counter_is_steady
from pyprof.recording.agent.session import AgentSession, Beginning
from pyprof.recording.copy_schedule import CopySchedule
from pyprof.recording.instrument import Instrument, RecordingContext
from pyprof.recording.plan import Need, Plan

_NEWS_NS = 2_000_000_000

_WARNINGS = {
    Trouble.PYTHON_OUT_OF_REACH: (
        "calls-python-unsupported",
        "Python's calls were not counted. That needs CPython 3.11 to 3.15, with its C API exported. "
        "-timeprofiler works with any Python.",
    ),
    Trouble.NO_TOOL_ID: (
        "calls-no-tool-id",
        "The program needed every tool id of sys.monitoring, so Python's calls were not counted from then "
        "on. Leave one tool id free for pyprof.",
    ),
    Trouble.DISPLACED: (
        "calls-displaced",
        "Another profiler wrote over a thread's profile function, so some of Python's calls are missing. "
        "Turn it off, or use Python 3.12 or later.",
    ),
    Trouble.SUBINTERPRETER: (
        "calls-subinterpreters",
        "Calls in subinterpreters were not counted. Their time is that of the call that ran them.",
    ),
    Trouble.COST_UNKNOWN: (
        "calls-cost-unknown",
        "The cost of counting could not be measured without a debugger or profiler in the program seeing "
        "it, so it is still in the times of Python's calls. Launch the program with pyprof.",
    ),
}


class Calls(Instrument):
    uses = (Agents,)

    @staticmethod
    def needs(plan: Plan) -> Need:
        return Need.AGENT | Need.AGENT_EVERYWHERE

    @staticmethod
    def agent_settings(plan: Plan) -> dict[str, str]:
        return {"calls": "", "calls.counter": str(int(counter_is_steady()))}

    def __init__(self, context: RecordingContext, agents: Agents) -> None:
        self._writer = context.writer
        self._is_windowed = context.plan.window_ns is not None
        self._agents = agents
        self._tables: dict[AgentSession, Tables] = {}
        self._ended: list[tuple[AgentSession, Tables, int]] = []
        """With when that was noticed."""
        self._schedule = CopySchedule()
        self._stopped_ns: int | None = None
        self._met_agent = self._has_reason = False

    def drain(self, drained: Drained) -> None:
        now_ns = self._writer.now_ns()
        with self._schedule.turn() as is_due:
            for session in self._agents.sessions:
                if session not in self._tables:
                    self._tables[session] = Tables(session, self._writer)
                    self._met_agent = True
                if is_due or session.ended:
                    self._write(
                        session, min(filter(None, (now_ns, self._stopped_ns, session.tracked.row.end_ns)))
                    )
                if session.ended:
                    self._ended.append((session, self._tables.pop(session), now_ns))
            self._correct_ends(now_ns)

    def stop(self) -> None:
        self._stopped_ns = self._writer.now_ns()

    def finish(self) -> None:
        if self._met_agent and not self._has_reason:
            self._writer.warn(
                Notice(
                    "calls-none",
                    "No call was counted: the program made none while it was recorded, or only in native "
                    "code that was not compiled with -finstrument-functions.",
                )
            )

    def _correct_ends(self, now_ns: int) -> None:
        """When a program ended may be learnt only later: from its process's end, or from the next program."""
        starts_ns = defaultdict(list)
        for session in self._agents.sessions + [each[0] for each in self._ended]:
            starts_ns[session.tracked].append(session.start_ns)
        waiting = []
        for session, tables, noticed_ns in self._ended:
            ends_ns = [each for each in starts_ns[session.tracked] if each > session.start_ns]
            if ends_ns := ends_ns or list(filter(None, [session.tracked.row.end_ns])):
                tables.correct_end(min(*ends_ns, self._stopped_ns or noticed_ns, noticed_ns))
            elif now_ns < noticed_ns + _NEWS_NS:
                waiting.append((session, tables, noticed_ns))
        self._ended = waiting

    def _write(self, session: AgentSession, end_ns: int) -> None:
        tables, process, warn = self._tables[session], session.tracked.row.id, self._writer.warn
        tables.write(end_ns)
        self._has_reason |= tables.has_calls or bool(tables.troubles)
        for trouble in tables.troubles:
            warn(Notice(*_WARNINGS[trouble], process))
        if session.ended and tables.missed_calls:
            message = (
                f"Calls that were missed: {tables.missed_calls:,}. A table was full, or the thread "
                "was inside pyprof. Their time is their callers'."
            )
            warn(Notice("calls-missed", message, process))
        if tables.has_calls and session.beginning is Beginning.ATTACH:
            message = "Calls that began before pyprof attached are not counted."
            warn(Notice("calls-attached", message, process))
        if tables.has_calls and self._is_windowed:
            warn(Notice("calls-not-windowed", "Counted calls are of the whole recording, not of the window."))
