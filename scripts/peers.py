"""How benchmark_peers.py runs each profiler, and reads its stacks back. Each writes `out` or `out.dtps`."""

import dataclasses
import itertools
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

PATH = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
MEMRAY_RECORDS_READ = 100_000
_SCRATCH = tempfile.TemporaryDirectory()

Stacks = Counter[tuple[str, ...]]
"""The names in each stack, outermost first, with its weight."""


@dataclass(frozen=True)
class Contender:
    name: str
    command: tuple[str, ...]
    """The workload and its arguments follow."""
    stacks: Callable[[Path], Stacks] | None = None
    report: tuple[str, ...] = ()
    """What must run after the recording before a person can read it."""
    sleepers: int = 0
    is_ours: bool = False

    @property
    def is_installed(self) -> bool:
        return all(shutil.which(command[0], path=PATH) for command in (self.command, self.report) if command)


@dataclass(frozen=True)
class Race:
    """Profilers that do one job, on one interpreter."""

    python: str
    contenders: list[Contender] = field(default_factory=list)
    makes_system_calls: bool = False


def run(folder: Path, *command: str) -> str:
    environment = os.environ | {"PATH": PATH}
    return subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, text=True, check=True
    ).stdout


def _folded(text: str, name_of: Callable[[str], str], is_weighed: bool = True) -> Stacks:
    stacks: Stacks = Counter()
    for line in text.splitlines():
        if line and not line.startswith("#"):
            frames, weight = line.rsplit(" ", 1)
            stacks[tuple(map(name_of, frames.split(";")))] += int(weight) if is_weighed else 1
    return stacks


def _first_word(frame: str) -> str:
    return frame.partition(" ")[0]


def _between_colons(frame: str) -> str:
    return frame.rsplit(":", 2)[-2] if ":" in frame else frame


def _exported(metric: str) -> Callable[[Path], Stacks]:
    export = ("pyprof", "export", "out.dtps", "--format", "folded", "--metric", metric)
    return lambda folder: _folded(run(folder, *export), _first_word)


def _perf_stacks(folder: Path) -> Stacks:
    return Counter({(): len(run(folder, "perf", "script", "-i", "out", "-F", "tid").split())})


def _memray_stacks(folder: Path) -> Stacks:
    import memray

    records = memray.FileReader(folder / "out").get_allocation_records()
    allocations = (record for record in records if record.size)
    return Counter(
        tuple(frame[0] for frame in reversed(record.stack_trace()))
        for record in itertools.islice(allocations, MEMRAY_RECORDS_READ)
    )


def _pyprof(python: str, *flags: str, metric: str | None = "cpu", sleepers: int = 0) -> Contender:
    command = ("pyprof", "-T", "0", "-o", "out", *flags, python)
    stacks = _exported(metric) if metric else None
    return Contender(" ".join(["pyprof", *flags]), command, stacks, sleepers=sleepers, is_ours=True)


def _without_privileges(python: str) -> list[Contender]:
    """To the kernel, root with no capabilities is an ordinary user. It can still read these files."""
    user = ("setpriv", "--bounding-set=-all", "--inh-caps=-all") if os.geteuid() == 0 else ()
    deny = Path(_SCRATCH.name, "deny")
    subprocess.run(
        ["gcc", "-O2", Path(__file__).parents[1] / "tests/programs/deny.c", "-o", deny], check=True
    )
    ours = _pyprof(python)
    prefixes = {"an ordinary user": user, "the same, no perf events": (*user, str(deny), "perf_event_open")}
    return [
        dataclasses.replace(ours, name=f"pyprof ({who})", command=(*prefix, *ours.command))
        for who, prefix in prefixes.items()
    ]


def each_kind_of_user(python: str) -> list[Contender]:
    return [_pyprof(python), *_without_privileges(python)]


def _py_spy(python: str, *flags: str, sleepers: int = 0) -> Contender:
    return Contender(
        " ".join(["py-spy", *flags]),
        ("py-spy", "record", "-r", "1000", "-f", "raw", "-o", "out", *flags, "--", python),
        lambda folder: _folded((folder / "out").read_text(), _first_word),
        sleepers=sleepers,
    )


def _tachyon(python: str, *flags: str) -> Contender:
    return Contender(
        " ".join(["profiling.sampling", *flags]),
        (python, "-m", "profiling.sampling", "run", "--collapsed", "-o", "out", *flags),
        lambda folder: _folded((folder / "out").read_text(), _between_colons),
    )


def own_sampler(python: str) -> Race:
    return Race(python, [_pyprof(python), _pyprof(python, "--trigger", "ptrace")])


def samplers(python: str, newest: str | None) -> dict[str, Race]:
    austin = Contender(
        "austin",
        ("austin", "--cpu", "-i", "1ms", "-o", "out", python),
        lambda folder: _folded((folder / "text").read_text(), _between_colons, is_weighed=False),
        report=("mojo2austin", "out", "text"),
    )
    perf = Contender(
        "perf record --call-graph dwarf",
        ("perf", "record", "-e", "task-clock", "-F", "1000", "--call-graph", "dwarf", "-o", "out", python),
        _perf_stacks,
        report=("perf", "report", "--stdio", "-i", "out"),
    )
    choices = [(), ("--trigger", "perf"), ("--trigger", "ptrace"), ("--nonblocking",)]
    ours = [_pyprof(python, *flags) for flags in choices]
    ours += _without_privileges(python)
    crowded = [_pyprof(python, "-allthreadstates", sleepers=200), _py_spy(python, "--idle", sleepers=200)]
    races = {
        "One thread": Race(python, [*ours, _py_spy(python), _py_spy(python, "--nonblocking"), austin, perf]),
        "200 more, asleep": Race(python, crowded),
    }
    if newest:
        races["CPython 3.15"] = Race(
            newest, [_pyprof(newest), _tachyon(newest), _tachyon(newest, "--blocking")]
        )
    return races


def tracers() -> dict[str, Race]:
    """memray and VizTracer must be installed in the interpreter that they profile, so it is this one."""
    python = sys.executable
    memray = Contender(
        "memray --trace-python-allocators",
        ("memray", "run", "--quiet", "--trace-python-allocators", "-o", "out"),
        _memray_stacks,
        report=("memray", "summary", "out"),
    )
    viztracer = Contender("VizTracer", ("viztracer", "--quiet", "-o", "out.json"))
    strace = Contender("strace -f", ("strace", "-f", "-o", "out", python))
    return {
        "Allocations": Race(python, [_pyprof(python, "-allocations", metric="allocated"), memray]),
        "Calls": Race(python, [_pyprof(python, "-calls", metric=None), viztracer]),
        "System calls": Race(python, [_pyprof(python, "-systemtrace", metric=None), strace], True),
    }
