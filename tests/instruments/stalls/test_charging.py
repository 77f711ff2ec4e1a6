"""Which turns are stalls, and whose they are, in bundles that are made by hand."""

import pytest

from pyprof.formats.summary.summaries import Summaries
from pyprof.instruments.catalog import open_bundle
from pyprof.instruments.time.rows import Reason
from pyprof.report import page as report_page
from support import reports
from support.bundles import CPYTHON, building, native, py
from support.consumers import chromium, opened
from support.jobs import MS
from support.pages import column, visit
from support.running import exported, flat, pyprof

LIBRARY = "/env/site-packages/web/server.py"
IDLE = py("<module>", 30), py("_run_once", 9, "/usr/lib/python3.12/asyncio/base_events.py")
CALLBACK = *IDLE, py("Handle._run", 9, "/usr/lib/python3.12/asyncio/events.py"), py("serve", 5, LIBRARY)
IMPORT = py("load", 7, LIBRARY), py("_find_and_load", 9, "<frozen importlib._bootstrap>"), py("x", 1, LIBRARY)


def recorded(*turns):
    """Each turn has 100 ms, shared equally among its stacks."""
    with building(("timeprofiler", "allthreadstates")) as made:
        for number, stacks in enumerate(turns):
            start, each = 100 * number, 100 // len(stacks)
            made.writer.add("turns", [(start * MS, (start + 100) * MS, 1, start * MS, 0)])
            for index, frames in enumerate(stacks):
                reports.put_samples(made, start + index * each, start + (index + 1) * each, *frames)
    return made.path


def places(*turns):
    found = exported(recorded(*turns))["processes"][0]["event_loop"]["places"]
    return [(place["function"], place["line"], place["call"], place["stalls"]) for place in found]


def test_work_that_is_spread_over_several_functions_is_their_callers():
    stacks = [(*CALLBACK, py("handle", 3), py(name)) for name in ("parse", "parse", "check", "render")]
    assert places(stacks, stacks[::-1]) == [("handle", 3, None, 2)]


def test_a_librarys_function_is_named_as_the_call():
    assert places([(*CALLBACK, py("handle", 3), py("dumps", 2, LIBRARY), py("encode", 4, LIBRARY))]) == [
        ("handle", 3, "web.dumps", 1)
    ]


def test_the_line_that_runs_the_loop_is_not_blamed_for_a_librarys_late_import():
    assert places([IDLE], [(*CALLBACK, *IMPORT)]) == [("load", 7, "an import", 1)]


def test_a_wait_in_threading_is_its_callers():
    inside = [py(name, 9, "/usr/lib/python3.12/threading.py") for name in ("Thread.start", "Condition.wait")]
    assert places([(*CALLBACK, *inside)]) == [("serve", 5, "threading.Thread.start", 1)]


def test_a_librarys_first_use_comes_after_the_programs_own_stalls():
    with building(("timeprofiler", "allthreadstates")) as made:
        for start, end, frames in (0, 300, [py("load", 7, LIBRARY)]), (400, 520, [py("handle")]):
            made.writer.add("turns", [(start * MS, end * MS, 1, start * MS, 0)])
            reports.put_samples(made, start, end, *CALLBACK, *frames)
    assert [each["function"] for each in exported(made.path)["findings"][:2]] == ["handle", "load"]


def test_imports_before_the_loop_first_waits_are_no_stall():
    assert places([(*CALLBACK, *IMPORT)], [IDLE]) == []


def test_a_short_callback_that_was_held_for_a_sample_is_no_stall():
    with building(("timeprofiler", "allthreadstates")) as made:
        made.writer.add("turns", [(0, 40 * MS, 1, 0, 0)])
        reports.put_samples(made, 0, 3, *CALLBACK, py("handle"))
    assert exported(made.path)["processes"][0]["event_loop"]["stalls"] == 0
    assert unjudged(made.path) == [0.04]


@pytest.mark.parametrize("length", [19, 40])
def test_a_turn_with_no_sample_is_not_idle_for_touching_the_loops_waits(length):
    with building(("timeprofiler", "allthreadstates")) as made:
        made.writer.add("turns", [(100 * MS, (100 + length) * MS, 1, 100 * MS, 0)])
        reports.put_wait(made, 50, 101, Reason.NETWORK, IDLE[1])
        reports.put_wait(made, 99 + length, 200, Reason.NETWORK, IDLE[1])
    assert unjudged(made.path) == [length / 1000]


@pytest.mark.parametrize(
    ("length_us", "said"),
    [(17_000, "no stall of 20 ms"), (17_700, "1 stall of 17 ms"), (25_000, "1 stall of 20 ms")],
)
def test_no_stall_is_shorter_than_its_heading_says(length_us, said):
    with building(("timeprofiler", "allthreadstates")) as made:
        made.writer.add("turns", [(0, length_us * 1000, 1, 0, 0)])
        reports.put_samples(made, 0, length_us // 1000, *CALLBACK, py("handle"))
    assert f"{said} or more" in flat(pyprof("summary", made.path).stdout)


def unjudged(path):
    return [each["seconds"] for each in exported(path)["processes"][0]["event_loop"]["unjudged"]]


def unwatched(made, start, end, runnable=0):
    made.writer.add("turns", [(start * MS, end * MS, 1, end * MS, runnable * MS)])


def test_a_stretch_with_no_look_is_not_said_to_be_free_of_stalls():
    with building(("timeprofiler", "allthreadstates")) as made:
        reports.put_wait(made, 0, 120, Reason.NETWORK, IDLE[1])  # Its end is a guess.
        reports.put_wait(made, 121, 162, Reason.NETWORK, IDLE[1])  # So is this one's start.
        unwatched(made, 100, 160)
    assert unjudged(made.path) == [0.06]
    assert "1 stretch (60.0 ms) could not be judged" in flat(pyprof("summary", made.path).stdout)
    with open_bundle(made.path) as bundle:
        assert "Event loop: no stall was seen, but 1 stretch" in Summaries(bundle).headline()


@pytest.mark.parametrize("evidence", ["samples", "wait", "no CPU", "shutdown"])
def test_other_evidence_settles_such_a_stretch(evidence):
    with building(("timeprofiler", "allthreadstates")) as made:
        reports.put_samples(made, 0, 1, *IDLE)
        unwatched(made, 100, 160, runnable=45 * (evidence == "no CPU"))
        if evidence == "samples":
            for start in 115, 130, 145:
                reports.put_samples(made, start, start + 1, *IDLE)
        elif evidence == "wait":
            reports.put_wait(made, 115, 130, Reason.NETWORK, IDLE[1])
            reports.put_wait(made, 135, 150, Reason.NETWORK, IDLE[1])
        elif evidence == "shutdown":
            reports.put_samples(made, 100, 160, native("Py_FinalizeEx", CPYTHON))
    assert unjudged(made.path) == []


def test_a_finding_says_that_there_may_be_more_and_longer_stalls():
    with building(("timeprofiler", "allthreadstates")) as made:
        made.writer.add("turns", [(100 * MS, 200 * MS, 1, 100 * MS, 0)])
        reports.put_samples(made, 100, 200, *CALLBACK, py("handle"), py("lookup"))
        unwatched(made, 95, 250)
    said = flat(pyprof("summary", made.path).stdout)
    assert "lookup blocked the event loop at least once, for 100 ms" in said
    assert "callback or task handle." in said
    assert "may hold more stalls; the longest stall may have lasted up to 155 ms" in said


@pytest.mark.slow
def test_the_report_has_a_track_and_a_list():
    path = recorded([IDLE], [(*CALLBACK, py("handle", 3))])
    with open_bundle(path) as bundle, open("out.html", "wb") as out:
        report_page.write(bundle, out)
    with chromium() as browser, opened(browser, "out.html") as page:
        page.locator(".label[title='Loop blocked']").wait_for()
        assert column(visit(page, "Event loop"), "longest-stalls", "length") == {"handle": 100 * MS}
