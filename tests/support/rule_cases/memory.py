"""The rules on allocations and the RSS."""

from support import reports
from support.bundles import py
from support.reports import MIB
from support.rule_cases.registry import PARSE, case


@case(
    "growing",
    ("allocations",),
    [12 * MIB // 50] * 50,
    [[12 * MIB] + [0] * 49, [MIB, -MIB] * 25],
    "remember grows by 12.0 MiB/s",
)
def _(made, changes):
    reports.put_heap(made, py("remember"), allocated=25 * MIB, peak=12 * MIB)
    reports.put_heap_changes(made, py("remember"), changes)


@case("lost", ("leaks",), MIB, [0, 4000], "parse, line 40, loses 1.00 MiB")
def _(made, lost):
    reports.put_heap(made, PARSE, allocated=MIB, peak=MIB, held=MIB, lost=lost)


@case("peak", ("allocations",), 60, [10], "60% of the peak heap is from parse, line 40")
def _(made, size):
    for frame, each in [(PARSE, size), *((py(f"other{number}"), 10) for number in range(4))]:
        reports.put_heap(made, frame, allocated=each * MIB, peak=each * MIB)


@case("churn", ("allocations",), 512, [200], "512 MiB of short-lived memory is from parse, line 40")
def _(made, size):
    reports.put_heap(made, PARSE, allocated=600 * MIB, short_lived=size * MIB)


@case(
    "fragmentation",
    ("allocations",),
    (10, 400),
    [(700, 400), (1, 30)],
    "Survivors of parse, line 40, pin about 400 MiB of free memory",
)
def _(made, sizes):
    live, free = sizes
    reports.put_rss(made, PARSE, {("python", None): live, ("python_slack", None): free}, pinned=free)


@case(
    "pool",
    ("allocations",),
    (100, 300, "/env/libframes.so"),
    [(900, 300, "/env/libframes.so"), (10, 30, "/env/libframes.so"), (100, 300, None)],
    "75% of the RSS is the pool of libframes.so",
)
def _(made, value):
    live, pooled, path = value
    reports.put_rss(made, PARSE, {("python", None): live, ("pools", path): pooled})


@case(
    "untouched",
    ("allocations",),
    (50, 2048, 0),
    [(10, 60, 0), (500, 200, 0), (50, 2048, 2048)],
    "2.00 GiB from parse, line 40, is not resident",
)
def _(made, sizes):
    live, untouched, swapped = sizes
    reports.put_rss(made, PARSE, {("python", None): live}, untouched=untouched, swapped=swapped)
