import re
import shutil
import subprocess
import sys

import pytest

from pyprof.errors import UsageError
from pyprof.instruments.events.record import core_types, names
from pyprof.instruments.events.tables import Count
from pyprof.native.sampler_api import EventSpec, try_event
from support.running import PROGRAMS, PYPROF, count, exported, folded, pyprof

OUT = ("-o", "out", "-T", "0")
HAS_HARDWARE = not try_event(EventSpec(names.HARDWARE, (1, 0, 0), exclude_kernel=True), False)


def own_faults(done):
    return dict(map(int, line.split()) for line in done.stdout.splitlines())


def test_each_process_has_its_own_counts(with_perf, calls):
    own = own_faults(pyprof(*OUT, "-counters", calls, "faults", 10000))
    processes = exported("out.dtps")["processes"]
    assert {each["pid"]: each["counters"]["page-faults"] for each in processes} == pytest.approx(
        own, rel=0.03
    )
    assert f"{processes[0]['counters']['page-faults']:,}" in pyprof("--summary=0").stdout


def test_children_too_short_to_be_seen_are_counted(with_perf):
    program = (
        "import os, resource\nfor _ in range(30):\n if not os.fork(): os._exit(0)\n os.wait()\n"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_minflt)"
    )
    faults = int(pyprof(*OUT, "-counters", "-pmc", "FAULTS", sys.executable, "-c", program).stdout)
    children = exported("out.dtps")["processes"][1:]
    assert len(children) == 30
    assert sum(child["counters"]["page-faults"] for child in children) == pytest.approx(faults, rel=0.03)


def test_an_attached_process_counts_from_the_start_of_the_recording(with_perf, start):
    program = "x = b'x' * 10**8\nprint(flush=True)\ninput()"
    target = start(sys.executable, "-c", program, ready=True)
    pyprof("-o", "out", "-T", "0.3", "-counters", "-pmc", "page-faults,cs", "-a", target.pid)
    counters = exported("out.dtps")["processes"][0]["counters"]
    assert counters.keys() == {"page-faults", "context-switches"}
    assert counters["page-faults"] < 50


@pytest.mark.counts_samples
@pytest.mark.parametrize("period", [(), ("-period", "200")])
def test_faults_land_in_the_function_that_touches_the_pages(with_perf, calls, period):
    own = own_faults(pyprof(*OUT, "-eventprofiler", "-pmc", "page-faults", *period, calls, "faults", 20000))
    stacks = folded("out.dtps", "--metric", "events")
    assert count(stacks, "main", "touch_pages") > 0.9 * stacks.total()
    # Each process leaves up to a period uncounted on each CPU, and an adapting one grows to about 1,000.
    dropped = 200 * exported("out.dtps")["dropped_samples"]
    assert stacks.total() + dropped == pytest.approx(sum(own.values()), rel=0.03 if period else 0.15)


@pytest.mark.counts_samples
def test_faults_land_on_the_python_line(with_perf):
    flags = ("-eventprofiler", "-timeprofiler", "-counters", "-pmc", "page-faults,cs", "-period", "100")
    pyprof(*OUT, *flags, sys.executable, PROGRAMS / "trace_waits.py")
    assert count(folded("out.dtps", "--metric", "events"), "<module>", "touch") == pytest.approx(
        20000, rel=0.1
    )
    assert "memory[at] = 1  # the faults" in pyprof("--summary=0").stdout.partition("EVENT PROFILER")[2]


@pytest.mark.counts_samples
def test_context_switches_land_where_the_thread_sleeps(with_perf):
    program = "import time\ndef nap():\n for _ in range(300): time.sleep(0.001)\nnap()"
    pyprof(*OUT, "-eventprofiler", "-pmc", "faults,cs", "-period", "1", sys.executable, "-c", program)
    stacks = folded("out.dtps", "--metric", "events", "--event", "context-switches")
    assert count(stacks, "nap") >= 270
    assert (
        "page-faults"
        in pyprof("export", "out.dtps", "--format=folded", "--metric=events", "--event=x", status=1).stderr
    )


def test_every_listed_event_opens(with_perf):
    lines = pyprof("-listpmcs").stdout.splitlines()
    assert {"page-faults", "faults (page-faults)"} <= set(lines)
    assert ("instructions" in lines) == HAS_HARDWARE
    words = [line.split()[0] for line in lines]
    for first in range(0, len(words), 16):
        pyprof(*OUT, "-counters", "-pmc", ",".join(words[first : first + 16]), "true")


def test_an_unknown_event_gets_the_nearest_names(tmp_path):
    done = pyprof("-counters", "-pmc", "page-fault", "touch", "ran", status=2)
    assert "Did you mean page-faults" in done.stderr
    assert list(tmp_path.iterdir()) == []


@pytest.mark.skipif(HAS_HARDWARE, reason="this machine has hardware counters")
def test_an_event_that_the_cpu_lacks_is_refused_first(with_perf, tmp_path):
    assert "cannot count cycles" in pyprof("-counters", "-pmc", "cycles", "touch", "ran", status=1).stderr
    assert list(tmp_path.iterdir()) == []


@pytest.mark.skipif(not HAS_HARDWARE, reason="this machine has no hardware counters")
def test_instructions_are_those_of_a_known_loop(calls):
    """Each turn takes a handful of instructions in user space."""
    pyprof(*OUT, "-counters", "-pmc", "instructions:u,cycles:u", calls, "burst", 1000000)
    assert 10e6 < exported("out.dtps")["processes"][0]["counters"]["instructions:u"] < 60e6
    assert "instructions per cycle" in pyprof("--summary=0").stdout


@pytest.mark.parametrize(
    "word",
    [
        "cycles",
        "branch-misses",
        "ref-cycles",
        "cs",
        "major-faults",
        "L1-dcache-load-misses",
        "LLC-stores",
        "dTLB-load-misses",
        "r1a8",
    ],
)
def test_encodings_are_perfs(word):
    if not shutil.which("perf"):
        pytest.skip("this machine has no perf")
    told = subprocess.run(["perf", "stat", "-vv", "-e", word, "true"], capture_output=True, text=True).stderr
    first = told.partition("perf_event_attr:")[2].partition("sys_perf_event_open")[0]
    fields = {
        key: int(value, 0) for key, value in re.findall(r"^ +(type|config|size) +(\w+)", first, re.MULTILINE)
    }
    spec = names.parse(word).spec
    assert fields.pop("size")
    assert (spec.type, spec.config[0]) == (fields.get("type", 0), fields.get("config", 0))


@pytest.fixture
def devices(tmp_path):
    """A unit as AMD's is described: the event's number is in two pieces."""
    files = {
        "type": "4",
        "format/event": "config:0-7,32-35",
        "format/umask": "config:8-15",
        "format/edge": "config:18",
        "format/latency": "config1:0-15",
        "events/slow-loads": "event=0x1cd,umask=0x2,latency=3",
        "events/slow-loads.unit": "things",
        "events/open-ended": "event=?",
    }
    for name, text in files.items():
        (tmp_path / "cpu" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "cpu" / name).write_text(f"{text}\n")
    return tmp_path


@pytest.mark.parametrize("word", ["slow-loads", "cpu/slow-loads/", "CPU/event=0x1CD, umask=2,latency=3/"])
def test_sysfs_events_are_encoded_by_their_format(devices, word):
    assert names.split(f" cs, {word},") == ["cs", word]
    assert names.parse(word, devices).spec == EventSpec(4, (0x1_0000_02CD, 3, 0))


@pytest.mark.parametrize("word", ["cpu/event=0x1000/", "cpu/colour=1/", "cpu/event=x/", "open-ended"])
def test_a_term_that_does_not_fit_is_refused(devices, word):
    with pytest.raises(UsageError):
        names.parse(word, devices)


def test_a_multiplexed_count_is_scaled_and_one_that_never_ran_is_not_zero():
    assert (Count(100, 1000, 250).value, Count(100, 1000, 250).is_scaled) == (400, True)
    assert Count(0, 1000, 0).value is None
    assert (Count(7, 1000, 1000).value, Count(7, 1000, 1000).is_scaled) == (7, False)


def test_all_three_work_on_all_processes(with_tracepoints, calls):
    if subprocess.run(["unshare", "--pid", "--fork", "--mount-proc", "true"]).returncode:
        pytest.skip("this user may not make a PID namespace")
    script = (
        'mkfifo said; "$0" -T 0 -systemtrace -counters -eventprofiler -pmc faults -period 100 2>said &\n'
        "exec 3<said; "
        'read line <&3; until "$0" export all.dtps --format json 2>&1 | grep -q \'"calls"\'; do :; done\n'
        '"$1" faults 5000; kill -INT $!; cat <&3 >/dev/null; wait $!'
    )
    command = ["unshare", "--pid", "--fork", "--mount-proc", "sh", "-c", script, PYPROF, calls]
    own = own_faults(subprocess.run(command, capture_output=True, text=True, check=True))
    found = [process for process in exported("all.dtps")["processes"] if process["pid"] in own]
    assert sorted(process["syscalls"]["madvise"]["calls"] for process in found) == [10, 30]
    assert {each["pid"]: each["counters"]["page-faults"] for each in found} == pytest.approx(own, rel=0.03)
    # Each of the two processes leaves up to a period uncounted on each CPU that it ran on.
    sampled = count(folded("all.dtps", "--metric", "events"), "touch_pages")
    assert sampled + 100 * exported("all.dtps")["dropped_samples"] > 0.9 * 20_000
    assert sampled > 15_000


def test_a_hybrid_cpu_counts_on_each_type_of_core_and_is_not_scaled_for_it(devices, monkeypatch):
    for unit, number, cpus in (("cpu", 4, "0-7"), ("cpu_atom", 10, "8-15")):
        (devices / unit).mkdir(exist_ok=True)
        (devices / unit / "type").write_text(f"{number}\n")
        (devices / unit / "cpus").write_text(f"{cpus}\n")
    lacking = 10 << 32 | 3  # The small cores do not count cache-misses.
    monkeypatch.setattr(core_types, "try_event", lambda spec, sampled: spec.config[0] == lacking)
    events = [names.parse(word, devices) for word in ("instructions", "cache-misses", "page-faults")]
    big, small, misses, faults = core_types.parts_of(events, False, devices)
    assert [part.spec.config[0] for part in (big, small, misses, faults)] == [
        4 << 32 | 1,
        10 << 32 | 1,
        4 << 32 | 3,
        2,
    ]
    # Of 100 ms, the thread was on a big core for 60.
    assert big.enabled_ns(100, 60) + small.enabled_ns(100, 40) == 60 + 40
    assert misses.enabled_ns(100, 60) == 60
    assert faults.enabled_ns(100, 100) == 100
