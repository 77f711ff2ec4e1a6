"""Whose time is whose, on recordings that are known by construction."""

import re
import sys
from pathlib import Path

import pytest

from pyprof.analysis.findings import findings
from pyprof.analysis.selection import WHOLE
from pyprof.bundle.model import Frame, Function, Image, Kind, Role
from pyprof.formats.summary.summaries import Summaries
from pyprof.instruments.catalog import open_bundle
from pyprof.instruments.time import library_threads
from pyprof.instruments.time.account import account_of
from pyprof.instruments.time.rows import Reason, Wait
from support.bundles import LIBC, building, native, py
from support.running import folded, pyprof

MS = 10**6
WAITING = ("timeprofiler", "allthreadstates")
PACKAGES, STANDARD = "/env/lib/python3.12/site-packages", "/usr/lib/python3.12"
ENGINE = Image(10, f"{PACKAGES}/frames/engine.so", "e1", Role.PLAIN)
OTHER_ENGINE = Image(11, f"{PACKAGES}/tensors/core.so", "e2", Role.PLAIN)
OPENMP = Image(12, f"{PACKAGES}/frames.libs/libgomp-1a2b.so.1", "e3", Role.PLAIN)
MODULE = py("<module>", 90)
NEW_THREAD = (
    py("Thread._bootstrap", 1, f"{STANDARD}/threading.py"),
    py("Thread.run", 2, f"{STANDARD}/threading.py"),
)
POOL_THREAD = *NEW_THREAD, py("_worker", 3, f"{STANDARD}/concurrent/futures/thread.py")
FORKED = MODULE, py("BaseProcess._bootstrap", 4, f"{STANDARD}/multiprocessing/process.py")
QUEUE_GET = py("Queue.get", 5, f"{STANDARD}/queue.py")
NATIVE_THREAD = native("start_thread", LIBC)


class Program:
    """Threads are named. Times are milliseconds, and a running thread has a sample in each."""

    def __init__(self, made):
        self.made, self._writer, self._threads = made, made.writer, {(0, "main"): 1}
        made.process(0, python_version="3.12.1")
        for image in (ENGINE, OTHER_ENGINE, OPENMP):
            made.writer.put_image(image)

    def _thread(self, process, name):
        if (process, name) not in self._threads:
            tid = 100 + process if name == "main" else 1000 + len(self._threads)
            self._threads[process, name] = self._writer.new_thread(process, tid, name).id
        return self._threads[process, name]

    def runs(self, thread, start, end, *frames, process=0):
        thread, stack = self._thread(process, thread), self._writer.stack(frames)
        self._writer.add_samples((at * MS + MS // 2, thread, stack) for at in range(start, end))

    def waits(self, thread, start, end, reason, *frames, process=0):
        row = start * MS, end * MS, self._thread(process, thread), self._writer.stack(frames), reason
        self._writer.add("waits", [Wait(self._writer.new_id(), *row)])


def recorded(fill):
    with building(WAITING) as made:
        fill(Program(made))
    return made.path


def cpu_ms(path):
    with open_bundle(path) as bundle:
        costs = account_of(bundle, WHOLE).functions
        return {
            getattr(key, "name", key): round(cost.cpu_ns / MS) for key, cost in costs.items() if cost.cpu_ns
        }


def texts(path):
    with open_bundle(path) as bundle:
        return [finding.text for finding in findings(bundle)]


def headline(path):
    with open_bundle(path) as bundle:
        return Summaries(bundle).headline()


def two_queries(program):
    collect = py("collect", 7, f"{PACKAGES}/frames/lazy.py"), native("block_on", ENGINE)
    program.waits("main", 0, 100, Reason.LOCK, MODULE, py("fast", 10), *collect)
    program.waits("main", 100, 700, Reason.LOCK, MODULE, py("slow", 20), *collect)
    program.runs("main", 700, 1000, MODULE, py("plain", 30))
    for name in ("pool-0", "pool-1"):
        program.runs(name, 0, 700, NATIVE_THREAD, native("sort", ENGINE))
    program.runs("pool-0", 900, 950, NATIVE_THREAD, native("sort", ENGINE))
    program.runs("other", 100, 200, NATIVE_THREAD, native("prefetch", OTHER_ENGINE))
    program.runs(
        "omp", 100, 140, NATIVE_THREAD, native("libgomp+0x10", OPENMP), native("libgomp+0x20", OPENMP)
    )


def test_a_pools_work_goes_to_the_call_that_was_in_its_library_and_to_no_other():
    path = recorded(two_queries)
    assert cpu_ms(path) == {"slow": 1200, "fast": 200, "plain": 300, "frames": 50, "tensors": 100}
    assert headline(path).startswith(
        "1. 63% of CPU time is slow, line 20. 1.20 s, 100% of it on frames's threads (inferred).\n"
    )
    assert "frames's idle threads spinning 2.1%" in " ".join(pyprof("summary").stdout.split())


def test_a_long_recording_keeps_its_totals_though_only_a_part_is_matched(monkeypatch):
    monkeypatch.setattr(library_threads, "_MOST_SAMPLES", 200)
    times = cpu_ms(recorded(two_queries))
    assert sum(times.values()) == pytest.approx(1850, abs=2)
    assert times["slow"] == pytest.approx(1200, abs=25)  # One stride of both threads.


def test_calls_that_overlap_share_a_pool():
    def fill(program):
        program.waits("a", 0, 400, Reason.LOCK, py("first"), native("run", ENGINE))
        program.runs("b", 200, 400, py("second"), native("run", ENGINE))
        program.runs("pool", 0, 400, NATIVE_THREAD, native("work", ENGINE))

    assert cpu_ms(recorded(fill)) == pytest.approx({"first": 300, "second": 200 + 100}, abs=1)


def test_a_filter_of_code_brings_the_pools_work_along_in_a_summary_and_not_in_an_export():
    path = recorded(two_queries)
    text = pyprof("summary", "--function", "slow").stdout
    assert "1,200 are of libraries' own threads, inferred" in text
    assert "plain" not in text
    assert folded(path, "--function", "slow").total() == 0
    assert folded(path, "--module", "frames", "--metric", "wall").total() == 700 + 1450 + 40


def test_a_period_has_its_own_findings():
    recorded(two_queries)
    assert "1. 86% of CPU time is plain, line 30" in pyprof("summary", "--from", "0.7").stdout


def test_a_lambda_counts_for_the_function_that_holds_it():
    def fill(program):
        apply = py("apply", 7, f"{PACKAGES}/frames/apply.py")
        program.runs("main", 0, 60, py("margin", 5), apply, py("margin.<locals>.<lambda>", 6))
        program.runs("main", 60, 100, py("margin", 5), apply)

    path = recorded(fill)
    assert cpu_ms(path) == {"margin": 100}
    assert "frames 40%" in headline(path)


def served(program, handler_file):
    program.made.writer.put_source("/env/bin/serve", 8, "    sys.exit(main())")
    server = py("<module>", 8, "/env/bin/serve"), py("loop", 9, f"{PACKAGES}/webserver/core.py")
    program.runs("main", 0, 200, *server)
    program.runs(
        "main", 200, 500, *server, py("view", 3, handler_file), py("dumps", 2, f"{STANDARD}/json/a.py")
    )
    program.waits("main", 500, 1000, Reason.NETWORK, *server, native("epoll_wait", LIBC))


def test_a_console_script_is_not_the_programs_own():
    path = recorded(lambda program: served(program, "/app/views.py"))
    assert cpu_ms(path) == {"view": 300, "webserver": 200}
    assert texts(path) == ["60% of CPU time is view, line 3", "40% of CPU time is in webserver"]


def test_an_installed_application_goes_by_package_until_it_is_named():
    path = recorded(lambda program: served(program, f"{PACKAGES}/shop/views.py"))
    assert cpu_ms(path) == {"shop": 300, "webserver": 200}
    assert "More: pyprof summary app.dtps --own shop\n" in headline(path)
    assert "1. 60% of CPU time is view, line 3" in pyprof("summary", "--own", "shop").stdout
    assert "Did you mean shop?" in pyprof("summary", "--own", "shops", status=1).stderr


@pytest.mark.parametrize(
    ("reason", "frames"),
    [
        (Reason.LOCK, POOL_THREAD),
        (Reason.LOCK, (*NEW_THREAD, py("consume"), QUEUE_GET)),
        (Reason.SLEEP, (*NEW_THREAD, py("heartbeat"))),
        (Reason.NETWORK, (*NEW_THREAD, py("listen"), py("socket.accept", 1, f"{STANDARD}/socket.py"))),
        (
            Reason.PIPE,
            (
                *NEW_THREAD,
                py("OutStream._watch_pipe_fd", 1, f"{STANDARD}/site-packages/ipykernel/iostream.py"),
            ),
        ),
        (Reason.LOCK, (NATIVE_THREAD, native("park", ENGINE))),
    ],
)
def test_idle_threads_are_set_aside(reason, frames):
    def fill(program):
        program.waits("main", 0, 880, Reason.NETWORK, MODULE, native("epoll_wait", LIBC))
        program.waits("main", 880, 1000, Reason.FILE, MODULE, py("save", 12))
        for number in range(9):
            program.waits(f"idle-{number}", 0, 1000, reason, *frames)

    assert texts(recorded(fill)) == ["The main thread spent 120 ms waiting for file I/O in save, line 12"]
    states = pyprof("summary").stdout.partition("THREAD STATES")[2]
    assert "Set aside: 10 threads idle for 9.88 s" in states
    assert "idle-" not in states


def test_a_thread_that_main_joins_is_not_a_heartbeat():
    def fill(program):
        program.waits("main", 0, 1000, Reason.LOCK, MODULE, py("Thread.join", 1, f"{STANDARD}/threading.py"))
        program.waits("slow", 0, 1000, Reason.SLEEP, *NEW_THREAD, py("poll", 4))

    assert texts(recorded(fill))[0] == "A thread spent 1.00 s asleep in poll, line 4"


def test_a_main_thread_that_only_sleeps_does_not_hide_the_threads_that_work():
    def fill(program):
        program.waits("main", 0, 1000, Reason.SLEEP, MODULE)
        program.runs("worker", 0, 400, *NEW_THREAD, py("crunch", 4))

    assert texts(recorded(fill))[0] == "100% of CPU time is crunch, line 4"


def test_a_slow_worker_comes_before_the_parent_that_waits_and_the_workers_that_idle():
    def fill(program):
        program.waits("main", 0, 1000, Reason.LOCK, MODULE, QUEUE_GET)
        for process in (1, 2, 3):
            program.made.process(process, python_version="3.12.1")
        program.waits("main", 0, 500, Reason.NETWORK, *FORKED, py("Data.__getitem__", 8), process=1)
        for process in (2, 3):
            program.waits("main", 0, 1000, Reason.LOCK, *FORKED, QUEUE_GET, process=process)

    assert texts(recorded(fill)) == [
        "Process 1 spent 500 ms waiting for the network in Data.__getitem__, line 8",
        "The main thread spent 1.00 s waiting for other threads or processes in <module>, line 90",
    ]


def test_the_table_of_waits_keeps_the_longest_and_counts_the_rest():
    def fill(program):
        for number in range(10):
            program.waits(f"db{number}x", 0, 500 + number, Reason.NETWORK, *POOL_THREAD, py(f"query{number}"))
        program.waits("main", 0, 20, Reason.FILE, py("short"))

    recorded(fill)
    states = pyprof("summary").stdout.partition("THREAD STATES")[2]
    assert [line.split()[-2] for line in states.splitlines() if "query" in line] == [
        f"query{number}" for number in range(9, 1, -1)
    ]
    assert "3 shorter rows left out, 1.02 s in all." in states


def test_a_tool_that_python_runs_is_not_its_code_and_the_line_that_runs_it_comes_first():
    def fill(program):
        program.made.process(1, name="gzip")
        program.made.writer.put_image(tool := Image(20, "/usr/bin/gzip", "e9", Role.PLAIN))
        program.waits("main", 0, 900, Reason.CHILD, MODULE, py("compress", 3))
        program.runs("main", 0, 900, native("gzip+0x10", tool), process=1)

    assert texts(recorded(fill)) == [
        "The main thread spent 900 ms waiting for a child in compress, line 3",
        "100% of CPU time is in gzip",
    ]


def test_a_shells_wait_is_explained_though_its_child_waits_for_a_cpu():
    def fill(program):
        program.made.process(1, python_version="3.12.1")
        program.made.writer.put_image(shell := Image(20, "/usr/bin/bash", "e9", Role.PLAIN))
        lexing = py("lex", 7, f"{PACKAGES}/lexers/lexer.py")
        program.waits("main", 0, 1000, Reason.CHILD, native("bash+0x10", shell))
        program.runs("main", 0, 300, lexing, process=1)
        program.waits("main", 300, 1000, Reason.RUNNABLE, lexing, process=1)

    found = texts(recorded(fill))
    assert found[0] == "100% of CPU time is in lexers"
    assert "The main thread spent 1.00 s waiting for a child in bash+0x10" in found


def test_threads_that_outlast_the_last_line_are_not_heartbeats():
    def fill(program):
        program.waits("main", 0, 1000, Reason.LOCK, py("_shutdown", 1, f"{STANDARD}/threading.py"))
        program.waits("slow", 0, 1000, Reason.SLEEP, *NEW_THREAD, py("poll", 4))

    assert texts(recorded(fill))[0] == "A thread spent 1.00 s asleep in poll, line 4"


def test_a_servers_endless_task_is_not_what_it_waits_for():
    def fill(program):
        made = program.made
        loop = py("BaseEventLoop._run_once", 1, f"{STANDARD}/asyncio/base_events.py")
        program.waits("main", 0, 950, Reason.NETWORK, loop)
        for end, frame in [
            (950, py("serve", 1, f"{PACKAGES}/web/a.py")),
            (940, py("tick")),
            (300, py("query")),
        ]:
            stack = made.writer.stack([Frame(Function(Kind.MARKER, "Task-1")), frame])
            made.writer.add("task_waits", [(made.writer.new_id(), 0, end * MS, 0, stack)])

    assert texts(recorded(fill)) == ["Tasks spent 300 ms suspended in query, line 1"]


POOLED = """
import time
from concurrent.futures import ProcessPoolExecutor
def crunch(_):
    until = time.process_time() + 0.3
    while time.process_time() < until: sum(range(10_000))
if __name__ == "__main__":
    with ProcessPoolExecutor(3) as pool:
        list(pool.map(crunch, range(2)))
"""


def test_the_closing_lines_of_a_real_pool_name_the_workers_function():
    Path("pooled.py").write_text(POOLED)
    _, *closing = pyprof("-o", "run", sys.executable, "pooled.py").stderr.splitlines()
    assert re.match(r"1\. \d+% of CPU time is crunch, line 6\.", closing[0])
    assert "sum(range(10_000))" in closing[1]
    assert closing[-1].endswith("Next: pyprof summary run.dtps")
    assert len(closing) <= 15
    assert max(map(len, closing)) <= 100


@pytest.mark.parametrize(("call", "is_finding"), [("pthread_cond_wait", False), ("pthread_mutex_lock", True)])
def test_a_native_programs_thread_idles_at_a_condition_but_not_at_a_mutex(call, is_finding):
    def fill(program):
        program.made.process(0)
        program.waits("main", 0, 1000, Reason.NETWORK, native("serve"), native("epoll_wait", LIBC))
        program.waits("jobs", 0, 1000, Reason.LOCK, native("run_jobs"), native(call, LIBC))

    assert any("run_jobs" in text for text in texts(recorded(fill))) == is_finding


def thousands_of_functions(program):
    importing = py("_find_and_load", 1, "<frozen importlib._bootstrap>")
    for number in range(2100):
        program.runs("main", 2 * number, 2 * number + 2, MODULE, py(f"made_{number}"))
    program.runs("main", 4200, 4201, MODULE, py("imports_late"), importing)
    program.runs("main", 4201, 4202, MODULE, py("naps"))
    program.waits("main", 4202, 4300, Reason.SLEEP, MODULE, py("naps"))
    for line in range(1, 101):
        program.runs("main", 4300 + line, 4301 + line, MODULE, py("spread", line))


def test_the_slightest_of_thousands_of_functions_count_only_in_the_totals():
    path = recorded(thousands_of_functions)
    times = cpu_ms(path)
    assert (times["spread"], times["naps"], "imports_late" in times) == (100, 1, False)
    with open_bundle(path) as bundle:
        account = account_of(bundle, WHOLE)
        assert (account.cpu_ns, account.own_cpu_ns, account.imports_ns) == (4302 * MS, 4302 * MS, MS)
