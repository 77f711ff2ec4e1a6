"""Follows each alternative of each remedy that `pyprof doctor` gives, and uses what it was to allow."""

from collections.abc import Callable, Iterator
from functools import cache, partial

from machines.inside import advice
from machines.inside.checks import CHECKS
from machines.inside.running import RefusedError, WrongError, doctor, expect, record, run, served, subject
from machines.setting import Setting

_NOT_IN_A_GUEST = "have its host pass the CPU's counters on"


def _kernel_stacks(setting: Setting) -> None:
    done = record(setting, "-timeprofiler", "-userandkernelstacks", *subject("spin"))
    names = [row.function for row in done.bundle.profile().functions() if row.kind == "kernel"]
    expect(any("fault" in name for name in names), "no kernel frame of a page fault")


@cache
def _other_users(setting: Setting) -> None:
    with served(Setting()) as pid:
        expect("serve (" in run(setting, "dump", pid).output, "serve is not in the dump")


_USES: dict[str, Callable[[Setting], None]] = {
    "perf events": CHECKS["perf events"],
    "BPF": CHECKS["BPF"],
    "ptrace": CHECKS["ptrace"],
    "attaching": CHECKS["dump"],
    "other users' processes": _other_users,
    "kernel stacks": _kernel_stacks,
}
"""For the other lines, doctor's own trial of the system call is the proof."""


def trials(setting: Setting) -> Iterator[tuple[str, Callable[[], str]]]:
    """Each remedy's name, and a function that follows it and says what went wrong, if anything."""
    for line, words in doctor(setting).items():
        if _NOT_IN_A_GUEST in words:
            continue
        ways = advice.ways_to_follow(words, setting)
        if not ways:
            yield f"{line}: from {setting}", partial(str, f"nothing to do in: {words}")
        for remedied in ways:
            yield f"{line}: from {setting} to {remedied}", partial(_trouble, line, remedied)


def _trouble(line: str, remedied: Setting) -> str:
    try:
        still = doctor(remedied).get(line)
        expect(not still, f"still refused: {still}")
        if use := _USES.get(line):
            use(remedied)
    except (RefusedError, WrongError) as error:
        return str(error)
    return ""
