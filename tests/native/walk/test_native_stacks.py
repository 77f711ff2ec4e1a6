"""Native stacks are whole without frame pointers, and named."""

import os
import platform
import re
import subprocess
from pathlib import Path

import pytest

from support.consumers import tool
from support.running import PROGRAMS, names
from support.stacks import MISSING, TRUNCATED, Recorded

pytestmark = pytest.mark.counts_samples

LIBRARY = ["stacks_library.c", "-shared", "-fPIC"]
LINKED = {"pie": ["-pie", "-fPIE"], "fixed": ["-no-pie"], "static": ["-static", "-DSTATIC"]}


@pytest.mark.parametrize("linked", LINKED)
def test_stacks_are_whole_and_in_the_right_shares(build, linked):
    recorded = Recorded(build("stacks_native.c", *LINKED[linked]), "shares")
    recorded.assert_whole("_start", "main", "shares", "light")
    recorded.assert_whole("_start", "main", "shares", "realigned", "heavy")
    recorded.assert_shares(recorded.told)


@pytest.mark.parametrize("linked", ["pie", "static"])
def test_a_program_with_musl_is_sampled_in_the_right_shares(linked):
    usual = ["-O2", "-fno-optimize-sibling-calls", "-DSTATIC", *LINKED[linked]]
    subprocess.run([tool("musl-gcc"), *usual, PROGRAMS / "stacks_native.c", "-o", "musl"], check=True)
    recorded = Recorded(Path("musl").absolute(), "shares")
    assert recorded.count("main", "shares") > 0.9 * recorded.stacks.total()
    recorded.assert_shares(recorded.told)


@pytest.mark.parametrize("linked", ["pie", "static"])
@pytest.mark.parametrize(
    ("scenario", "path"),
    [
        ("vdso", ["_start", "main", "vdso"]),
        ("signal", ["_start", "main", "interrupted", "handler", "burn"]),
        ("threads", ["worker", "burn"]),
    ],
)
def test_stacks_are_whole_through(build, linked, scenario, path):
    recorded = Recorded(build("stacks_native.c", *LINKED[linked]), scenario)
    recorded.assert_whole(*path)
    assert recorded.count(*path) > 0.95 * recorded.stacks.total()


def test_a_handler_on_a_stack_of_its_own_is_whole_or_marked(build):
    recorded = Recorded(build("stacks_native.c"), "signal-stack")
    assert recorded.count("handler", "burn") > 150
    assert all(stack[0] == MISSING or "interrupted" in stack for stack in recorded.holding("handler"))


def test_stacks_are_whole_through_a_stripped_library(build):
    recorded = Recorded(build("stacks_native.c"), "relay", build(*LIBRARY, "-s"))
    recorded.assert_whole("_start", "main", "relay_outer", "callback", "burn")
    for stack in recorded.holding("callback"):
        assert re.fullmatch(r"stacks_library\+0x[0-9a-f]+", stack[stack.index("callback") - 1])


@pytest.mark.parametrize(("depth", "frame_bytes"), [(100, 1000), (5000, 100)])
def test_a_stack_longer_than_the_kernels_copy_is_read_whole(build, depth, frame_bytes):
    recorded = Recorded(build("stacks_native.c"), "deep", depth, frame_bytes)
    stacks = recorded.holding("burn")
    for stack in stacks:
        assert stack[0] == MISSING or (stack[0] == "_start" and stack.count("descend") == depth + 1)
    # The first samples are cut short: they are what shows that this process needs more.
    assert recorded.count("main", "burn") > 0.6 * stacks.total() > 0


def test_a_native_stack_past_the_limit_is_marked(build):
    stacks = Recorded("-I", "10ms", build("stacks_native.c"), "deep", 20000, 1).holding("burn")
    assert TRUNCATED in {stack[0] for stack in stacks} <= {MISSING, TRUNCATED}


@pytest.mark.parametrize("debug_information", ["inside", "separate"])
def test_inlined_frames_have_their_lines(build, debug_information):
    program = build("stacks_native.c")
    if debug_information == "separate":
        subprocess.run(["objcopy", "--only-keep-debug", program, "native.debug"], check=True)
        subprocess.run(["objcopy", "--strip-all", "--add-gnu-debuglink=native.debug", program], check=True)
    recorded = Recorded(program, "threads")
    source = PROGRAMS / "stacks_native.c"
    [line] = [n for n, text in enumerate(source.read_text().splitlines(), 1) if "the hot line" in text]
    hot = [stack for stack in recorded.stacks if stack[-1] == f"inlined ({source}:{line})"]
    assert {tuple(names(stack[-3:])) for stack in hot} == {("worker", "burn", "inlined")}
    assert sum(recorded.stacks[stack] for stack in hot) > 0.8 * recorded.stacks.total()


def test_a_library_loaded_in_anothers_place_has_its_own_names(build):
    libraries = [build(*LIBRARY, f"-DNAME={name}_spin", output=name) for name in ["first", "other"]]
    recorded = Recorded(build("stacks_native.c"), "swap", *libraries)
    assert len(set(re.findall(r"loaded at (\w+)", recorded.run.stderr))) < 16, "no address was used twice"
    recorded.assert_whole("main", "calls_first", "first_spin")
    recorded.assert_whole("main", "calls_other", "other_spin")
    assert not recorded.count("calls_first", "other_spin") + recorded.count("calls_other", "first_spin")


x86_only = pytest.mark.skipif(platform.machine() != "x86_64", reason="this machine is not x86-64")


@x86_only
def test_code_without_unwind_tables_or_frame_pointers(build):
    recorded = Recorded(build("stacks_native.c", "-fno-asynchronous-unwind-tables"), "threads")
    recorded.assert_whole("worker", "burn")


@x86_only
def test_assembly_that_realigns_its_stack_and_uses_every_register(build):
    Recorded(build("stacks_assembly.c")).assert_whole("_start", "main", "driver", "kernel")


def test_cpp_names(build):
    Recorded(build("stacks_names.cpp")).assert_whole("main", "shop::Mill::run", "shop::grind<int>")


def test_rust_stacks_and_names():
    subprocess.run([tool("rustc"), "-O", "-g", PROGRAMS / "stacks_names.rs"], check=True)
    path = ["main", "shop::Mill::run", "shop::grind"]
    Recorded("./stacks_names").assert_whole("_start", *(f"stacks_names::{name}" for name in path))


@x86_only
def test_go_stacks_keep_the_caller_of_a_frameless_leaf(tmp_path):
    settings = {"GOCACHE": str(tmp_path / "go"), "CGO_ENABLED": "0"}
    command = [tool("go"), "build", PROGRAMS / "stacks_names.go"]
    subprocess.run(command, check=True, env=os.environ | settings)
    Recorded("./stacks_names").assert_whole("runtime.main", "main.main", "main.mill", "main.grind")


def test_generated_code_is_named_from_the_perf_map():
    flags = ["--perf-basic-prof", "--no-turbo-inlining", "--interpreted-frames-native-stack"]
    recorded = Recorded(tool("node"), *flags, PROGRAMS / "stacks_names.js")
    Path(f"/tmp/perf-{recorded.process['pid']}.map").unlink()
    texts = [(";".join(stack), value) for stack, value in recorded.stacks.items()]
    in_grind = sum(value for text, value in texts if re.search(r"\bgrind\b", text))
    whole = sum(
        value for text, value in texts if re.search(r"^_start;.*node::Start.*\bmill\b.*\bgrind\b", text)
    )
    assert whole > 0.99 * in_grind > 300
