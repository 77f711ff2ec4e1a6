"""What is no cause of a slow span, in bundles that are made by hand."""

import pytest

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
