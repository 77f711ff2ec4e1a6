"""The rules on spans."""

from support import reports
from support.jobs import MS
from support.rule_cases.registry import case


@case(
    "repeated-span",
    ("spans",),
    (30, "SELECT a"),
    [(9, "SELECT a"), (30, "step")],
    "GET /a makes the same query 30 times",
)
def _(made, inner):
    times, name = inner
    rows = [(0, 1, None, 100, "GET /a", "request", 0, 40 * MS, 1, 0)]
    rows += [(0, 2 + n, 1, 100, name, "otel", n * MS, (n + 1) * MS, 1, 0) for n in range(times)]
    made.writer.add("span_owners", rows)
    made.writer.add("spans", [(0, 100, "async", *row[4:8], None, 0, 0, None, None) for row in rows])


@case("slow-outlier", ("spans",), 200, [90], "The slowest request took 200 ms; the median is 10.0 ms")
def _(made, longest):
    for start in range(0, 300, 10):
        reports.put_span(made, start, start + 10, "request")
    reports.put_span(made, 500, 500 + longest, "request")
