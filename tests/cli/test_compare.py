"""Bundles whose differences are known by construction."""

import dataclasses
import re
from pathlib import Path

import pytest

from pyprof.analysis.code_names import is_library
from pyprof.analysis.matching import match
from pyprof.bundle.model import Frame, Function, Kind, Marker
from support.bundles import LIBRARY, building, native, py
from support.consumers import chromium
from support.running import pyprof

MIB = 1 << 20
HOSTILE = '</script></iframe>"><img src=x onerror=alert(1)>\x1b[2J'
SHOWN = HOSTILE.replace("\x1b", r"\x1b")
SITE = "/venv/lib/python3.12/site-packages"


def bundle(name, *runs, process=None, **options):
    with building(name=name, **options) as builder:
        builder.process(0, **process or {})
        for count, *frames in runs:
            builder.sample(count, *frames)
    return builder.path


def rows(text, title):
    [table] = [each for each in text.split("\n\n") if each.startswith(title)]
    return [re.split(r" {2,}", line.strip()) for line in table.splitlines()[2:]]


def test_changes_are_absolute_across_moved_lines_paths_and_intervals():
    def runs(root, line, *counts):
        main, steady, slow, fast, recursive = (
            py(name, line + 1, f"{root}/app.py", line) for name in ("main", "steady", "slow", "fast", "again")
        )
        stacks = [main, steady], [main, recursive, slow, recursive, slow], [main, fast]
        return [(count, *stack) for count, stack in zip(counts, stacks, strict=True)]

    before = bundle("before", *runs("/ci/1", 10, 1000, 200, 400))
    after = bundle("after", *runs("/home/me", 50, 2020, 2000, 200), interval_ns=500_000)
    text = pyprof("compare", before, after).stdout
    assert rows(text, "Totals")[0] == ["CPU time", "1.60 s", "2.11 s", "+510 ms", "+31.9%", "slower"]
    assert rows(text, "CPU time: own") == [
        ["200 ms", "1.00 s", "+800 ms", "+400.0%", "slow", "app.py:50"],
        ["400 ms", "100 ms", "-300 ms", "-75.0%", "fast", "app.py:50"],
        ["Within noise: the differences in 1 other function."],
    ]
    callers = [(row[4], row[2]) for row in rows(text, "CPU time: with callees")]
    assert callers == [("again", "+800 ms"), ("main", "+510 ms")]


def function(file, name="run"):
    return py(name, file=file).function


def in_image(name, path, build):
    return native(name, dataclasses.replace(LIBRARY, path=path, build_id=build)).function


@pytest.mark.parametrize(
    ("before", "after", "pairs"),
    [
        (["/1/a/util.py", "/1/b/util.py"], ["/2/b/util.py", "/2/a/util.py"], {(0, 1), (1, 0)}),
        (["/x/old.py"], ["/x/new.py"], {(0, 0)}),
        (["/x/a.py", "/x/b.py"], ["/x/c.py"], set()),
        (["/1/a/util.py", "/1/b/util.py"], ["/2/c/util.py"], set()),
        ([f"{SITE}/a/__init__.py"], [f"{SITE}/b/__init__.py"], set()),
        ([f"{SITE}/a/__init__.py"], ["/usr/lib/python3.13/site-packages/a/__init__.py"], {(0, 0)}),
        (["/x/a/util.py"], ["/x/b/util.py", function("/x/a/util.py", "other")], set()),
        ([in_image("f.isra.0", "/lib/libz.so.1.2", "1")], [in_image("f", "/lib/libz.so.1.3", "2")], {(0, 0)}),
        ([in_image("f", "/lib/liba.so", "1")], [in_image("f", "/lib/libb.so", "2")], set()),
        ([in_image("z+0x10", "/lib/z", "1")], [in_image("z+0x90", "/lib/z", "2")], {(0, 0)}),
        ([in_image("z+0x10", "/lib/z", "1")], [in_image("z+0x90", "/lib/z", "1")], set()),
    ],
)
def test_which_functions_are_the_same(before, after, pairs):
    old, new = (
        [function(each) if isinstance(each, str) else each for each in side] for side in (before, after)
    )
    found = match(old, new, is_library)
    same = {(i, j) for i, a in enumerate(old) for j, b in enumerate(new) if found.before[a] == found.after[b]}
    assert same == pairs


def test_the_gate_names_the_programs_own_function_and_ignores_noise():
    def runs(count):
        return (1000, py("main"), py("idle")), (
            count,
            py("main"),
            py("load"),
            py("loads", file=f"{SITE}/j.py"),
        )

    before, noisy, slow = (bundle(str(count), *runs(count)) for count in (100, 120, 400))
    failed = pyprof("compare", before, slow, "--fail-above", "5%", status=1).stdout
    assert "(+27.3%), and the limit is 5%. The largest growth is in load (app.py:1): +300 ms." in failed
    assert "Passed" in pyprof("compare", before, slow, "--fail-above", 28).stdout
    assert "Passed" in pyprof("compare", slow, before, "--fail-above", 0).stdout
    passed = pyprof("compare", before, noisy, "--fail-above", 1).stdout
    assert "CPU time is past the limit, but within noise" in passed
    assert "No function changed by more than noise." in passed


def test_the_kernels_figures_are_judged_and_other_differences_are_noted():
    before = bundle("before", process={"cpu_ns": 10**8, "peak_rss_bytes": 10 * MIB})
    after = bundle(
        "after",
        process={"cpu_ns": 10**8 + 10**6, "peak_rss_bytes": 15 * MIB},
        instruments=("activitymonitor",),
    )
    done = pyprof("compare", before, after, "--fail-above", 0, status=1)
    assert done.stdout.endswith(
        "\n\nFAILED: Highest peak RSS went from 10.0 MiB to 15.0 MiB (+50.0%), and the limit is 0%.\n"
    )
    assert "after.dtps has no CPU samples to compare" in done.stderr
    assert "only a part" in pyprof("compare", before, bundle("cut", process={"end_ns": None})).stderr


def heap(name, kept, lost=0, step_bytes=0, scan="exit"):
    with building(("leaks",), name) as builder:
        builder.writer.add("heaps", [(0, 0, 1, "launch", step_bytes, 1, scan, 0)])
        for number, (function, held, gone) in enumerate([("remember", kept, 0), ("drop", lost, lost)]):
            stack = builder.writer.stack([py("main"), py(function)])
            amounts = (held, 1, 0, 0, held, 1, held, 1, gone, 1, 0, 0)
            builder.writer.add("heap_sites", [(number, 0, stack, "malloc", step_bytes, *amounts)])
    return builder.path


def test_memory_is_compared_and_estimates_and_unknowns_are_not_taken_as_exact():
    before = heap("before", 10 * MIB)
    text = pyprof("compare", before, heap("after", 12 * MIB, MIB), "--fail-above", 50, status=1).stdout
    assert rows(text, "Totals")[0] == ["Allocated", "10.0 MiB", "13.0 MiB", "+3.00 MiB", "+30.0%", "bigger"]
    assert rows(text, "Held at the peak: own")[0][2:5] == ["+2.00 MiB", "+20.0%", "remember"]
    assert re.findall("FAILED: (.*) went.* is in (\\w+)", text) == [("Lost", "drop")]
    sampled = heap("sampled", 12 * MIB, step_bytes=MIB // 4)
    assert "within noise" in pyprof("compare", before, sampled, "--fail-above", 5).stdout
    unscanned = heap("unscanned", 10 * MIB, scan=None)
    done = pyprof("compare", before, unscanned)
    assert "Lost" not in done.stdout
    assert "unscanned.dtps could not measure: lost" in done.stderr
    assert "cannot judge" in pyprof("compare", before, unscanned, "--fail-above", 5, status=1).stderr
    assert "could not measure" in pyprof("compare", before, unscanned, "--metric=lost", status=1).stderr


def test_the_noise_of_events_follows_their_period():
    for name, samples in (("before", 10), ("after", 15)):
        with building(("eventprofiler",), name) as builder:
            builder.writer.add("events", [("eventprofiler", "page-faults")])
            stack = builder.writer.stack([py("touch")])
            builder.writer.add("event_samples", [(0, 1, stack, "page-faults", 1000)] * samples)
    text = pyprof("compare", "before.dtps", "after.dtps", "--metric=events").stdout
    assert rows(text, "Totals") == [["Sampled events", "10,000", "15,000", "+5,000", "+50.0%", "more"]]
    assert "No function changed by more than noise." in text


def test_what_cannot_be_compared_gets_a_remedy_and_leaves_the_page_alone():
    whole, cut = bundle("whole", (9, py("f"))), bundle("cut", (1, py("f")), finish=False)
    Path("page.html").write_text("earlier")
    for words, status, message in [
        ([cut, "--fail-above", 5], 1, "cut.dtps is incomplete"),
        ([whole, "--fail-above", "-5"], 2, "not a percentage"),
        ([whole, "--metric", "wall"], 1, "Record again with -allthreadstates"),
        ([bundle("bare", instruments=("spans",))], 1, "no metric in common"),
        ([bundle("other", process={"pid": 7}), "--process", 100], 1, "other.dtps"),
    ]:
        assert message in pyprof("compare", whole, *words, "-o", "page.html", status=status).stderr
    assert Path("page.html").read_text() == "earlier"


def test_the_page_colours_zooms_and_keeps_names_as_text():
    main, hostile = py("main"), py(HOSTILE, file=f"/{HOSTILE}.py")
    before = bundle("before", (100, main, hostile), (300, main, py("gone")), (200, main, py("same")))
    after = bundle("after", (800, main, hostile), (200, main, py("same")))
    text = pyprof("compare", before, after, "--fail-above", 5, "-o", "page.html", status=1).stdout
    assert SHOWN in text
    assert "\x1b" not in text + Path("page.html").read_text()
    with chromium() as browser:
        page, trouble = browser.new_page(), []
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda each: trouble.append(each))
        page.on("request", lambda each: each.url.endswith("page.html") or trouble.append(each))
        page.goto(Path("page.html").absolute().as_uri())
        assert SHOWN in page.inner_text(".verdict")
        later, earlier = (page.frame_locator("iframe").nth(position) for position in (0, 1))
        grown = later.locator(".box.grown").last
        assert (
            grown.locator("title").text_content().startswith(f"{SHOWN} +700 ms\n100 ms before, 800 ms after")
        )
        assert grown.get_attribute("width") == "80%"
        assert later.locator(".box.marker text").all_text_contents() == ["same"]
        assert earlier.locator(".box.shrunk title").text_content().startswith("gone -300 ms")
        grown.click()
        assert grown.get_attribute("width") == "100%"
        assert [frame.locator("img").count() for frame in page.frames] == [0, 0, 0]
    assert trouble == []


def test_time_without_a_stack_is_no_change_and_hides_no_larger_one():
    late = Frame(Function(Kind.MARKER, Marker.DROPPED_LATE.value))
    busy = bundle("busy", (3000, py("steady")), (1500, py("other")), (1500, late))
    idle = bundle("idle", (4000, py("steady")), (2000, py("other")))
    for pair in (busy, idle), (idle, busy):
        text = pyprof("compare", *pair, "--fail-above", "5").stdout
        assert "No function changed by more than noise." in text
        assert "dropped" not in text
    slower = bundle("slower", (4000, py("steady")), (5000, py("other")))
    changed = rows(pyprof("compare", busy, slower).stdout, "CPU time: own")
    assert [row[4] for row in changed[:-1]] == ["other"]
