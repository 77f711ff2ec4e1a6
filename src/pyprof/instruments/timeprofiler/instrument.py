"""Writes the native sampler's threads, stacks and samples, and has py-spy take what it leaves."""

import dataclasses
import os
from collections import Counter

from pyprof.bundle.model import Notice, Thread, Wait
from pyprof.instruments.timeprofiler.coverage import Coverage
from pyprof.instruments.timeprofiler.locations import Locations
from pyprof.instruments.timeprofiler.spies import Spies
from pyprof.instruments.timeprofiler.tasks import ABOUT_TASKS, Tasks
from pyprof.native.reports import DROPS, REASONS, About, Drained, PythonKind, Report
from pyprof.recording.instrument import Bench, Instrument
from pyprof.recording.tree import Member
from pyprof.symbols.sources import Sources

_NATIVE_LAG_NS = 50_000_000
_WAITS_LAG_NS = 450_000_000
_PY_SPY_LAG_NS = 1_500_000_000


class TimeProfiler(Instrument):
    def __init__(self, bench: Bench) -> None:
        self._bench = bench
        self._sources = sources = Sources(bench.writer)
        self._locations = Locations(bench.writer, sources)
        self._coverage = Coverage(bench)
        self._tasks = Tasks(bench.writer)
        self._spies = Spies(bench, sources, self._coverage)
        self._threads: dict[int, tuple[Thread, Member]] = {}
        """By the sampler's number for them."""
        self._ended_threads: list[int] = []
        self._forgot: Report | None = None
        if bench.plan.nonblocking:
            message = (
                "With --nonblocking, frames are read while the thread runs on, so stacks are less exact."
            )
            bench.writer.warn(Notice("nonblocking", message))

    def take(self, report: Report, member: Member | None) -> None:
        if report.about == About.DROPPED:
            reason, samples, _, _ = report.numbers
            process = member.row.id if member else None
            self._bench.writer.add_dropped(report.time_ns, process, DROPS[reason], samples)
            if member:
                self._coverage.count(member, samples)
        elif report.about in ABOUT_TASKS:
            self._tasks.take(report, member)
        elif report.about == About.FORGOT:
            self._forgot = report
        elif report.about == About.THREAD_END:
            self._ended_threads.append(report.numbers[0])
        elif member and report.about == About.THREAD:
            self._take_thread(report, member)
        elif member and report.about in (About.PROCESS, About.EXEC, About.PYTHON):
            self._take_program(member)
        elif member and report.about == About.VITALS:
            self._coverage.note_end(member)
        else:
            self._locations.take(report, member)

    def drain(self, drained: Drained) -> None:
        writer, threads = self._bench.writer, self._threads
        writer.add_stacks(stacks := list(drained.stacks()))
        self._locations.keep_hot_code(stacks)
        samples = list(drained.samples())
        writer.add_samples([(time_ns, threads[number][0].id, stack) for time_ns, number, stack in samples])
        for number, count in Counter(number for _, number, _ in samples).items():
            self._coverage.count(threads[number][1], count)
        writer.put_waits([self._wait(*row) for row in drained.waits()])
        self._tasks.drain()
        while self._ended_threads:
            del threads[self._ended_threads.pop()]
        self._spies.drain()
        self._locations.drain()
        self._coverage.drain()
        if self._forgot:
            live_threads = [thread.id for thread, _ in threads.values()]
            self._spies.forget_threads()
            writer.forget(self._forgot.numbers[0], self._forgot.numbers[1], live_threads)
            self._sources.forget()
            self._locations.forget(self._forgot.numbers[0])
            self._forgot = None

    @property
    def lag_ns(self) -> int:
        if self._spies.any_running:
            return _PY_SPY_LAG_NS
        return _WAITS_LAG_NS if self._bench.plan.all_thread_states else _NATIVE_LAG_NS

    def stop(self) -> None:
        self._spies.stop()

    def finish(self) -> None:
        self._spies.finish()
        self._locations.finish()
        self._coverage.finish()

    def close(self) -> None:
        self._spies.stop()
        self._locations.close()

    def _wait(self, *row: int) -> Wait:
        number, start_ns, end_ns, thread, stack, reason, holder, holder_stack = row
        holding = self._threads.get(holder)  # It may have exited since.
        return Wait(
            2 * number,
            start_ns,
            end_ns,
            self._threads[thread][0].id,
            stack,
            REASONS[reason],
            holding[0].id if holding else None,
            holder_stack or None,
        )

    def _take_program(self, member: Member) -> None:
        if self._bench.plan.takes_native_stacks:
            is_spied = member.python == PythonKind.FOREIGN and self._bench.plan.sampler == "auto"
            member.update(sampler="py-spy" if is_spied else "native")
        self._spies.note_change(member)

    def _take_thread(self, report: Report, member: Member) -> None:
        number, tid, _, _ = report.numbers
        name = os.fsdecode(report.first_text)
        if number in self._threads:
            thread = dataclasses.replace(self._threads[number][0], name=name)
            self._bench.writer.put_thread(thread)
        else:
            thread = self._bench.writer.new_thread(member.row.id, tid, name)
        self._threads[number] = thread, member
