"""-window, the flight recorder."""

import signal
import sys
import time
from pathlib import Path

import psutil
import pytest

from support.puppets import (
    BUNDLE,
    WAYS,
    Puppet,
    attach,
    finish,
    flags,
    puppet_command,
    record,
    rows,
)
from support.running import PROGRAMS, count, exported, folded, wait_until
from support.waiters import under

TENTH_NS = 100_000_000
EARLY = "def early_secret():\n  end = cpu() + 0.3\n  while cpu() < end: sum(range(2000))"


def with_a_past(start, way, *options):
    """Records a puppet that ran one function, and has now run another for more than a window."""
    puppet = Puppet(start(*puppet_command()))
    puppet.ask(f"exec({EARLY!r}, globals())")
    recorder = attach(start, puppet.pid, "-timeprofiler", "-window", "1s", *flags(way), *options)
    wait_until(
        lambda: puppet.ask("early_secret()") or rows("SELECT 1 FROM functions WHERE name = 'early_secret'")
    )
    # py-spy's samples have no times of their own, only their segment's.
    puppet.ask(f"in_thread(spin, 60), time.sleep({3 if way == 'py-spy' else 1.5})")
    return recorder


def assert_is_the_last_second(bundle, way, not_before_ns):
    [kept] = rows("SELECT * FROM recording", bundle)
    [sampled] = rows("SELECT min(time_ns) first_ns, max(time_ns) last_ns FROM samples", bundle)
    assert kept.complete
    assert kept.end_ns - kept.start_ns == 10**9
    assert kept.origin_ns + kept.end_ns >= not_before_ns
    slack_ns = TENTH_NS * (4 if way == "py-spy" else 1)  # Its segments leave gaps.
    assert kept.start_ns <= sampled.first_ns < kept.start_ns + slack_ns
    assert kept.end_ns - slack_ns < sampled.last_ns <= kept.end_ns
    assert not rows(f"SELECT 1 FROM waits WHERE start_ns < {kept.start_ns} OR end_ns > {kept.end_ns}", bundle)
    assert count(folded(bundle), "spin")
    assert not rows("SELECT 1 FROM functions WHERE name = 'early_secret'", bundle)
    assert (exported(bundle)["processes"][0].get("cpu_seconds") or 0) < 1.3


@pytest.mark.timed
@pytest.mark.parametrize("way", WAYS)
def test_the_last_second_is_kept_and_nothing_earlier(start, way):
    recorder = with_a_past(start, way, "-allthreadstates", "-activitymonitor")
    asked_ns = time.monotonic_ns()
    recorder.terminate()
    finish(recorder)
    assert_is_the_last_second(BUNDLE, way, asked_ns)
    [main] = rows(f"SELECT sum(end_ns - start_ns) ns FROM waits WHERE stack NOT IN ({under('Thread.run')})")
    assert main.ns == pytest.approx(1e9, abs=TENTH_NS * (4 if way == "py-spy" else 1))


@pytest.mark.timed
@pytest.mark.parametrize("way", ["perf", "py-spy"])
def test_sigusr1_saves_the_window_and_the_recording_goes_on(start, way):
    recorder = with_a_past(start, way, "-allthreadstates", "-activitymonitor")
    asked_ns = time.monotonic_ns()
    recorder.send_signal(signal.SIGUSR1)
    line = recorder.stderr.readline()
    [saved] = Path().glob("out.????????-??????.dtps")
    assert saved.name in line
    assert_is_the_last_second(saved, way, asked_ns)
    await_new = f"SELECT 1 FROM samples, recording WHERE origin_ns + time_ns > {time.monotonic_ns()}"
    wait_until(lambda: rows(await_new))
    recorder.terminate()
    finish(recorder)


def test_a_hundred_windows_of_new_code_and_processes_take_no_more_room(start):
    """Rows are swept every two seconds, and an ended process lingers for six. So the peaks of two later
    stretches are compared; with steady growth, the second would be over 1.6 times the first. Only the new
    code's names and stacks are counted: the number of the interpreter's varies twofold with load."""
    command = [sys.executable, "-S", PROGRAMS / "restless.py"]
    recorder = record(start, "-T", 0, "-window", "200ms", "-timeprofiler", "-activitymonitor", *command)
    tables = {table: table for table in ["samples", "files", "threads", "processes", "activity"]}
    tables["functions"] = "functions WHERE name GLOB 'step_*'"
    tables["locations"] = f"locations WHERE function IN (SELECT id FROM {tables['functions']})"
    tables["stacks"] = f"stacks WHERE location IN (SELECT id FROM {tables['locations']})"
    counts = ", ".join(f"(SELECT count(*) FROM {chosen}) {table}" for table, chosen in tables.items())
    sizes = []
    for _ in range(100):
        next_window = time.monotonic() + 0.2
        print(file=recorder.stdin, flush=True)
        assert recorder.stdout.readline()
        [size] = rows(f"SELECT {counts}, page_count pages FROM pragma_page_count")
        files = sum(file.stat().st_size for file in BUNDLE.iterdir())
        process = psutil.Process(recorder.pid)
        sizes.append(
            {**vars(size), "bytes": files, "rss": process.memory_info().rss, "fds": process.num_fds()}
        )
        time.sleep(max(0, next_window - time.monotonic()))
    recorder.stdin.close()
    finish(recorder)

    for name in sizes[0]:
        earlier, later = (max(size[name] for size in part) for part in (sizes[10:60], sizes[75:]))
        most = earlier + (4 << 20) if name == "rss" else 1.4 * earlier + 10
        assert 0 < later <= most, (name, earlier, later)
    names = {row.name for row in rows("SELECT name FROM functions WHERE name GLOB 'step_*'")}
    assert all("99" in name or "98" in name for name in names)
