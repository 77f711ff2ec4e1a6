"""One recording, from its checks to its finished bundle."""

import contextlib
import signal
import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence

import pyprof
from pyprof.bundle import directory
from pyprof.bundle.joining import Seat
from pyprof.bundle.model import Manifest, Notice, Setup
from pyprof.bundle.writer import Writer, cannot_write
from pyprof.errors import PyprofError, described
from pyprof.native import layout
from pyprof.recording import access, output_bundle, sampler_warnings, signals, triggers
from pyprof.recording.agent import settings as agent_settings
from pyprof.recording.attach import Attached
from pyprof.recording.flight_recorder import FlightRecorder
from pyprof.recording.instrument import Instrument, RecordingContext
from pyprof.recording.instrument_runner import InstrumentRunner
from pyprof.recording.launch import Launched
from pyprof.recording.observer import Observer, Outcome, Started
from pyprof.recording.plan import Attach, Launch, Need, Plan, as_flags
from pyprof.recording.target import Target
from pyprof.recording.tree import ProcessTree
from pyprof.recording.unseen import UnseenTime

_TICK_NS = 100_000_000
_PAUSE_NS = 450_000_000
_FIRST_TICK_NS = 15_000_000
"""Ticks start short and grow, so that instruments see a short program too."""


def record(plan: Plan, kinds: Sequence[type[Instrument]], observer: Observer) -> Outcome:
    plan, kinds, left_out = _possible(plan, kinds, observer.say)
    with contextlib.ExitStack() as cleanup:
        runner = InstrumentRunner(plan, kinds, observer.say)
        needs = runner.needs()
        trigger = triggers.choose(plan, needs)
        plan = triggers.with_interval(plan, trigger)
        wanted = runner.agent_settings() | triggers.agent_settings(plan, trigger)
        agent_text = agent_settings.text_of(wanted, needs)
        target = cleanup.enter_context(contextlib.closing(_target_of(plan, agent_text)))
        waiter = cleanup.enter_context(signals.Signals([signal.SIGTSTP]))
        origin_ns = time.monotonic_ns()
        sampler, trigger = triggers.follow(plan, needs, trigger, target, origin_ns, runner.prepare)
        cleanup.callback(sampler.close)
        basename, created = plan.basename or target.basename, directory.local_time()
        manifest = Manifest(pyprof.__version__, created, target.mode, plan.instruments, options=plan.options)
        bundle = cleanup.enter_context(output_bundle.opened(plan, basename, manifest))
        try:
            rank = plan.rank_info.rank if plan.rank_info else 0
            if seat := Seat(bundle.path, rank) if plan.rank_info else None:
                seat.take()
            windowed = plan.window_ns is not None
            writer = Writer(bundle.path, plan.sampling_interval_ns, origin_ns, windowed, rank)
            cleanup.callback(writer.close)
            writer.put_setup(Setup(plan.instruments, plan.options))
            if left_out:
                writer.warn(left_out)
                observer.say(f"warning: {left_out.message}")
            tree = ProcessTree(writer, target, plan.rank_info)
            context = RecordingContext(
                plan,
                writer,
                tree,
                sampler,
                trigger,
                runner.needs_by_name,
                agent_text,
                observer.prepare_ending,
            )
            recorder = Recorder(context, runner, target, seat)
            if plan.window_ns is not None:
                recorder.flight = FlightRecorder(context, plan.window_ns, basename, manifest)
            cleanup.callback(runner.close)
            runner.start(context)
            # The first line precedes a launched program's own. Whatever follows it is recorded.
            if target.mode != "launch":
                recorder.start()
            observer.started(
                Started(
                    target.name,
                    target.pid,
                    bundle.path,
                    bundle.moved_aside,
                    target.uses_terminal(),
                    is_first=bundle.is_first,
                    file=writer.path,
                )
            )
            if target.mode == "launch":
                recorder.start()
        except (PyprofError, sqlite3.Error, OSError) as error:
            output_bundle.discard(plan, bundle)
            if isinstance(error, PyprofError):
                raise
            raise PyprofError(f"cannot start recording to {bundle.path}: {error}. Try another -d.") from error
        return Outcome(bundle.path, recorder.run(waiter, observer))


def _possible(
    plan: Plan, kinds: Sequence[type[Instrument]], say: Callable[[str], None]
) -> tuple[Plan, Sequence[type[Instrument]], Notice | None]:
    """Without the instruments that take stacks or need the agent, if those are optional and cannot run."""
    notice = None
    if plan.waits_are_optional and (refusal := access.thread_states()):
        plan = plan._replace(all_thread_states=False)
        notice = Notice("no-waits", f"Waiting threads were not recorded: {refusal}".replace("\n", " "))
    plan, other_way = triggers.fitted(plan)
    notice = other_way or notice
    if plan.stacks_are_optional and access.agent():
        named = zip(plan.instruments, kinds, strict=True)
        rest = {name: kind for name, kind in named if Need.AGENT not in kind.needs(plan)}
        plan, kinds = plan._replace(instruments=tuple(rest)), list(rest.values())
    trial = InstrumentRunner(plan, kinds, say)
    try:
        if plan.stacks_are_optional:
            triggers.choose(plan, trial.needs())
    except triggers.NoTriggerError as error:
        gone = [name for name, needs in trial.needs_by_name.items() if Need.STACKS in needs]
        rest = {name: kind for name, kind in zip(plan.instruments, kinds, strict=True) if name not in gone}
        why = str(error).replace("\n", " ")
        notice = Notice("no-sampler", f"No stacks were taken, so {as_flags(gone)} is left out: {why}")
        plan = plan._replace(instruments=tuple(rest), all_thread_states=False)
        return plan, list(rest.values()), notice
    return plan, kinds, notice


def _target_of(plan: Plan, agent_text: str) -> Target:
    match plan.target:
        case Launch(command):
            return Launched(command, agent_text)
        case Attach(name_or_pid):
            return Attached(name_or_pid)
    return Target()


class Recorder:
    def __init__(
        self, context: RecordingContext, runner: InstrumentRunner, target: Target, seat: Seat | None = None
    ) -> None:
        self.context = context
        self._runner = runner
        self.flight: FlightRecorder | None = None
        self._target = target
        self._seat = seat
        self._unseen = UnseenTime(context)
        self._start_ns = 0
        self._has_failed = False

    def start(self) -> None:
        writer = self.context.writer
        if notice := triggers.notice_of(self.context.needs, self.context.trigger):
            writer.warn(notice)
        self._start_ns = writer.now_ns()
        writer.begin(self._start_ns)
        self.context.sampler.start()
        if self._needs_orphans():
            self._target.adopt_orphans()
        self._target.release()

    def _needs_orphans(self) -> bool:
        """The program can see who adopts them, so pyprof does only to end, find or read them."""
        will_end_them = self.context.plan.duration_ns is not None
        return will_end_them or not self.context.trigger.perf or access.is_limited_to_descendants()

    def run(self, waiter: signals.Signals, observer: Observer) -> int:
        """Records until the end, and returns pyprof's exit status."""
        timed_out = self._loop(waiter, observer)
        ended_itself = self._target.has_ended()
        end_ns = self.context.writer.now_ns()
        self.context.sampler.stop()
        observer.stopped()
        if self._seat:
            self._seat.finishing()
        with self._writing(observer):
            self._runner.stop()
        self.context.tree.settle_rights()
        self._target.close()
        with self._writing(observer):
            if self._target.ending and not ended_itself and not self._has_failed:
                self._note_forced_end(timed_out)
            self._finish(end_ns, ended_itself, observer)
        if self._has_failed or self._runner.is_gone:
            state = "is incomplete, but holds" if self._has_failed else "holds"
            message = f"the bundle {state} what was written before the failure."
            if self._target.ending and not ended_itself:
                message += " pyprof ended the program before it had finished."
            if not self._seat:  # A rank's failure would have the launcher end its job.
                raise PyprofError(message)
            observer.say(message)
        ending = self._target.ending
        return ending.exit_status if ending and (ended_itself or not timed_out) else 0

    def _loop(self, waiter: signals.Signals, observer: Observer) -> bool:
        """Returns whether it ended because the duration ran out."""
        writer, duration_ns = self.context.writer, self.context.plan.duration_ns
        while True:
            elapsed_ns = writer.now_ns() - self._start_ns
            tick_ns = min(
                max(elapsed_ns // 4, _FIRST_TICK_NS), _PAUSE_NS if self._runner.can_pause() else _TICK_NS
            )
            left_ns = tick_ns if duration_ns is None else min(duration_ns - elapsed_ns, tick_ns)
            for number in waiter.wait(left_ns / 1e9, self._target.wakers):
                if self._take_signal(number, observer):
                    return False
            elapsed_ns = writer.now_ns() - self._start_ns
            is_over = self._has_failed or self._runner.is_gone
            if self._target.has_ended() or (is_over and self._target.mode != "launch"):
                return False
            if duration_ns is not None and elapsed_ns >= duration_ns:
                return True
            with self._writing(observer):
                self._tick(observer)
            observer.progress(elapsed_ns)

    def _take_signal(self, number: int, observer: Observer) -> bool:
        """Returns whether it ends the recording."""
        if number == signal.SIGUSR1 and self.flight:
            self.flight.ask_to_save()
        elif number == signal.SIGTSTP:
            self.context.sampler.pause(True)
            with observer.suspended():
                signals.Signals.suspend()
            self.context.sampler.pause(False)
        else:
            return self._target.take_signal(number)
        return False

    def _tick(self, observer: Observer) -> None:
        if self._has_failed:
            return
        self._drain()
        if self.flight:
            for message in self.flight.tick(self.context.writer.now_ns() - self._runner.lag_ns()):
                observer.say(message)
        self.context.writer.commit(self.context.writer.now_ns())

    def _drain(self) -> None:
        drained = self.context.sampler.drain()
        self.context.tree.watch_rights()
        for event in drained.events():
            tracked = self.context.tree.take(event)
            if isinstance(event, layout.TroubleEvent):
                self.context.writer.warn(sampler_warnings.notice_of(event, tracked, self.context.trigger))
            self._unseen.take(event)
            self._runner.take(event, tracked)
        self._runner.drain(drained)

    def _note_forced_end(self, timed_out: bool) -> None:
        root = self.context.tree.root
        assert root
        when = "when -T ran out" if timed_out else "at a second Ctrl-C"
        remedy = " Without -T it runs to its end." if timed_out else ""
        message = f"pyprof ended the program {when}, so its work and its output may be unfinished.{remedy}"
        self.context.writer.warn(Notice("ended-by-pyprof", message, root.row.id))

    def _finish(self, end_ns: int, ended_itself: bool, observer: Observer) -> None:
        if self._has_failed:
            return
        writer, tree = self.context.writer, self.context.tree
        self._drain()
        self._unseen.finish()
        if self._target.ending:
            tree.take_ending(self._target.ending, end_ns, ended_itself)
            if notice := self._target.notice_of_ending():
                writer.warn(notice)
            if ended_itself and (left := [tracked for tracked in tree if tracked is not tree.root]):
                pids = ", ".join(str(tracked.row.pid) for tracked in left[:10])
                message = (
                    f"{len(left)} of the program's processes outlived it, and were left running: {pids}."
                )
                writer.warn(Notice("outlived", f"{message} To record them further, attach with -a."))
        writer.commit(end_ns)
        self._runner.finish()
        for message in self.flight.finish(end_ns) if self.flight else ():
            observer.say(message)
        writer.finish(end_ns)

    @contextlib.contextmanager
    def _writing(self, observer: Observer) -> Iterator[None]:
        """A failure that is not one instrument's ends the recording, and a launched program runs on."""
        try:
            yield
        except Exception as error:
            self._has_failed = True
            self.context.sampler.stop()
            self._runner.close()
            why = f"{error}. Free some space, or use another -d" if cannot_write(error) else described(error)
            observer.say(f"the recording has stopped: {why}.")
