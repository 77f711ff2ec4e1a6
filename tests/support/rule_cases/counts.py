"""The rules on exact calls and coverage."""

from support import reports
from support.bundles import py
from support.rule_cases.registry import MAIN, PARSE, case


def counted(made, calls):
    reports.put_exact_calls(made, MAIN, PARSE, *calls)
    for number in range(5):
        reports.put_exact_calls(made, MAIN, py(f"other{number}"), 10, 20)


case("counted-time", ("calls",), (10, 300), [(10, 30)], "75% of the time is parse itself")(counted)
case("many-calls", ("calls",), (200_000, 20), [(90_000, 20)], "parse is called 200,000 times from one line")(
    counted
)


@case("never-ran", ("coverage",), [1, 0, 0], [[1, 1, 9]], "2 of 3 lines never ran")
def _(made, counts):
    reports.put_coverage(made, "/app/pick.py", "a\nb\nc\n", counts)
