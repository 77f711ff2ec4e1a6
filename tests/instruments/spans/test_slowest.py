"""What is no cause of a slow span, in bundles that are made by hand."""

import pytest

from pyprof.instruments.catalog import open_bundle
from pyprof.instruments.spans.slowest import slowest_of
from pyprof.instruments.time.rows import Reason
from support import reports
from support.bundles import LIBC, building, native, py
from support.running import exported


def outlier(start, reason, frame):
    """The finding, where the one slow span is from 500 to 900 ms, and a wait ends near its end."""
    with building(("timeprofiler", "allthreadstates", "spans")) as made:
        for at in range(0, 300, 10):
            reports.put_span(made, at, at + 10, "request")
        reports.put_span(made, 500, 900, "request")
        reports.put_samples(made, 0, 1, py("main"))
        reports.put_wait(made, start, 890, reason, frame)
    [text] = [each["text"] for each in exported(made.path)["findings"] if each["rule"] == "slow-outlier"]
    return text


@pytest.mark.parametrize(
    ("wait", "text"),
    [
        ((500, Reason.LOCK, py("save")), "spend 390 ms waiting for a lock in save, line 1"),
        ((500, Reason.RUNNABLE, py("save")), "spend 390 ms waiting for a free CPU"),
        ((350, Reason.LOCK, py("take_next")), "took 400 ms; the median is 10.0 ms"),
        ((500, Reason.LOCK, native("futex_wait", LIBC)), "took 400 ms; the median is 10.0 ms"),
    ],
    ids=["a cause", "no line lacks a CPU", "a wait from before it", "no Python frames"],
)
def test_a_line_is_named_only_if_it_is_the_cause(wait, text):
    assert outlier(*wait) == f"The slowest request {text}"


@pytest.mark.parametrize(("slow_route", "names"), [("GET /a", {"GET /a", "endpoint"}), ("GET /b", set())])
def test_a_frameworks_stage_is_not_slow_for_being_in_a_slower_route(slow_route, names):
    with building(("timeprofiler", "allthreadstates", "spans")) as made:
        routes = [*((at, at + 10, "GET /a") for at in range(0, 300, 10)), (500, 900, slow_route)]
        for number, (start, end, route) in enumerate(routes, 1):
            for serial, parent, name, kind in (
                (number, None, route, "request"),
                (100 + number, number, "endpoint", "otel"),
            ):
                reports.put_span(made, start, end, name)
                row = 0, serial, parent, 100, name, kind, start * 10**6, end * 10**6, 1, 1
                made.writer.add("span_owners", [row])
        reports.put_samples(made, 0, 1, py("main"))
        reports.put_wait(made, 500, 890, Reason.LOCK, py("save"))
    with open_bundle(made.path) as bundle:
        assert {each.name for each in slowest_of(bundle)} == names
        assert slowest_of(bundle, name="endpoint")[0].causes[0].cost.frame == py("save")


def test_lacking_a_cpu_is_one_cause_whatever_was_running():
    with building(("timeprofiler", "allthreadstates", "spans")) as made:
        for at in range(200):
            reports.put_span(made, at, at + 1, "request")
        for start, function in (300, "load"), (600, "save"):
            reports.put_span(made, start, start + 200, "request")
            reports.put_wait(made, start, start + 190, Reason.RUNNABLE, py(function))
        reports.put_samples(made, 0, 1, py("main"))
    with open_bundle(made.path) as bundle:
        [slowest] = slowest_of(bundle)
    assert [(each.cost.reason, each.spans) for each in slowest.causes] == [(Reason.RUNNABLE, 2)]


@pytest.mark.parametrize(("computed_ms", "reason"), [(100, "cpu"), (2, Reason.GIL)])
def test_computing_is_the_cause_of_the_waits_for_the_gil_that_it_brings(computed_ms, reason):
    with building(("timeprofiler", "allthreadstates", "spans")) as made:
        for at in range(0, 300, 10):
            reports.put_span(made, at, at + 10, "request")
        reports.put_span(made, 500, 1500, "request")
        reports.put_samples(made, 501, 501 + computed_ms, py("rebuild"))
        reports.put_wait(made, 610, 1490, Reason.GIL, py("rebuild"))
    with open_bundle(made.path) as bundle:
        [slowest] = slowest_of(bundle)
    assert [(each.cost.reason, each.cost.frame) for each in slowest.causes] == [(reason, py("rebuild"))]
