"""Which turns are stalls, and whose they are, in bundles that are made by hand."""

import pytest

from pyprof.instruments.catalog import open_bundle
from pyprof.report import page as report_page
from support import reports
from support.bundles import building, py
from support.consumers import chromium, opened
from support.jobs import MS
from support.pages import column, visit
from support.running import exported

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


def test_imports_before_the_loop_first_waits_are_no_stall():
    assert places([(*CALLBACK, *IMPORT)], [IDLE]) == []


def test_a_short_callback_that_was_held_for_a_sample_is_no_stall():
    with building(("timeprofiler", "allthreadstates")) as made:
        made.writer.add("turns", [(0, 40 * MS, 1, 0, 0)])
        reports.put_samples(made, 0, 3, *CALLBACK, py("handle"))
    assert exported(made.path)["processes"][0]["event_loop"]["stalls"] == 0


@pytest.mark.slow
def test_the_report_has_a_track_and_a_list():
    path = recorded([IDLE], [(*CALLBACK, py("handle", 3))])
    with open_bundle(path) as bundle, open("out.html", "wb") as out:
        report_page.write(bundle, out)
    with chromium() as browser, opened(browser, "out.html") as page:
        page.locator(".label[title='Loop blocked']").wait_for()
        assert column(visit(page, "Event loop"), "longest-stalls", "length") == {"handle": 100 * MS}
