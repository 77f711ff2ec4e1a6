"""Each rule fires and stays silent where it should, and findings are ranked by what is at stake."""

import re
from pathlib import Path

import pytest

import pyprof
from pyprof.analysis.findings import findings
from pyprof.bundle.model import Frame, Function, Kind, Marker
from pyprof.instruments.catalog import open_bundle
from pyprof.instruments.time.rows import Reason
from support import reports
from support.bundles import building, py
from support.rule_cases import CASES
from support.rule_cases.registry import MAIN, PARSE, WAITING


def found(path):
    with open_bundle(path) as bundle:
        return findings(bundle)


@pytest.mark.parametrize(
    ("rule", "make", "value", "text"),
    [pytest.param(rule, make, fires, text, id=rule) for rule, make, fires, _, text in CASES],
)
def test_a_rule_fires(rule, make, value, text):
    assert [finding.text for finding in found(make(value)) if finding.rule == rule] == [text]


@pytest.mark.parametrize(
    ("rule", "make", "value"),
    [
        pytest.param(rule, make, value, id=f"{rule}-{number}")
        for rule, make, _, silent, _ in CASES
        for number, value in enumerate(silent)
    ],
)
def test_a_rule_stays_silent(rule, make, value):
    assert [finding.text for finding in found(make(value)) if finding.rule == rule] == []


def test_every_rule_has_its_cases_and_a_row_in_the_manual():
    source = "".join(file.read_text() for file in Path(pyprof.__path__[0]).rglob("*.py"))
    rules = set(re.findall(r'Finding\(\s*"([a-z-]+)"', source))
    manual = (Path(__file__).parents[2] / "docs" / "internals" / "findings.md").read_text()
    assert rules == {rule for rule, *_ in CASES}
    assert {rule for rule in rules if f"`{rule}`" not in manual} == set()


def test_the_most_at_stake_comes_first():
    with building(WAITING) as made:
        made.sample(200, MAIN, PARSE)
        made.sample(700, MAIN, py("render"))
        reports.put_wait(made, 0, 100, Reason.GIL, MAIN)
    assert [finding.text for finding in found(made.path)] == [
        "78% of CPU time is render, line 1",
        "22% of CPU time is parse, line 40",
        "Threads waited 100 ms for the GIL",
    ]


def test_dropped_samples_hide_no_hot_spot():
    with building(WAITING) as made:
        made.sample(70, MAIN, PARSE)
        made.sample(630, Frame(Function(Kind.MARKER, Marker.DROPPED_LATE)))
        reports.put_wait(made, 700, 1000, Reason.SLEEP, py("pause"))
    first = found(made.path)[0]
    assert first.text == "At least 10% of CPU time is parse, line 40"
    assert "100% of the samples that were not dropped" in first.detail


def test_whoever_asks_about_memory_hears_of_that_before_waiting():
    with building(("allocations",)) as made:
        made.process(0, cpu_ns=50_000_000)
        reports.put_rss(made, PARSE, {("python", None): 50}, untouched=2048)
    rules = [finding.rule for finding in found(made.path)]
    assert rules.index("untouched") < rules.index("mostly-waiting")


def test_a_line_that_waits_is_weighed_against_one_that_computes():
    with building(WAITING) as made:
        made.sample(300, MAIN, py("render"))
        reports.put_wait(made, 300, 1000, Reason.SLEEP, PARSE)
    assert [(finding.rule, finding.weight) for finding in found(made.path)] == [
        ("blocked", 0.7),
        ("hot-spot", 0.3),
    ]


@pytest.mark.parametrize(
    ("last", "said"),
    [(0, "49.0 MiB more by the end."), (-48, "47.0 MiB more, which is freed only as the program ends.")],
)
def test_growth_that_is_freed_at_last_is_not_said_to_remain(last, said):
    with building(("allocations",)) as made:
        reports.put_heap(made, PARSE, allocated=49 * reports.MIB, peak=49 * reports.MIB)
        reports.put_heap_changes(made, PARSE, [reports.MIB] * 49 + [last * reports.MIB])
    (finding,) = (each for each in found(made.path) if each.rule == "growing")
    assert finding.detail.endswith(said)


@pytest.mark.parametrize(("step", "rules"), [(0.1, ["fragmentation"]), (8, ["growing", "fragmentation"])])
def test_a_line_that_grows_only_by_survivors_is_told_as_fragmentation(step, rules):
    with building(("allocations",)) as made:
        reports.put_rss(made, PARSE, {("python", None): 5, ("python_slack", None): 400}, pinned=400)
        reports.put_heap_changes(made, PARSE, [int(step * reports.MIB)] * 50)
    assert [each.rule for each in found(made.path) if each.topic == "Memory"] == rules
