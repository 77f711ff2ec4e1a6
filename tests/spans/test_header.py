"""pyprof.h, alone and beside Python."""

import platform
import subprocess
from pathlib import Path

import pytest

from support.running import pyprof
from support.spans import include_flag, query, script, shape, snapshot_after, trace_events

STRICT = ["-Wall", "-Wextra", "-Wpedantic", "-Wshadow", "-Wconversion", "-Werror"]


def compiled(compiler, *flags):
    source = Path(__file__).parent.parent / "programs" / "spans_every_macro.c"
    subprocess.run([*compiler, include_flag(), *STRICT, *flags, source, "-o", "app"], check=True)
    return subprocess.check_output(["./app", "trace.json"], text=True)


@pytest.mark.parametrize(
    "compiler",
    ["gcc -std=c99 -O2 -static -Wl,--gc-sections", "g++ -x c++ -std=c++11 -O0", "g++ -x c++ -std=c++20 -O1"],
    ids=["c", "c++11", "c++20"],
)
def test_every_macro_works_alone_and_compiles_away(compiler):
    assert compiled(compiler.split()) == "6 events, 1 evaluated\n"
    events = trace_events(Path("trace.json").read_text(encoding="utf-8"))
    assert "".join(event["ph"] for event in events) == "BXbebeCi"
    _, parse, first, first_end, second, second_end, level, instant = events
    assert (parse["cat"], parse["args"]) == ("io", {"rows": -3, "share": -0.125, "file": 'a"\\\n\\xffé'})
    assert first["ts"] <= second["ts"] <= first_end["ts"] <= second_end["ts"]
    assert first["id"] == first_end["id"] != second["id"]
    assert (level["args"], instant["name"]) == ({"value": 1001}, "tab\t\\xed\\xa0\\x80")

    assert compiled(compiler.split(), "-DPYPROF_NO_SPANS") == "0 events, 0 evaluated\n"
    assert b"pyprof-spans" not in Path("app").read_bytes()


def test_c_and_python_share_one_timeline_and_a_library_may_be_unloaded(build):
    library = build("spans_library.c", include_flag(), "-DLIBRARY", "-shared", "-fPIC", output="libwork.so")
    source = f"""
        import ctypes
        work = ctypes.CDLL("{library}").work
        with pyprof.scope("python"): work()
    """
    snapshot, _ = snapshot_after(source)
    python, native = snapshot.events
    assert shape(snapshot) == [("python", "span"), ("native", "span")]
    assert python.own_ns == python.end_ns - python.start_ns - (native.end_ns - native.start_ns)

    host = build("spans_library.c", "-ldl")
    pyprof("-spans", "-o", "run", "sh", "-c", f"{' '.join(script(source))} && {host} {library}")
    names = query("SELECT group_concat(name) FROM spans GROUP BY process")
    assert names == [("native,python",), ("native",)]


@pytest.mark.skipif(platform.machine() != "x86_64", reason="this machine is not x86-64")
def test_with_static_storage_a_signal_just_after_a_dlopen_loses_no_open_span(build):
    source, shared = "spans_after_dlopen.c", ["-shared", "-fPIC"]
    spans = build(
        source, include_flag(), *shared, "-DSPANS", "-ftls-model=initial-exec", output="libspans.so"
    )
    others = [build(source, *shared, "-DSTORAGE", output=name) for name in ("libfirst.so", "libsecond.so")]
    assert (
        subprocess.check_output([build(source, "-ldl"), spans, *others], stderr=subprocess.STDOUT) == b"0\n"
    )


@pytest.mark.parametrize("checks", ["-O2", "-fsanitize=undefined"])
def test_threads_signals_and_forks_lose_nothing_uncounted(build, checks):
    program = build("spans_stress.c", include_flag(), checks, "-fno-sanitize-recover")
    made, accounted_for = subprocess.check_output([program], timeout=60).split()
    assert made == accounted_for
