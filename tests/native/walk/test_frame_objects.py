"""CPython 2.7 and 3.6 to 3.10, whose frames are objects on the heap."""

import errno
import json
import re
import shutil
import subprocess
from itertools import pairwise
from pathlib import Path

import pytest

from support.interpreters import LEGACY, embeddable, python, setting
from support.optional import tool
from support.puppets import BUNDLE, TRIGGERS, as_if_under_yama, finish, flags, record
from support.running import PROGRAMS, count, folded, pyprof
from support.stacks import MISSING, TRUNCATED, Attached, Recorded
from support.waiters import under, waited

WORKLOAD = PROGRAMS / "frame_objects_workload.py"
SOURCE = PROGRAMS.parent.parent / "src/pyprof/native/walk/frame_objects_build.c"
# In CI these are conda-forge's, with profile-guided and link-time optimisation. `embeddable` is pyenv's.
OPTIMISED = ["2.7", "3.8", "3.10"]


def scenario(executable, *words, options=()):
    return Recorded(*options, executable, "-S", WORKLOAD, *words)


def line_of(ending):
    [line] = [n for n, text in enumerate(WORKLOAD.read_text().splitlines(), 1) if text.endswith(ending)]
    return line


def assert_chains_never_meet(recorded):
    for stack in recorded.holding("both"):
        chain = [name for name in stack if name[:-1] in ("east", "west")]
        assert chain in [[f"{side}{n + 1}" for n in range(len(chain))] for side in ("east", "west")], stack


def assert_mixture(recorded):
    assert_chains_never_meet(recorded)
    recorded.assert_whole("<module>", "mixture", "repeat", "both", "east1", "east2", "east3", at_least=10)
    recorded.assert_whole("<module>", "mixture", "repeat", "both", "west1", "west2", "west3", at_least=10)
    relay = ["relay_outer", "relay_inner"]
    path = ["<module>", "mixture", *relay, "mixture.<locals>.middle", *relay, "mixture.<locals>.innermost"]
    recorded.assert_whole(*path, at_least=20)
    for stack in recorded.holding(path[-1]):
        assert [name for name in stack if name in path] == path
    served = ["mixture.<locals>.<lambda>", "Shop.serve", "Shop.serve.<locals>.wrap", "Shop.stock"]
    recorded.assert_whole("<module>", *served, at_least=10)
    frames = {frame for stack in recorded.stacks for frame in stack}
    assert {f"lines ({WORKLOAD}:{line_of('# first line')})", "<module> (<far>:301)"} <= frames
    process = recorded.process
    assert process["sampler"] == "native"
    assert process["dropped_by_reason"].get("unreadable", 0) < 0.01 * process["samples"]


@pytest.fixture
def library(build):
    return build("stacks_library.c", "-shared", "-fPIC")


@pytest.mark.counts_samples
@pytest.mark.parametrize("version", LEGACY)
def test_stacks_names_and_lines_are_ones_that_existed(version, library):
    recorded = scenario(embeddable(version), "mixture", library)
    assert_mixture(recorded)
    assert recorded.process["python_version"] == release_of(embeddable(version))


def release_of(executable):
    script = "import platform; print(platform.python_version())"
    return subprocess.check_output([executable, "-c", script], text=True).strip()


@pytest.mark.counts_samples
@pytest.mark.parametrize("version", OPTIMISED)
def test_an_optimised_build_under_ptrace(version, library):
    assert_mixture(scenario(python(version), "mixture", library, options=flags("ptrace")))


@pytest.mark.counts_samples
def test_a_stripped_build_has_the_cold_part_of_its_loop_found(library):
    """Tracing takes the loop's rare paths, which an optimised build keeps in a function of their own."""
    stripped = shutil.copy(python("3.10"), "python3.10")
    subprocess.run([tool("strip"), stripped], check=True)
    prefix, folder = setting(python("3.10"), "prefix", "LIBDIR")
    environment = ["env", f"PYTHONHOME={prefix}", f"LD_LIBRARY_PATH={folder}"]
    recorded = Recorded(*environment, Path(stripped).absolute(), "-S", WORKLOAD, "traced")
    assert_chains_never_meet(recorded)
    recorded.assert_whole("<module>", "traced", "repeat", "both")
    assert recorded.count("both", "traced.<locals>.tracer")
    process = recorded.process
    assert process["dropped_by_reason"].get("unreadable", 0) < 0.01 * process["samples"]


@pytest.mark.counts_samples
@pytest.mark.parametrize(
    ("version", "executable"), [("3.6", embeddable), *((each, python) for each in OPTIMISED)]
)
def test_frames_keep_their_place_where_the_native_stack_is_cut(version, executable):
    """No count can then tell whether the innermost loop has a frame yet."""
    depth = 3000
    recorded = scenario(executable(version), "deep", depth, options=["-I", "4ms"])
    stacks = recorded.holding("both")
    assert stacks.total() >= 10
    assert recorded.process["dropped_by_reason"].get("unreadable", 0) < 0.1 * stacks.total()
    # A sample whose halves cannot be joined keeps its Python frames alone.
    unjoined = {stack for stack in stacks if not any(name.startswith("builtin_sorted") for name in stack)}
    assert sum(stacks[stack] for stack in unjoined) <= 0.1 * stacks.total()
    for stack in stacks:
        assert MISSING in stack and stack.count("by_sort") + stack.count("by_min") == depth + 1
        if stack in unjoined:
            continue
        known = stack[stack.index(MISSING) :]
        cycle = ["by_sort", "builtin_sorted", "by_min", "by_sort", "repeat"]
        order = [bare for name in known if (bare := name.partition(".")[0]) in cycle]
        order = order[order.index("builtin_sorted") :]
        assert len(order) > 20
        assert set(pairwise(order)) == set(pairwise(cycle)), order[-9:]


def test_a_stack_past_the_limit_is_marked():
    stacks = scenario(python("3.8"), "deep", 9000, options=["-I", "10ms"]).holding("repeat")
    assert stacks
    assert {stack[0] for stack in stacks} == {TRUNCATED}


@pytest.mark.counts_samples
@pytest.mark.parametrize("version", ["3.8", "3.9", "3.10"])
def test_an_exception_thrown_through_a_generator_never_looks_like_a_whole_stack_if_it_is_not(version):
    stacks = scenario(python(version), "throws").holding("catcher")
    assert stacks.total() > 20
    for stack in stacks:
        assert stack[0] == TRUNCATED or stack[:2] == ("<module>", "throws"), stack


@pytest.mark.counts_samples
@pytest.mark.parametrize("version", LEGACY)
def test_waits_have_their_reasons_and_collections_their_marker(version):
    scenario(python(version), "waits", options=["-allthreadstates"])
    Path("stacks.dtps").rename("out.dtps")

    def longest(condition):
        seconds = waited(f"{condition} AND reason != 'runnable'")
        return max(seconds, key=seconds.get)

    assert longest(f"stack IN ({under('on_lock')})") == "lock"
    assert longest(f"stack IN ({under('on_pipe')})") == "pipe"
    for name, rival in [("one", "other"), ("other", "one")]:
        assert longest(f"stack IN ({under(name)}) AND holder_stack IN ({under(rival)})") == "gil"
    stacks = folded("out.dtps")
    collecting = count(stacks, "waits.<locals>.collects", "[garbage collection]")
    assert collecting == 0 if version in ("2.7", "3.6") else collecting > 30
    assert count(stacks, "spin", "[garbage collection]") < 0.02 * count(stacks, "spin")


@pytest.mark.counts_samples
@pytest.mark.parametrize("way", TRIGGERS)
@pytest.mark.parametrize("version", ["2.7", "3.8"])
def test_a_forked_child_its_threads_and_what_it_runs_have_their_own_stacks(version, way):
    recorded = scenario(python(version), "family", options=[*flags(way), "-allthreadstates"])
    recorded.assert_whole("<module>", "family", "family.<locals>.in_child", at_least=20)
    recorded.assert_whole("Thread.run", "family.<locals>.in_new_thread", at_least=20)
    recorded.assert_whole("<module>", "after_exec", at_least=20)
    assert recorded.count("family.<locals>.left_behind") < 5


@pytest.mark.counts_samples
def test_a_child_has_python_frames_under_yama(start):
    script = "import time\ndef spin():\n    while time.process_time() < 0.5: pass\nspin()"
    command = ["sh", "-c", '"$@"; true', "sh", python("3.10"), "-S", "-c", script]
    finish(record(start, "-timeprofiler", *command, prefix=as_if_under_yama()))
    assert count(folded(BUNDLE), "<module>", "spin") > 0


@pytest.mark.parametrize(
    ("instrument", "metric", "function"),
    [(["-eventprofiler", "-pmc", "task-clock"], "events", "one"), (["-systemtrace"], "syscalls", "on_pipe")],
)
def test_other_instruments_have_python_frames(instrument, metric, function):
    pyprof(*instrument, "-o", "out", python("2.7"), "-S", WORKLOAD, "waits", stdin=subprocess.DEVNULL)
    stacks = folded("out.dtps", "--metric", metric)
    assert count(stacks, "Thread.run", f"waits.<locals>.{function}")


def told_when(mode, start, version, *words):
    command = [python(version), "-S", WORKLOAD, *words]
    if mode == "launched":
        recorded = Recorded(*command)
        output = recorded.run.stdout
    else:
        target = start(*command, ready=True)
        recorded = Attached(target)
        output = target.stdout.read()
    assert recorded.count("repeat") > 0
    return json.loads(output.splitlines()[-1])


@pytest.mark.parametrize("mode", ["launched", "attached"])
@pytest.mark.parametrize("version", OPTIMISED)
def test_a_large_write_into_a_slow_pipe_is_not_cut_short(version, mode, start):
    assert told_when(mode, start, version, "one_write", 4 << 20) == 4 << 20


@pytest.mark.parametrize("mode", ["launched", "attached"])
@pytest.mark.parametrize("version", OPTIMISED)
def test_timeouts_fire_and_no_call_is_interrupted(version, mode, start):
    assert told_when(mode, start, version, "timeouts") == [[0, 0], [-1, errno.EAGAIN]] * 5


@pytest.mark.parametrize("version", LEGACY)
def test_the_offsets_are_those_of_the_headers(version, build):
    for executable in {str(embeddable(version)), python(version)}:
        script = "import sysconfig; print(sysconfig.get_path('include'))"
        include = subprocess.check_output([executable, "-c", script], text=True).strip()
        program = build("frame_object_offsets.c", f"-I{include}", "-w")
        in_headers = dict(map(str.split, subprocess.check_output([program], text=True).splitlines()))
        assert in_headers.items() <= layout_of(version).items()


def layout_of(version):
    """The walker's entry for a version, with its macros expanded."""
    text = subprocess.check_output(
        ["gcc", "-E", "-D_GNU_SOURCE", f"-I{SOURCE.parent.parent}", SOURCE], text=True
    )
    entries = [
        dict(re.findall(r"\.(\w+) = (\w+)", entry))
        for entry in re.findall(r'\{"Py\w+", \{(.*?)\}', text, re.S)
    ]
    [entry] = [entry for entry in entries if entry["minor"] == ("0" if version == "2.7" else version[2:])]
    return entry
