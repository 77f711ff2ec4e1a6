import re
from pathlib import Path

import pytest
from rich.cells import cell_len

from pyprof import units
from pyprof.analysis.code_names import line_place
from pyprof.analysis.profile import call_tree_of
from pyprof.bundle.model import Drop, Notice
from pyprof.formats.caveats import caveats
from pyprof.formats.summary.summaries import Summaries
from pyprof.instruments.activity.rows import Activity
from pyprof.instruments.catalog import open_bundle
from support.bundles import CPYTHON, LIBC, SECOND_NS, TRUNCATED, building, native, py

MIB = 2**20


def summary(path, process=0):
    with open_bundle(path) as bundle:
        return Summaries(bundle).text(bundle.processes[process])


def headline(path):
    with open_bundle(path) as bundle:
        return Summaries(bundle).headline()


def test_the_summary_in_the_manual():
    def at(name, line):
        return py(name, line, first_line={"load": 18, "fit": 26, "parse": 35, "main": 50}[name])

    main = py("<module>", 60), at("main", 52)
    with building(interval_ns=1_011_300) as made:
        fields = {"name": "python3", "command": ("python3", "app.py"), "python_version": "3.12.1"}
        made.process(0, cpu_ns=912_000_000, peak_rss_bytes=50 * MIB, **fields)
        made.sample(432, *main, at("load", 21), at("parse", 40), native("long_add", CPYTHON))
        made.sample(117, *main, at("load", 21), at("parse", 38))
        made.sample(225, *main, at("fit", 30), native("solve"))
        made.sample(36, *main, at("fit", 30), native("solve"), native("memcpy", LIBC))
        made.sample(90, *main, at("fit", 28), native("builtin_sorted", CPYTHON))
        for line, text in [
            (40, "        total += int(field)"),
            (38, "    for field in line.split():"),
            (30, "    return work.solve(rows)"),
            (28, "    rows = sorted(rows)"),
        ]:
            made.writer.put_source("/app/app.py", line, text)
        for n in range(1, 11):
            times = n * 87_000_000, n * 4_000_000
            memory = 5 * n * MIB, 4 * n * MIB, 3 * n * MIB
            made.writer.add(
                "activity", [Activity(n * 10**8, 0, *times, *memory, 1, 4, n * MIB, 80, 0, 0, n, 2 * n)]
            )
    manual = (Path(__file__).parents[2] / "docs" / "summaries.md").read_text()
    assert summary(made.path) == manual.split("```text\n")[1].split("```")[0]


def test_a_crowded_summary_fits_a_screen_and_stays_text():
    odd = "関数\x1b[31m\n🐍" * 30
    with building() as made:
        for process in range(50):
            made.process(process, name="a\nb", command=(odd,), cpu_ns=process, peak_rss_bytes=MIB)
        for n in range(60):
            made.sample(10, *[py(f"{depth}{odd}") for depth in range(30)], py(f"{n}{odd}", n + 1, f"/{odd}"))
            made.writer.put_source(f"/{odd}", n + 1, odd)
            made.writer.add("activity", [Activity(n, 0, *[999 * n] * 13)])
    lines = summary(made.path).splitlines()
    assert lines[0] == r"pyprof summary: process 0, pid 100, a\nb"
    assert len(lines) <= 70
    for line in lines + headline(made.path).splitlines():
        assert line.isprintable()
        assert cell_len(line) <= 100


def test_the_closing_lines_fit_however_much_there_is_to_say():
    with building() as made:
        for number in range(6):
            made.sample(100 + number, py(f"work{number}", number + 1))
            made.writer.warn(Notice(f"code-{number}", f"Trouble number {number}. " * 8))
    lines = headline(made.path).splitlines()
    assert len(lines) <= 13
    assert lines[0].startswith("1. 17% of CPU time is work5, line 6.")
    assert lines[-1].endswith("more: pyprof summary lists every warning.")
    with open_bundle(made.path) as bundle:
        assert Summaries(bundle).combined().count("Warning: ") == 6


@pytest.mark.parametrize(
    ("file", "place"),
    [
        ("/env/site-packages/pandas/core/internals/construction.py", "pandas/…/construction.py:1234"),
        ("/env/site-packages/pandas/io.py", "pandas/io.py:1234"),
        ("<frozen importlib._bootstrap>", "importlib/_bootstrap.py:1234"),
    ],
)
def test_a_path_keeps_its_package(file, place):
    assert line_place(file, 1234) == place


def test_the_programs_own_callers_come_before_a_librarys():
    runner = [py(f"runner_{depth}", file="/usr/lib/python3.12/runpy.py") for depth in range(20)]
    with building() as made:
        made.sample(60, *runner, py("load"), py("parse"))
        made.sample(40, *runner, py("save"), py("encode"))
    text = summary(made.path)
    assert re.search(r"60\.0% +load ", text)
    assert re.search(r"40\.0% +save ", text)
    assert re.search(r"60\.0% +… > runner_\d+ > .* > load > parse\n", text)


def test_a_process_without_samples_gets_a_calm_sentence():
    with building() as made:
        made.process(0, end_ns=5_000_000, cpu_ns=400_000)
    text = summary(made.path)
    assert "It was recorded for 5.00 ms and used 400 us of CPU." in text
    assert "Warning" not in text
    assert "Memory" not in text
    assert "\nNo samples were taken." in headline(made.path)


def test_what_makes_the_figures_doubtful_is_told():
    with building(finish=False) as made:
        made.process(1)
        made.sample(72, py("f"))
        made.sample(18, TRUNCATED, py("f"))
        made.writer.add_dropped(0, 0, Drop.OVERFLOW, 10)
        made.writer.warn(Notice("code", "Only the child's \x1b trouble.", 1))
    text = summary(made.path)
    assert "Warning: The recording is incomplete" in text
    assert "Warning: 10 samples (10.0%) were dropped: a buffer was full." in text
    assert "20.0% of stacks are marked [truncated]" in text
    assert "only rough shares" in text
    assert "trouble" not in text
    assert r"Warning: Only the child's \x1b trouble." in summary(made.path, 1)
    assert "Warning: Process 1: Only" in headline(made.path)


def test_py_spy_claims_no_split():
    with building(("timeprofiler",)) as made:
        made.process(0, sampler="py-spy", exit_status=139, cpu_ns=SECOND_NS)
        made.sample(5, py("f"))
    text = summary(made.path)
    assert "py-spy sampler" in text
    assert "exit status 139 (128 + SIGSEGV), CPU 1.00 s" in text
    assert "Python 100%" not in text + headline(made.path)
    assert "ACTIVITY" not in text


def test_files_go_to_the_target_and_the_busiest_and_the_headline_covers_all():
    with building() as made:
        for process in range(1, 41):
            made.process(process)
            made.sample(process, py("work"), process=process)
            made.writer.warn(Notice("code", "The same.", process))
    with open_bundle(made.path) as bundle:
        assert [process.id for process in Summaries(bundle).with_files()] == [0, *range(10, 41)]
        assert caveats(bundle) == ["Processes 1, 2, 3, 4 and 36 more: The same."]
    assert "820 ms of CPU from 820 samples in 40 processes" in headline(made.path)
    assert re.search(r"5 busiest of 41.*\n.*\n +40 +140 +40 ", summary(made.path))
    assert "PROCESSES" not in summary(made.path, 1)


@pytest.mark.parametrize(
    ("polls", "expected"),
    [
        ([(60, 60), (None, None), (100, 10)], "peak memory 120 MiB"),
        ([(60, 60), (200, None)], "peak memory at least 200 MiB"),
    ],
)
def test_the_trees_memory_is_the_peak_of_summed_pss(polls, expected):
    with building() as made:
        made.process(1)
        made.writer.add(
            "activity",
            [
                Activity(time_ns, process, rss_bytes=500 * MIB, pss_bytes=pss and pss * MIB)
                for time_ns, poll in enumerate(polls)
                for process, pss in enumerate(poll)
            ],
        )
    assert expected in summary(made.path)
    assert expected in headline(made.path)


def test_quantities_round_without_misleading():
    assert [units.duration(n) for n in (0, 999_700, 9_996_000_000, 7199 * SECOND_NS)] == [
        "0 s",
        "1.00 ms",
        "10.0 s",
        "2 h 00 min",
    ]
    assert [units.share(n, 10**5) for n in (1, 99_999, 10**5)] == ["<0.1%", "99.9%", "100%"]


def test_the_start_of_a_program_with_no_lines_is_not_its_hottest_line():
    start = native("__libc_start_call_main", LIBC, "libc_start_call_main.h", 58), native("main")
    with building() as made:
        made.sample(90, *start)
        made.sample(10, *start, native("write", LIBC, "write.c", 26))
    assert re.search(r"Hottest lines.*\n +10\.0% +write\.c:26 .*\n\n", summary(made.path))


def test_a_build_is_added_up_by_program_and_a_missed_peak_is_not_shown():
    with building() as made:
        made.process(0, name="make", cpu_ns=SECOND_NS)
        for process in range(1, 10):
            made.process(process, name="cc1", cpu_ns=SECOND_NS, peak_rss_bytes=40 * MIB)
        made.writer.add("activity", [Activity(1, 0, rss_bytes=MIB, pss_bytes=MIB)])
    assert "CPU by program: cc1 90.0% (9 processes), make 10.0% (1 process)" in summary(made.path)
    assert "All together" not in summary(made.path)


def test_all_sections_share_one_folding_of_the_stacks():
    with building() as made:
        made.sample(1, py("work"))
    with open_bundle(made.path) as bundle:
        assert call_tree_of(bundle) is call_tree_of(bundle)
