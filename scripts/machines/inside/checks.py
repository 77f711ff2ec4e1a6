"""The rows of the table. Each answer comes from how the subject is built, or from the kernel."""

import os
import time
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import pyprof
from machines.boot import RESULTS
from machines.inside.running import (
    PYPROF,
    SUBJECT,
    Run,
    WarnedError,
    WrongError,
    doctor,
    expect,
    expect_near,
    new_folder,
    record,
    run,
    served,
    subject,
)
from machines.inside.subject import TURN_BYTES, TURN_PAGES, TURNS
from machines.setting import Setting

OLD_PYTHON, MPI_PROGRAM = "PYPROF_GUEST_OLD_PYTHON", "PYPROF_GUEST_MPI_PROGRAM"
"""Variables that name programs which not every guest has."""
_SAMPLING = ("-timeprofiler", "-allthreadstates", "-activitymonitor", "-spans", "-allocations")
_COUNTING = ("-counters", "-eventprofiler", "-systemtrace", "-leaks", "-calls", "-coverage")
"""Each group shares a recording, since a start of pyprof is most of a check's cost."""


def _time(done: Run) -> None:
    seconds = done.under("work") * done.bundle.interval_ns / 1e9
    expect_near("seconds in work", seconds, done.known("work"), 0.25)
    _mixed_stacks(done)


def _mixed_stacks(done: Run) -> None:
    stacks = [row.frames for row in done.bundle.profile().stacks()]
    packing = [frames for frames in stacks if {"work", "pack"} <= {frame.function for frame in frames}]
    expect(any(frames[-1].kind == "native" for frames in packing), "no native frame under work and pack")


def _waits(done: Run) -> None:
    asleep = done.value("SELECT sum(seconds) FROM wait_totals WHERE user_function = 'rest'")
    expect_near("seconds in rest", asleep, done.known("rest"), 0.25)


def _activity(done: Run) -> None:
    expect_near("peak RSS", done.value("SELECT max(rss_bytes) FROM activity"), done.known("peak_rss"), 0.25)


def _spans(done: Run) -> None:
    expect_near("spans", done.value("SELECT count FROM span_totals WHERE name = 'turn'"), TURNS)


def _allocations(done: Run) -> None:
    expect_near("bytes in remember", done.under("remember", "allocated"), TURNS * TURN_BYTES, 0.05)


def _counters(done: Run) -> None:
    faults = done.value("SELECT count FROM counter_totals WHERE event LIKE 'page-faults%'")
    expect_near("page faults", faults, done.known("faults"), 0.25)


def _events(done: Run) -> None:
    expect_near("faults in touch", done.under("touch", "events"), TURNS * TURN_PAGES, 0.25)


def _system_calls(done: Run) -> None:
    expect_near("getsid calls", done.value("SELECT calls FROM syscall_totals WHERE name = 'getsid'"), TURNS)


def _leaks(done: Run) -> None:
    """A stale pointer can keep a block or two."""
    expect_near("bytes lost in lose", done.under("lose", "lost"), TURNS * TURN_BYTES, 0.25)
    expect_near("bytes lost in remember", done.under("remember", "lost"), 0)


def _calls(done: Run) -> None:
    expect_near("calls", done.value("SELECT sum(calls) FROM call_edges WHERE callee = 'remember'"), TURNS)


def _coverage(done: Run) -> None:
    line = [text.strip() for text in SUBJECT.read_text().splitlines()].index("os.getsid(0)") + 1
    runs = done.value(f"SELECT count FROM coverage_totals WHERE file LIKE '%subject.py' AND line = {line}")
    expect_near("runs of a line", runs, TURNS)


def _instrument(flag: str, judge: Callable[[Run], None], setting: Setting) -> None:
    refused = {"-allthreadstates" if line == "waiting threads" else line for line in doctor(setting)}
    group = _SAMPLING if flag in _SAMPLING else _COUNTING
    flags = [flag] if flag in refused else [each for each in group if each not in refused]
    if "-eventprofiler" in flags:
        flags += ["-pmc", "page-faults", "-period", "50"]
    scene = ("sampled", str(Path(pyprof.__file__).parents[1])) if group is _SAMPLING else ("counted",)
    _unless_warned(judge, record(setting, *flags, *subject(*scene)))
    expect(flag not in refused, "it ran, though doctor says that it cannot")


def _unless_warned(judge: Callable[[Run], None], done: Run) -> None:
    try:
        judge(done)
    except WrongError:
        if warning := done.value("SELECT message FROM warnings WHERE code = 'not-sampled'"):
            raise WarnedError(warning) from None
        raise


def _mpi(setting: Setting) -> None:
    done = record(setting, "-mpi", os.environ[MPI_PROGRAM])
    barriers = done.value("SELECT sum(calls) FROM mpi_call_totals WHERE call = 'MPI_Barrier'")
    expect_near("barriers", barriers, TURNS)


def _attach(setting: Setting) -> None:
    with served(setting) as pid:
        done = run(setting, "-o", "out", "-timeprofiler", "-allocations", "-T", "2", "-a", pid)
    _mixed_stacks(done)
    expect(done.under("remember", "allocated") >= TURN_BYTES, "no allocation in remember")


@cache
def _dump(setting: Setting) -> None:
    with served(setting) as pid:
        expect("serve (" in run(setting, "dump", pid).output, "serve is not in the dump")


def _heap(setting: Setting) -> None:
    with served(setting) as pid:
        expect(".kept alone keeps" in run(setting, "heap", pid).output, "kept is not the holder")


def _bpf(setting: Setting) -> None:
    done = record(setting, "-timeprofiler", "--trigger", "bpf", *subject("spin"))
    _time(done)
    taken = done.value("SELECT sum(bpf_samples) FROM process_details") or 0
    expect(taken > done.under("work") / 2, f"the BPF program took only {taken} samples")


def _ptrace(setting: Setting) -> None:
    """One stack can stand for 50 ms where pyprof's thread wakes late, so a brief function has too few."""
    _time(record(setting, "-timeprofiler", "--trigger", "ptrace", *subject("spin_for_long")))


def _perf(setting: Setting) -> None:
    """With counters, whose rings must fit in locked memory too."""
    _unless_warned(_time, record(setting, "-timeprofiler", "-counters", *subject("spin")))


def _cycles(setting: Setting) -> None:
    """The emulated CPU has one cycle a nanosecond."""
    flags = ("-counters", "-eventprofiler", "-pmc", "cycles", "-period", "1000000")
    done = record(setting, *flags, *subject("spin"))
    expect_near("cycles in work", done.under("work", "events"), done.known("work") * 1e9, 0.25)
    counted = done.value("SELECT count FROM counter_totals WHERE event LIKE 'cycles%'")
    expect_near("cycles", counted, done.value("SELECT sum(cpu_ns) FROM processes"), 0.25)


def _fast(setting: Setting) -> None:
    """A native program, which first waits as the subject does."""
    loop = 'BEGIN { system("sleep 1.5"); for (i = 0; i < 500000; i++) sum += i }'
    done = record(setting, "-timeprofiler", "--trigger", "perf", "-I", "100us", "awk", loop)
    dropped, rows = done.value("SELECT sum(samples) FROM dropped") or 0, done.bundle.profile().total
    expect(dropped < 0.05 * rows, f"{dropped} of {rows} samples were dropped")


def _old_child(setting: Setting) -> None:
    child = (os.environ[OLD_PYTHON], "-S", SUBJECT, "spin")
    _time(record(setting, "-timeprofiler", "sh", "-c", '"$@"; true', "sh", *child))


def _io_uring(setting: Setting) -> None:
    expect_near("errno", record(setting, *subject("register")).known("errno"), 0)


def _on_9p(setting: Setting) -> None:
    """The folder of the results has no shared maps. The subject outlives pyprof, and ends with its input."""
    folder = new_folder(RESULTS)
    recorder = setting.start(PYPROF, "-o", "out", "-timeprofiler", *subject("serve"), folder=folder)
    assert recorder.stdout
    try:
        has_run = recorder.stdout.readline()
        time.sleep(3)  # Over two commits.
        live = Run(folder, "").under("work") if has_run else 0
    finally:
        recorder.kill()
        errors = recorder.communicate()[1]
    expect(live, f"the live bundle has no sample in work: {errors}")
    expect(Run(folder, "").under("work") >= live, "the killed recorder's bundle has lost samples")


_JUDGES = {
    "-timeprofiler": _time,
    "-allthreadstates": _waits,
    "-activitymonitor": _activity,
    "-spans": _spans,
    "-allocations": _allocations,
    "-counters": _counters,
    "-eventprofiler": _events,
    "-systemtrace": _system_calls,
    "-leaks": _leaks,
    "-calls": _calls,
    "-coverage": _coverage,
}
CHECKS: dict[str, Callable[[Setting], None]] = {
    **{flag: partial(_instrument, flag, judge) for flag, judge in _JUDGES.items()},
    **({"-mpi": _mpi} if MPI_PROGRAM in os.environ else {}),
    "attach": _attach,
    "dump": _dump,
    "heap": _heap,
    "BPF": _bpf,
    "perf events": _perf,
    **({"hardware counters": _cycles} if os.uname().machine == "aarch64" else {}),
    "ptrace": _ptrace,
    "10 kHz": _fast,
    **({"Python 3.10 child": _old_child} if OLD_PYTHON in os.environ else {}),
    "io_uring": _io_uring,
    "9p folder": _on_9p,
}
