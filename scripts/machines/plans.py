"""The machines. Between them they have each kernel, size and setting, though not every combination."""

import sys
from dataclasses import dataclass, replace
from pathlib import Path

from machines import arm64, debian
from machines.boot import Guest
from machines.inside.checks import MPI_PROGRAM
from machines.setting import OF_A_CONTAINER, Setting

PROJECT = Path(__file__).absolute().parents[2]


@dataclass(frozen=True)
class Machine:
    """One boot."""

    name: str
    linux: str
    cpus: int
    settings: tuple[Setting, ...]
    """Each is a column of the table."""
    checks: tuple[str, ...] | None = None
    """By their names in the table. None is all of them."""
    remedies: tuple[Setting, ...] = ()
    """Where to apply all that `pyprof doctor` advises."""
    tests: tuple[str, ...] = ()
    """For pytest, which runs as root."""
    architecture: str = "amd64"

    def guest(self, folders: tuple[Path, ...]) -> Guest:
        folders += (PROJECT, Path(sys.prefix), Path(sys.base_prefix))
        return Guest(
            debian.kernel(self.linux, self.architecture), self.architecture, self.cpus, folders=folders
        )

    def python(self) -> Path:
        """The guest's path of a Python that has pyprof installed."""
        return Path(sys.executable)


class ArmMachine(Machine):
    def guest(self, folders: tuple[Path, ...]) -> Guest:
        arm64.install()
        kernel = debian.kernel(self.linux, self.architecture)
        # Or the kernel would lower every rate of sampling, after the slow interrupts of emulated counters.
        arguments = ["sysctl.kernel.perf_cpu_time_max_percent=0"]
        if program := arm64.mpi_program():
            arguments.append(f'{MPI_PROGRAM}="{program}"')  # The kernel makes a variable of it.
        return Guest(
            kernel, self.architecture, self.cpus, arm64.root(), (*folders, PROJECT), tuple(arguments)
        )

    def python(self) -> Path:
        return arm64.ENVIRONMENT / "bin/python"


_ROOT = Setting(is_root=True, ptrace_scope=2)
_USER = Setting(perf_event_paranoid=2, ptrace_scope=1)
_CONTAINER = Setting(is_root=True, capabilities=OF_A_CONTAINER, ptrace_scope=1, kptr_restrict=1)
_TESTS = (
    "native/sampler/test_accounting.py::test_what_is_shorter_than_an_interval_gets_its_share[perf-threads]",
    "native/sampler/test_cpus.py::test_a_cpu_that_sys_leaves_out_is_sampled",
    "recording/agent/test_attaching.py::test_a_wait_is_not_cut_short",
)
_FROM_5_15 = "native/sampler/test_bpf.py::test_it_takes_samples_in_the_kernel_with_their_kernel_frames"
_ARM_TESTS = (
    "recording/agent/test_attaching.py::test_a_wait_is_not_cut_short",
    "recording/agent/test_attaching.py::test_a_process_that_cannot_read_the_agent_gets_a_copy",
    "native/ptrace/test_blocking_calls.py::test_calls_are_unharmed_by_the_leak_scan_at_exit",
    "instruments/coverage/test_native_counts.py::test_taken_and_mispredicted_need_no_source",
    "recording/agent/test_attaching.py::test_a_borrowed_thread_keeps_its_registers_and_the_rest_of_its_sleep",
    "native/agent/test_timer.py::test_a_program_is_sampled_and_does_not_feel_it"
    "[is_interrupted_in_long_calls]",
    "instruments/calls/test_native_calls.py::test_counts_and_callers[-O2]",
    "native/ptrace/test_blocking_calls.py::test_calls_are_unharmed_by_samples_that_fall_on_their_start"
    "[tracer process]",
    _FROM_5_15,
)

MACHINES = [
    Machine(
        "5.10",
        "5.10",
        4,
        (_USER, _ROOT),
        remedies=(Setting(ptrace_scope=1), replace(_CONTAINER, perf_event_paranoid=2)),
        tests=_TESTS,
    ),
    Machine(
        "6.1",
        "6.1",
        4,
        (Setting(ptrace_scope=2), _ROOT),
        remedies=(_CONTAINER,),
        tests=(*_TESTS, _FROM_5_15),
    ),
    Machine("6.1-large", "6.1", 32, (_USER,)),
    ArmMachine("arm64", "6.1", 2, (_ROOT, Setting()), tests=_ARM_TESTS, architecture="arm64"),
]

SHORT = Machine(
    "short", "5.10", 4, (Setting(ptrace_scope=1),), ("-timeprofiler", "-spans", "-allocations", "dump", "BPF")
)
"""For CI. It is no part of the table."""

BY_NAME = {machine.name: machine for machine in (*MACHINES, SHORT)}
