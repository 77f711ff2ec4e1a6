"""Without privileges, and within small limits: what works, what is refused, and what doctor says."""

import errno
import io
import os
import re
import resource
import shutil
import subprocess
from types import SimpleNamespace

import pytest

from pyprof.recording import access, bpf_access, locked_memory
from support.puppets import BUNDLE, Puppet, attach, await_samples, finish, flags, needs, puppet_command, rows
from support.running import PYPROF, count, folded, pyprof
from support.waiters import record_waiter, warnings

TIMER = "cpu_timers"
PERF, NEITHER = f"perf_event_open,{TIMER}", f"perf_event_open,{TIMER},ptrace"


def needs_paranoia():
    if access.setting("kernel.perf_event_paranoid") != 2:
        pytest.skip("kernel.perf_event_paranoid is not 2, which allows user-level events alone")


def assert_whole_and_mixed():
    """Python calls C calls Python, under the C library's entry point."""
    stacks = folded(BUNDLE, "--interpreter-frames")
    spinning = count(stacks, "spin")
    whole = count(
        stacks, "__libc_start_main", "<module>", "mixed", "PyObject_Vectorcall", "mixed.<locals>.key"
    )
    assert spinning > 100
    assert whole >= 0.99 * spinning, stacks.most_common(2)


@pytest.mark.timed
def test_user_level_events_give_whole_mixed_stacks(nobody):
    needs_paranoia()
    nobody.pyprof("-o", "out", *nobody.waiter("mixed"), deny=TIMER)
    assert_whole_and_mixed()
    assert "ptrace-trigger" not in warnings()


@pytest.mark.timed
def test_time_in_the_kernel_that_cannot_be_sampled_is_told(nobody):
    needs_paranoia()
    nobody.pyprof("-o", "out", *nobody.waiter("in_kernel"), deny=TIMER)
    assert "perf_event_paranoid=1" in warnings()["unsampled-time"]


@pytest.mark.counts_samples
def test_ptrace_takes_over_where_a_filter_denies_perf_events(nobody):
    nobody.pyprof("-o", "out", *nobody.waiter("mixed"), deny=PERF)
    assert_whole_and_mixed()
    assert "seccomp filter denies perf_event_open" in warnings()["ptrace-trigger"]


@pytest.mark.counts_samples
def test_ptrace_takes_over_where_locked_memory_is_used_up(nobody, start):
    """Each user has an allowance beyond the limit, so other recordings must take that first."""
    needs_paranoia()
    nobody, small = nobody.as_another(), ["prlimit", "--memlock=0"]
    for number in range(8):
        command = nobody.command("-o", f"held{number}", "sh", "-c", "echo; read line", prefix=small)
        start(*command, ready=True)
        if "locked memory" in nobody.pyprof("doctor", prefix=small).stdout:
            break
    nobody.pyprof("-o", "out", *nobody.waiter("mixed"), prefix=small, deny=TIMER)
    assert_whole_and_mixed()
    assert "ulimit -l" in warnings()["ptrace-trigger"]


def test_ptrace_takes_over_where_threads_outnumber_descriptors(start):
    flags("perf"), flags("ptrace")
    puppet = Puppet(start(*puppet_command("busy")))
    puppet.ask("[in_thread(time.sleep, 60) for _ in range(150)]")
    limit = needs("prlimit", "--nofile=128")
    recorder = attach(start, puppet.pid, "-timeprofiler", prefix=limit)
    await_samples()
    recorder.terminate()
    finish(recorder)
    assert "ulimit -Hn" in warnings()["ptrace-trigger"]
    assert count(folded(BUNDLE), "spin")


@pytest.mark.parametrize(
    ("options", "deny", "words"),
    [
        (["-kernelstacks"], None, "kernel.perf_event_paranoid=1"),
        (["-userandkernelstacks"], PERF, "seccomp filter denies perf_event_open"),
        (["--nonblocking"], PERF, "--cap-add PERFMON"),
        (["--trigger", "perf"], PERF, "--cap-add PERFMON"),
        (["-allthreadstates"], "process_vm_readv", "--cap-add SYS_PTRACE"),
        (["-timeprofiler"], NEITHER, "seccomp filter denies ptrace"),
    ],
)
def test_what_cannot_work_is_refused_before_the_program_starts(nobody, options, deny, words):
    if not deny:
        needs_paranoia()
    assert words in nobody.pyprof(*options, "touch", "started", deny=deny, status=1).stderr
    assert not os.listdir()


def test_another_users_process_is_refused_with_the_remedy(nobody, start):
    if os.geteuid():
        pytest.skip("only root can start processes of two users")
    said = nobody.pyprof("-timeprofiler", "-a", start("cat").pid, status=1).stderr
    assert "belongs to another user" in said
    assert "sudo" in said


def test_root_is_never_told_to_use_sudo(nobody, start):
    weak = needs("setpriv", "--bounding-set=-sys_ptrace,-perfmon,-sys_admin,-syslog,-sys_nice")
    target = start(*nobody.prefix, "sh", "-c", "echo; read line", ready=True)

    def said(*command):
        process = start(*command, stderr=subprocess.STDOUT)
        return process.communicate()[0]

    texts = {
        "CAP_SYS_PTRACE": said(*weak, PYPROF, "-timeprofiler", "-a", target.pid),
        "--cap-add SYS_PTRACE": said(*weak, PYPROF, "doctor"),
        "seccomp": said(nobody.home / "deny", NEITHER, PYPROF, "true"),
    }
    for words, text in texts.items():
        assert words in text
        assert "sudo" not in text


@pytest.mark.parametrize("way", ["perf", "ptrace"])
@pytest.mark.parametrize("debugger", ["strace", "gdb"])
def test_a_program_under_a_debugger(start, way, debugger):
    if not shutil.which(debugger):
        pytest.skip(f"this machine has no {debugger}")
    words = {
        "strace": ["-f", "-o", os.devnull, "-e", "trace=none"],
        "gdb": ["-nx", "-batch-silent", "-ex", "run", "--args"],
    }[debugger]
    puppet = Puppet(start(debugger, *words, *puppet_command("busy")))
    tracer = puppet.ask("figures()")["TracerPid"]
    pyprof("-T", 1, "-timeprofiler", *flags(way), "-o", "out", "-a", puppet.pid)
    if way == "perf":
        assert count(folded(BUNDLE), "spin")
    else:
        assert f"traced by pid {tracer}" in warnings()["already-traced"]
    assert puppet.ask("figures()")["TracerPid"] == tracer != 0


@pytest.mark.parametrize("option", ["-kernelstacks", "-userandkernelstacks"])
def test_kernel_frames_are_named_and_come_last(option):
    if refusal := access.kernel_stacks():
        pytest.skip(f"this machine gives no kernel stacks: {refusal.cause}")
    record_waiter("in_kernel", option)
    stacks = folded(BUNDLE)
    reading = {stack: n for stack, n in stacks.items() if "vfs_read_[k]" in stack}
    assert sum(reading.values()) > 0.3 * stacks.total()  # By construction, two thirds or more.
    for stack in reading:
        in_kernel = [frame.endswith("_[k]") for frame in stack]
        assert in_kernel == sorted(in_kernel)
        assert all(in_kernel) == (option == "-kernelstacks")
    assert bool(count(reading, "in_kernel", "vfs_read_[k]")) == (option != "-kernelstacks")


@pytest.mark.timed
def test_nonblocking_reads_python_frames_and_says_that_they_are_less_exact():
    record_waiter("mixed", "--nonblocking", *flags("perf"))
    stacks = folded(BUNDLE)
    dropped = sum(row.samples for row in rows("SELECT * FROM dropped"))
    spinning = count(stacks, "mixed", "mixed.<locals>.key", "spin")
    assert spinning > 50
    assert spinning + dropped > 0.9 * 300  # What fails validation is counted.
    assert "less exact" in pyprof("--summary=0", BUNDLE).stdout


def verdicts(text):
    """Each capability, and None or what is said of its lack."""
    found = re.findall(r"^(ok|NO) +(.+?)  .*\n((?: +.*\n)*)", text, re.MULTILINE)
    return {name: None if verdict == "ok" else why for verdict, name, why in found}


def settings():
    names = ("perf_event_paranoid", "kptr_restrict", "perf_event_mlock_kb", "yama.ptrace_scope")
    return [access.setting(f"kernel.{name}") for name in names]


def test_doctor_gives_an_ordinary_user_the_remedies_and_changes_nothing(nobody):
    needs_paranoia()
    before = settings()
    found = verdicts(nobody.pyprof("doctor").stdout)
    assert found["perf events"] is found["ptrace"] is found["-timeprofiler"] is None
    assert "sysctl kernel.perf_event_paranoid=1" in found["kernel stacks"]
    assert "sudo" in found["other users' processes"]
    assert (settings(), os.listdir()) == (before, [])


@pytest.mark.parametrize(
    ("deny", "launch", "attach"),
    [
        (None, "by the timer", "perf events, which miss time in the kernel"),
        ("perf_event_open", "by the timer", "by ptrace"),
        (TIMER, "perf events, which miss time in the kernel", "by perf events"),
    ],
)
def test_doctor_says_what_would_sample(nobody, deny, launch, attach):
    needs_paranoia()
    if refusal := access.timer():
        pytest.skip(f"this machine has no timer trigger: {refusal.cause}")
    said = nobody.pyprof("doctor", deny=deny).stdout
    assert re.search(f"^A launch is sampled .*{launch}", said, re.MULTILINE)
    assert re.search(f"^An attach is sampled .*{attach}", said, re.MULTILINE)


def test_doctor_does_not_promise_perf_events_that_would_crowd_out_the_program(nobody):
    needs_paranoia()
    said = nobody.pyprof("doctor", prefix=["prlimit", "--memlock=65536"]).stdout
    if "locked memory" not in (verdicts(said)["perf events"] or ""):
        pytest.skip("this machine has no io_uring for an ordinary user")
    assert re.search("^An attach is sampled .*by ptrace", said, re.MULTILINE)


@pytest.mark.parametrize(("level", "capability"), [(2, "PERFMON"), (3, "SYS_ADMIN"), (4, "SYS_ADMIN")])
def test_the_remedy_names_the_capability_that_a_paranoid_kernel_wants(monkeypatch, level, capability):
    """Only Debian's and Ubuntu's kernels have the higher levels, so the kernel's answers are given here."""
    monkeypatch.setattr(access, "setting", lambda name: level)
    monkeypatch.setattr(access, "library", lambda: SimpleNamespace(pyprof_try_perf=lambda _: errno.EACCES))
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    assert f"--cap-add {capability})" in access.perf_events(kernel_time=True).remedy


@pytest.fixture
def in_a_container(monkeypatch):
    """Root without capabilities on Linux 5.10, under the settings that the test puts in this."""
    kernel = {"kernel.perf_event_paranoid": 3, "kernel.perf_event_mlock_kb": 516}
    monkeypatch.setattr(access, "setting", kernel.get)
    monkeypatch.setattr(access, "library", lambda: SimpleNamespace(pyprof_try_perf=lambda _: errno.EACCES))
    monkeypatch.setattr(access, "holds", lambda _: False)
    monkeypatch.setattr(access, "open", lambda *_: io.BytesIO(b"00000000 T _text\n"), raising=False)
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    monkeypatch.setattr(os, "uname", lambda: SimpleNamespace(release="5.10.0", version=""))
    monkeypatch.setattr(resource, "getrlimit", lambda _: (64 << 10, 64 << 10))
    return kernel


@pytest.mark.parametrize(
    ("check", "level", "kptr_restrict", "to_set", "capabilities"),
    [
        (locked_memory.perf_rings, 3, 0, ["paranoid=2", "ulimit -l"], ["SYS_ADMIN", "IPC_LOCK"]),
        (bpf_access.refusal, 3, 0, [], ["SYS_ADMIN", "SYS_RESOURCE", "IPC_LOCK"]),
        (access.kernel_stacks, 2, 1, ["paranoid=1", "kptr_restrict=0"], ["PERFMON", "SYSLOG"]),
        (access.kernel_stacks, 2, 2, ["paranoid=1", "kptr_restrict=0"], []),
    ],
)
def test_a_remedy_lifts_every_obstacle_at_once(
    in_a_container, check, level, kptr_restrict, to_set, capabilities
):
    """scripts/check_machines.py follows such remedies on real kernels."""
    in_a_container.update({"kernel.perf_event_paranoid": level, "kernel.kptr_restrict": kptr_restrict})
    remedy = check().remedy
    assert re.findall(r"paranoid=\d|kptr_restrict=\d|ulimit -l", remedy) == to_set
    assert re.findall(r"--cap-add (\w+)", remedy) == capabilities


def test_doctor_the_list_and_the_error_agree(nobody):
    found = verdicts(nobody.pyprof("doctor", deny=NEITHER, status=1).stdout)
    assert "seccomp filter denies perf_event_open" in found["perf events"]
    assert found["-activitymonitor"] is None
    cause, remedy = re.findall(r": (.*)", found["ptrace"])
    assert f"{cause} {remedy}" in found["-timeprofiler"]
    assert f"{cause} {remedy}" in nobody.pyprof("-L", deny=NEITHER).stdout
    assert f"{cause} {remedy}" in nobody.pyprof("-timeprofiler", "true", deny=NEITHER, status=1).stderr
