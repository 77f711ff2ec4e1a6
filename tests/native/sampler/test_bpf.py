"""The BPF program takes most samples, they are as true as the collector's, and it goes when pyprof does."""

import ctypes
import os
import re
import signal
import subprocess
from pathlib import Path

import pytest

from pyprof.recording.bpf_access import can_lock_up
from support.interpreters import python
from support.puppets import Puppet, flags, needs, puppet_command, record
from support.running import PROGRAMS, PYPROF, count, exported, folded, pyprof, wait_until
from support.stacks import Attached, Recorded

pytestmark = pytest.mark.counts_samples

WORKLOAD = PROGRAMS / "bpf_workload.py"


def scenario(*words, version="3.11", options=()):
    return Recorded(*flags("bpf"), *options, python(version), WORKLOAD, *words)


def assert_mostly_by_bpf(process):
    """The start of an interpreter and of each thread is the collector's: some tens of samples each."""
    assert process["bpf_samples"] > 0.5 * process["samples"], process
    assert process["dropped_samples"] < 0.05 * process["samples"], process


def assert_steady(recorded):
    stacks = recorded.holding("spin")
    assert recorded.count("in_thread", "spin") > 150 and recorded.count("steady", "spin") > 150
    for stack in stacks:
        assert stack.count("recurse") == 51 and "generator" in stack, stack
        assert ("in_thread" in stack) != ("steady" in stack), stack
    assert_mostly_by_bpf(recorded.process)


@pytest.mark.parametrize("version", ["2.7", "3.7", "3.10", "3.11", "3.12", "3.13t", "3.14t", "3.15"])
def test_it_takes_the_samples_of_each_kind_of_interpreter(version):
    assert_steady(scenario("steady", version=version))


def test_the_collector_alone_takes_them_if_asked_to():
    recorded = Recorded(*flags("perf"), python("3.11"), WORKLOAD, "steady")
    assert recorded.count("spin") > 300 and recorded.process["bpf_samples"] == 0


@pytest.mark.parametrize(
    ("way", "depth", "is_taken"),
    [("recurse", 1000, True), ("through_c", 150, True), ("recurse", 3000, False)],
)
def test_a_deep_stack_is_whole_whoever_takes_it(way, depth, is_taken):
    recorded = scenario("deep", way, depth, options=["-I", "2ms"])
    recorded.assert_whole("<module>", "deep", *[way] * (depth + 1), "spin")
    assert (recorded.process["bpf_samples"] > 0.5 * recorded.count("spin")) == is_taken


@pytest.mark.parametrize("version", ["3.8", "3.11", "3.13"])
def test_code_at_a_known_address_has_its_own_name(version):
    recorded = scenario("reborn", version=version)
    assert recorded.told > 0, "no address was used twice"
    for stack in recorded.holding("spin"):
        caller, callee = (name[-4:].strip("_") for name in stack if re.search(r"(calls|is)_(odd|even)", name))
        assert caller == callee, stack
    assert recorded.count("spin") > 450 and recorded.process["bpf_samples"] > 50


def needs_user_registers_in_the_kernel():
    release = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))
    if release < (5, 15) or not os.path.exists("/sys/kernel/btf/vmlinux"):
        pytest.skip("this kernel lacks bpf_task_pt_regs")


def test_it_takes_samples_in_the_kernel_with_their_kernel_frames():
    needs_user_registers_in_the_kernel()
    recorded = Recorded(*flags("bpf"), "-userandkernelstacks", python("3.11"), "-S", WORKLOAD, "in_kernel")
    recorded.assert_whole("<module>", "in_kernel")
    in_call = sum(n for stack, n in recorded.holding("in_kernel").items() if "random" in ";".join(stack[-8:]))
    assert in_call > 0.8 * recorded.count("in_kernel")
    assert_mostly_by_bpf(recorded.process)


def test_it_finds_the_stack_of_a_slow_system_call():
    needs_user_registers_in_the_kernel()
    pyprof(
        "-o",
        "out",
        "-T",
        0,
        "-systemtrace",
        "-I",
        "1ms",
        *flags("bpf"),
        python("3.11"),
        WORKLOAD,
        "in_kernel",
    )
    assert count(folded("out.dtps", "--metric", "syscalls"), "in_kernel") > 0


def test_it_takes_the_samples_of_an_event():
    options = ["-timeprofiler", "-eventprofiler", "-pmc", "page-faults", "-period", 10]
    recorded = scenario("faults", options=options)
    stacks = folded("stacks.dtps", "--metric", "events")
    # Until the program has been taught a function, its samples are the collector's, which may come too late.
    faults, unread = count(stacks, "faults", "touch"), stacks["[stack not read]",]
    assert max(0.8 * recorded.told, 0.98 * recorded.told - unread) < faults < 1.02 * recorded.told
    assert recorded.process["bpf_samples"] > 0.5 * recorded.told / 10


def test_an_exec_at_the_same_addresses_starts_afresh():
    recorded = Recorded(*flags("bpf"), *needs("setarch", "-R"), python("system"), WORKLOAD, "before_exec")
    assert recorded.count("before_exec", "spin") > 120 and recorded.count("after_exec", "spin") > 120
    assert recorded.count("before_exec", "spin") + recorded.count("after_exec", "spin") == recorded.count(
        "spin"
    )


def test_twins_on_one_cpu_are_told_apart_in_nested_pid_namespaces():
    """pyprof, the program and the kernel each have another id for a thread."""
    namespace = needs("unshare", "--pid", "--fork", "--mount-proc")
    words = [*namespace, PYPROF, "-timeprofiler", "-o", "out", *flags("bpf"), *namespace, python("3.11")]
    subprocess.run([*words, WORKLOAD, "twins"], check=True, capture_output=True)
    parent, child = [each for each in exported("out.dtps")["processes"] if each["samples"] > 200]
    for process, own, other in [(parent, "left", "right"), (child, "right", "left")]:
        stacks = folded("out.dtps", "--process", process["id"])
        assert count(stacks, own, "spin") > 250 and not count(stacks, other)
        assert_mostly_by_bpf(process)


def test_it_takes_the_samples_of_an_attached_process(start):
    flags("bpf")
    assert_steady(Attached(start(python("3.11"), WORKLOAD, "awaits_input", ready=True)))


def test_it_takes_the_samples_of_a_native_program():
    recorded = Recorded(*flags("bpf"), "sh", "-c", "n=0; while [ $n -lt 300000 ]; do n=$((n + 1)); done")
    assert_mostly_by_bpf(recorded.process)
    assert recorded.count("__libc_start_main") > 0.95 * recorded.process["samples"]


def test_it_goes_when_pyprof_is_killed(start):
    puppet = Puppet(recorder := record(start, *flags("bpf"), *puppet_command()))
    puppet.ask("spin(0.05)")
    texts = [path.read_text() for path in Path(f"/proc/{recorder.pid}/fdinfo").iterdir() if path.exists()]
    programs = [int(found) for text in texts for found in re.findall(r"prog_id:\s*(\d+)", text)]
    maps = [int(found) for text in texts for found in re.findall(r"map_id:\s*(\d+)", text)]
    assert all(map(is_loaded, programs)) and programs and maps
    recorder.send_signal(signal.SIGKILL)
    wait_until(lambda: not any(map(is_loaded, programs)) and not any(is_loaded(each, True) for each in maps))
    assert puppet.ask("spin(0.02), 6 * 7")[1] == 42


def is_loaded(number, is_map=False):
    """Asks bpf(2) for the first id after the one before."""
    ids = (ctypes.c_uint32 * 3)(number - 1)
    call, get_next_id = {"x86_64": 321, "aarch64": 280}[os.uname().machine], 12 if is_map else 11
    return ctypes.CDLL(None).syscall(call, get_next_id, ids, ctypes.sizeof(ids)) == 0 and ids[1] == number


def test_without_the_capabilities_it_is_left_out_or_refused():
    flags("bpf")
    limited = [*needs("setpriv", "--bounding-set=-bpf,-sys_admin"), PYPROF, "-timeprofiler", "-o", "out"]
    command = [python("3.11"), WORKLOAD, "after_exec"]
    refused = subprocess.run([*limited, "--trigger", "bpf", *command], capture_output=True, text=True)
    assert refused.returncode and "lacks CAP_BPF" in refused.stderr and not refused.stdout
    subprocess.run([*limited, *command], check=True, capture_output=True)
    [process] = exported("out.dtps")["processes"]
    assert process["samples"] > 100 and process["bpf_samples"] == 0


@pytest.mark.parametrize(
    ("release", "version", "can"),
    [
        ("5.15.0-122-generic", "#132-Ubuntu SMP", False),
        ("5.19.0-50-generic", "#50-Ubuntu SMP", True),
        ("6.1.0-7-amd64", "#1 SMP PREEMPT_DYNAMIC Debian 6.1.20-2 (2023-04-08)", True),
        ("6.1.0-28-amd64", "#1 SMP PREEMPT_DYNAMIC Debian 6.1.119-1 (2024-11-22)", False),
        ("6.1.27-43.48.amzn2023.x86_64", "#1 SMP", True),
        ("6.2.0-39-generic", "#40-Ubuntu SMP", True),
        ("6.4", "#1 SMP", False),
    ],
)
def test_kernels_that_it_could_lock_up_are_known(release, version, can):
    assert can_lock_up(release, version) == can
