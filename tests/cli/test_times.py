import contextlib

import pytest
from hypothesis import given, strategies

from pyprof.cli import times


@pytest.mark.parametrize(
    ("text", "seconds"),
    {"8": 8, "8S": 8, "2500ms": 2.5, "5m": 0.005, "250u": 0.00025, "1.5MIN": 90, ".5h": 1800, "0": 0}.items(),
)
def test_durations(text, seconds):
    assert times.duration_ns(text) == round(seconds * 1e9)


def test_a_bare_interval_is_microseconds():
    assert [times.interval_ns(text) for text in ("10", "1000ms", "1h")] == [10**4, 10**9, 3600 * 10**9]


@pytest.mark.parametrize("text", ["abc", "", "nan", "inf", "-1", "1e3", "5x", "1_0", "\u0665", "9" * 5000])
def test_what_is_not_a_duration(text):
    with pytest.raises(ValueError, match=r"not a length of time|too long"):
        times.duration_ns(text)


@pytest.mark.parametrize("text", ["0", "9", "61min"])
def test_the_limits_of_an_interval(text):
    with pytest.raises(ValueError, match="from 10 us to 1 h"):
        times.interval_ns(text)


def test_a_tiny_duration_is_still_a_limit():
    assert times.duration_ns("0.0000000000001") == 1


def test_the_echo_uses_a_readable_unit():
    echoes = [times.describe(times.duration_ns(text)) for text in ("10", "2500ms", "5m", "90", "120", "1h")]
    assert echoes == ["10 s", "2.5 s", "5 ms", "90 s", "2 min", "1 h"]


@given(strategies.integers(0, 10**18))
def test_the_echo_is_exact(time_ns):
    assert times.duration_ns(times.describe(time_ns)) == time_ns


@given(strategies.text("0123456789.-+eminshu "))
def test_any_text_is_a_duration_or_refused(text):
    with contextlib.suppress(ValueError):
        assert times.duration_ns(text) >= 0
