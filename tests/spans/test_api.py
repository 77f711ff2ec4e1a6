"""The Python API with no recorder."""

import dataclasses
import os
import subprocess
import sys
from pathlib import Path

import pytest

import pyprof
from support.spans import run, script, shape, snapshot_after, trace_events


def length_ns(event):
    return event.end_ns - event.start_ns


def test_importing_loads_only_the_extension_and_opens_nothing():
    code = (
        "import os, sys; before = set(sys.modules), os.listdir('/proc/self/fd'); import pyprof; "
        "print(*sorted(set(sys.modules) - before[0]), os.listdir('/proc/self/fd') == before[1])"
    )
    options = {"env": {"PYTHONPATH": str(Path(pyprof.__file__).parent.parent)}, "text": True}
    assert (
        subprocess.check_output([sys.executable, "-S", "-c", code], **options)
        == "pyprof pyprof._spans True\n"
    )


def test_spans_nest_on_the_monotonic_clock_with_own_time():
    snapshot, _ = snapshot_after("""
        before = time.monotonic_ns()
        with pyprof.scope("outer", category="io", args={"before": before, "tid": threading.get_native_id()}):
            pyprof.start("inner"); spin(0.005); pyprof.stop()
            pyprof.counter("depth", 2.5)
        pyprof.instant("end", args={"after": time.monotonic_ns()})
        pyprof.start("left open")
    """)
    outer, inner, counter, end, _ = snapshot.events
    assert [kind for _, kind in shape(snapshot)] == ["span", "span", "counter", "instant", "span open"]
    assert dict(outer.args)["before"] <= outer.start_ns <= inner.start_ns <= inner.end_ns - 5_000_000
    assert inner.end_ns <= outer.end_ns <= dict(end.args)["after"]
    assert (outer.own_ns, inner.own_ns) == (length_ns(outer) - length_ns(inner), length_ns(inner))
    assert (outer.category, inner.category, counter.value) == ("io", "default", 2.5)
    assert outer.tid == dict(outer.args)["tid"]
    with pytest.raises(dataclasses.FrozenInstanceError):
        outer.name = ""
    assert hash(snapshot) == hash(dataclasses.replace(snapshot))


def test_asynchronous_spans_overlap_and_end_on_any_thread():
    snapshot, errors = snapshot_after("""
        pyprof.async_start("A"); pyprof.async_start("B"); pyprof.async_stop("A"); pyprof.async_stop("B")
        for id in (2**64, 2**65, "text"): pyprof.async_start("request", id=id)
        other = threading.Thread(target=lambda: pyprof.async_stop("request", id=2**65))
        other.start(); other.join()
    """)
    first, second, *requests = snapshot.events
    assert first.start_ns <= second.start_ns <= first.end_ns <= second.end_ns
    assert shape(snapshot)[:2] == [("A", "async"), ("B", "async")]
    assert [request.open for request in requests] == [True, False, True]
    assert not errors


def test_an_exception_closes_its_scopes_and_the_spans_started_in_them():
    snapshot, errors = snapshot_after("""
        pyprof.start("all")
        try:
            with pyprof.scope("a"), pyprof.scope("b"):
                pyprof.start("c")
                raise KeyError
        except KeyError:
            pyprof.stop()
    """)
    assert shape(snapshot) == [(name, "span") for name in ("all", "a", "b", "c")]
    assert not errors


def test_decorated_functions_keep_their_kind_and_their_behaviour():
    snapshot, errors = snapshot_after("""
        import asyncio, inspect
        @pyprof.scope
        def factorial(n): return n * factorial(n - 1) if n else 1
        @pyprof.scope("generator")
        def echo(): return (yield 1)
        @pyprof.scope("coroutine")
        async def later(x): await asyncio.sleep(0); return x
        @pyprof.scope("stream")
        async def stream():
            try: yield (yield 1)
            except KeyError: yield "caught"
            finally: await asyncio.sleep(0); closed.append(1)
        async def main():
            assert await later(4) == 4
            items = stream()
            assert [await anext(items), await items.asend(5)] == [1, 5]
            assert await items.athrow(KeyError()) == "caught"
            await items.aclose()
            global abandoned
            abandoned = stream()
            await anext(abandoned)
        closed = []
        assert factorial(2) == 2 and factorial.__name__ == "factorial"
        items = echo(); next(items)
        try: items.send(7)
        except StopIteration as end: assert end.value == 7
        asyncio.run(main())
        assert closed == [1, 1]
        assert inspect.isgeneratorfunction(echo) and inspect.iscoroutinefunction(later)
        assert inspect.isasyncgenfunction(stream)
    """)
    asynchronous = [(name, "async") for name in ("generator", "coroutine", "stream", "stream")]
    assert shape(snapshot) == [("factorial", "span")] * 3 + asynchronous
    assert not errors


@pytest.mark.parametrize("scope", ["shared", "pyprof.scope('task')", "wrapped()"])
def test_scopes_of_interleaved_tasks_do_not_tangle(scope):
    snapshot, _ = snapshot_after(f"""
        import asyncio, contextlib
        shared = pyprof.scope("task")
        @contextlib.contextmanager
        def wrapped():
            with shared: yield
        async def task(turns):
            with {scope}:
                for _ in range(turns): await asyncio.sleep(0)
                with pyprof.scope("last"): plain()
        plain = pyprof.scope("plain")(lambda: None)
        async def main(): await asyncio.gather(task(2), task(3), task(1))
        asyncio.run(main())
    """)
    tasks = [event for event in snapshot.events if event.name == "task"]
    assert set(shape(snapshot)) == {("task", "async"), ("last", "async"), ("plain", "span")}
    assert tasks[2].end_ns < tasks[0].end_ns < tasks[1].end_ns


def test_spans_that_do_not_nest_become_asynchronous():
    snapshot, _ = snapshot_after("""
        import contextlib
        @contextlib.contextmanager
        def wrapped():
            with pyprof.scope("all"): yield
        with wrapped():
            last = pyprof.scope("0"); last.__enter__()
            for turn in range(1, 2000):
                scope = pyprof.scope(str(turn)); scope.__enter__()
                last.__exit__(None, None, None); last = scope
            last.__exit__(None, None, None)
    """)
    assert shape(snapshot) == [("all", "span"), *((str(n), "async") for n in range(1999)), ("1999", "span")]


def test_the_switch_and_the_filter_keep_starts_and_stops_paired():
    snapshot, errors = snapshot_after("""
        pyprof.start("cleared"); pyprof.stop()
        pyprof.start("kept")
        pyprof.clear()
        pyprof.disable()
        pyprof.start("off"); pyprof.async_start("off"); pyprof.instant("off")
        pyprof.enable(["io", "db"])
        for category in ("io", "i", "default", "db"):
            with pyprof.scope(category, category=category): pass
        pyprof.stop(); pyprof.async_stop("off")
        pyprof.enable()
        pyprof.instant("on")
    """)
    assert shape(snapshot) == [("kept", "span open"), ("io", "span"), ("db", "span"), ("on", "instant")]
    assert (snapshot.unmatched_stops, errors) == (0, "")


def test_unmatched_stops_are_counted_and_warned_about_once():
    snapshot, errors = snapshot_after("""
        import warnings; warnings.simplefilter("error")
        with pyprof.scope("not for stop"):
            for _ in range(3): pyprof.stop(); pyprof.async_stop("unknown")
    """)
    assert (snapshot.unmatched_stops, shape(snapshot)) == (6, [("not for stop", "span")])
    assert [line.split()[1] for line in errors.splitlines()] == ["stop()", "async_stop()"]


def test_a_warning_does_not_raise_sigpipe():
    reading, writing = os.pipe()
    os.close(reading)
    command = script("import signal; signal.signal(signal.SIGPIPE, signal.SIG_DFL); pyprof.stop()")
    assert subprocess.run(command, stderr=writing).returncode == 0
    os.close(writing)


def test_full_memory_keeps_the_newest_and_shows_a_gap():
    snapshot, _ = snapshot_after("""
        pyprof.set_memory_limit(64 * 1024)
        for number in range(10_000):
            with pyprof.scope(str(number)): pass
        try: pyprof.set_memory_limit(1 << 20)
        except RuntimeError: pass
        else: sys.exit("too late, yet accepted")
    """)
    [gap] = snapshot.gaps
    assert [int(event.name) for event in snapshot.events] == list(range(gap.events, 10_000))
    assert gap.start_ns < gap.end_ns <= snapshot.events[0].start_ns
    assert 1000 < len(snapshot.events) < 64 * 1024 / 40


def test_spans_nested_too_deeply_are_counted():
    snapshot, errors = snapshot_after("""
        for _ in range(1000): pyprof.start("deep")
        for _ in range(1000): pyprof.stop()
    """)
    assert len(snapshot.events) + snapshot.gaps[0].events == 1000
    assert set(shape(snapshot)) == {("deep", "span")} and not errors


def test_snapshots_miss_nothing_while_threads_come_and_go():
    run("""
        def work(name):
            for number in range(20):
                with pyprof.scope(name, args={"n": number}): time.sleep(0)
            pyprof.start("left open")
        def come_and_go():
            for number in range(1100):
                target = work if number % 50 == 0 else pyprof.instant
                thread = threading.Thread(target=target, args=[str(number)])
                thread.start(); thread.join()
        starter = threading.Thread(target=come_and_go); starter.start()
        while True:
            last, snapshot, numbers = not starter.is_alive(), pyprof.snapshot(), {}
            for event in snapshot.events:
                if event.args: numbers.setdefault(event.name, []).append(event.args[0][1])
            assert all(each == list(range(len(each))) for each in numbers.values()) and not snapshot.gaps
            if last: break
            starter.join(0.01)
        assert len(snapshot.events) == 22 * 21 + 1078
        assert sum(event.open for event in snapshot.events) == 22
    """)


def test_a_forked_child_has_spans_of_its_own():
    snapshot, errors = snapshot_after("""
        pyprof.async_start("request"); pyprof.start("before")
        with pyprof.scope("around"):
            child = os.fork()
        pyprof.stop(); pyprof.async_stop("request")
        if not child:
            pyprof.instant("child")
            [event] = pyprof.snapshot().events
            os._exit(event.tid != os.getpid())
        assert os.wait()[1] == 0
    """)
    assert shape(snapshot) == [("request", "async"), ("before", "span"), ("around", "span")]
    assert not errors


@pytest.mark.parametrize("limit", ["RLIMIT_FSIZE, (0, hard)", "RLIMIT_NOFILE, (3, hard)"])
def test_spans_work_within_tight_limits(limit):
    done = run(f"""
        import resource, signal, pyprof.spans.records
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL); hard = 64
        resource.setrlimit(resource.{limit})
        pyprof.instant("made")
        print(pyprof.snapshot().events[0].name)
    """)
    assert done.stdout == "made\n" and "no recorder can see" in done.stderr


def test_chrome_json_carries_any_text():
    names = ['q"\\\n\x00\x1b', "日本語🙂", "é" * 200, "bad\udcff", ""]
    run(f"""
        from fractions import Fraction
        class Broken:
            def __str__(self): raise ValueError
        for name in {names!r}:
            with pyprof.scope(name, category=name or "c", args={{name: name[:9], "nan": float("nan")}}): pass
        pyprof.instant("odd", args={{"broken": Broken(), 1: [2], "none": None, "half": Fraction(1, 2)}})
        pyprof.instant("long", args={{n: "x" * 900 for n in range(9)}})
        pyprof.counter("infinite", float("inf")); pyprof.counter("level", 3)
        pyprof.async_start("A"); pyprof.async_stop("A"); pyprof.start("open")
        pyprof.snapshot().export_chrome("trace.json")
    """)
    events = trace_events(Path("trace.json").read_text())
    assert "".join(event["ph"] for event in events) == "XXXXXiiCbeB"
    assert [event["name"] for event in events[:5]] == [*names[:2], "é" * 127, "bad\\xff", ""]
    assert events[0]["args"] == {names[0]: names[0], "nan": "nan"}
    assert events[5]["args"]["1"] == "[2]" and "Broken" in events[5]["args"]["broken"]
    assert (events[5]["args"]["none"], events[5]["args"]["half"]) == (None, 0.5)
    assert events[6]["args"] == {"pyprof": "the arguments were too long"}
    assert events[8]["id"] == events[9]["id"]


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: pyprof.scope(3), TypeError, "name must be a str"),
        (lambda: pyprof.start("a", rows=3), TypeError, "go in args="),
        (lambda: pyprof.instant("a", args=[1]), TypeError, "must be a mapping"),
        (lambda: pyprof.counter("a"), TypeError, "a name and a value"),
        (lambda: pyprof.scope("a")(dict), TypeError, "decorates a function"),
        (lambda: pyprof.set_memory_limit(64), ValueError, "from 64 KiB"),
        (lambda: pyprof.set_memory_limit(-(10**30)), ValueError, "from 64 KiB"),
    ],
)
def test_wrong_arguments_are_explained(call, error, words):
    with pytest.raises(error, match=words):
        call()
