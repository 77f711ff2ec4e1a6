"""A dump for the terminal. Threads that have the same stack are shown together."""

import shlex
import textwrap
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby

from pyprof.analysis import code_names
from pyprof.bundle.model import Frame
from pyprof.dump.holders import is_in
from pyprof.dump.model import Process, Thread
from pyprof.dump.report import Finding, Report, ShownFrame
from pyprof.text import printable
from pyprof.units import counted
from pyprof.wait_graph import wording

_WIDTH = 100
_MOST_NAMED = 8
_MOST_COMMAND_CHARACTERS = 300
_MOST_REPEATS = 3
_FILES_OF_LOCKS = ("asyncio/locks.py", "gevent/lock.py", "gevent/thread.py")


def text_of(report: Report) -> str:
    lines = [line for process in report.dump.processes.values() for line in _process(report, process)]
    lines += [line for finding in report.findings for line in _finding(finding)] or [_no_finding(report)]
    return "".join(f"{printable(line)}\n" for line in lines).rstrip() + "\n"


def _no_finding(report: Report) -> str:
    """Locks of asyncio and gevent are not in the graph of waits."""
    stacks = [task.stack for process in report.dump.processes.values() for task in process.tasks.values()]
    at_locks = {
        stack
        for stack in set(stacks)
        if any(_is_lock_of_tasks(each.frame) for each in report.stack(stack)[-2:])
    }
    if not at_locks:
        return "No deadlock was found."
    waiting = counted(sum(stack in at_locks for stack in stacks), "task waits", "tasks wait")
    return f"No deadlock of threads was found. {waiting} for a lock, whose holder pyprof cannot tell."


def _is_lock_of_tasks(frame: Frame) -> bool:
    return any(is_in(frame, file, "acquire", "__enter__") for file in _FILES_OF_LOCKS)


def _process(report: Report, process: Process) -> Iterator[str]:
    title = f"{process.name} (pid {process.pid})"
    if process.problem:
        yield from (f"{title} {process.problem}.", "")
        return
    facts = [counted(len(process.threads), "thread")]
    if python := process.interpreter:
        facts.insert(
            0, f"Python {python.version}".rstrip() + ", whose frames pyprof cannot read" * (not python.layout)
        )
    if process.listed.parent in report.dump.processes:
        facts.append(f"child of {process.listed.parent}")
    yield f"{title}: {', '.join(facts)}"
    command = shlex.join(process.command)
    yield from (
        f"  {command[:_MOST_COMMAND_CHARACTERS]}{'...' * (len(command) > _MOST_COMMAND_CHARACTERS)}",
        "",
    )
    yield from _threads(report, process)
    yield from _tasks(report, process)


def _threads(report: Report, process: Process) -> Iterator[str]:
    """Stacks that differ only in the interpreter's plumbing count as the same."""
    groups: dict[tuple[int, str], list[Thread]] = defaultdict(list)
    numbers: dict[tuple[ShownFrame, ...], int] = {}
    stacks = {thread.look.stack for thread in process.threads}
    same = {stack: numbers.setdefault(tuple(report.stack(stack)), len(numbers)) for stack in stacks}
    for thread in process.threads:
        groups[same[thread.look.stack], repr(thread.variables)].append(thread)
    for threads in groups.values():
        by_state = defaultdict(list)
        for thread in threads:
            by_state[report.state(thread)].append(f"{thread.name} (tid {thread.tid})")
        for state, titles in by_state.items():
            if len(titles) == 1:
                yield f"  {titles[0]} {state}"
            else:
                yield f"  Each of {len(titles)} threads {state}"
                yield from _names(titles)
        yield from _frames(report.frames_of(threads[0]))


def _tasks(report: Report, process: Process) -> Iterator[str]:
    groups = defaultdict(list)
    for task in process.tasks.values():
        groups[tuple(report.stack(task.stack)[1:]), repr(task.variables)].append(task)
    for tasks in sorted(groups.values(), key=len):
        names = [task.name for task in tasks]
        if len(names) == 1:
            yield f"  {names[0]} is suspended"
        else:
            yield f"  {len(names):,} tasks or greenlets are suspended"
            yield from _names(sorted(set(names), key=lambda name: (len(name), name)))
        yield from _frames(report.frames_of_task(tasks[0]))


def _names(names: Sequence[str]) -> Iterator[str]:
    rest = f", and {len(names) - _MOST_NAMED:,} more" * (len(names) > _MOST_NAMED)
    yield from textwrap.wrap(
        printable(", ".join(names[:_MOST_NAMED]) + rest),
        _WIDTH,
        initial_indent="  - ",
        subsequent_indent="    ",
    )


def _frames(frames: Sequence[ShownFrame]) -> Iterator[str]:
    for shown, same in groupby(frames):
        count = len(list(same))
        for _ in range(min(count, _MOST_REPEATS)):
            yield f"    {_located(shown)}"
            if shown.source:
                yield f"        {shown.source.expandtabs(1)}"
            yield from (f"          {name} = {value}" for name, value in (shown.variables or {}).items())
        if count > _MOST_REPEATS:
            yield f"    [{count - _MOST_REPEATS:,} more of the same frame]"
    yield ""


def _located(shown: ShownFrame) -> str:
    """The program's own files have their whole path, which a terminal or an editor can open."""
    function, line = shown.frame
    if not function.file:
        return code_names.in_sentence(shown.frame)
    return (
        f"{function.name} ({code_names.in_library(function.file) or function.file}{f':{line}' * bool(line)})"
    )


def _finding(finding: Finding) -> Iterator[str]:
    _, headline, sentences = finding.explanation
    yield headline
    for position, sentence in enumerate(sentences):
        yield from textwrap.wrap(
            printable(sentence), _WIDTH, initial_indent="  ", subsequent_indent="  ", break_on_hyphens=False
        )
        if position < min(len(finding.places), wording.MOST_TOLD) and (
            source := finding.places[position].source
        ):
            yield f"      {source}"
    yield ""
