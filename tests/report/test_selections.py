"""A selection's figures are the selection's. Each is summed again here from the rows that were written."""

import random
import sys
from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path

import pytest

from pyprof.bundle.model import Frame, Function, Kind, Marker
from pyprof.instruments.time.rows import Reason, Wait
from pyprof.report.limits import Limits
from support import reports
from support.bundles import SECOND_NS, building, native, py
from support.jobs import MS
from support.pages import column, flame_box, go_to, report_of, visit
from support.running import count, folded, pyprof

STEP_NS = 50 * MS
COARSE = replace(Limits(), slices=SECOND_NS // STEP_NS)
TRACED = ("timeprofiler", "allthreadstates", "spans", "systemtrace")
CODE = [py(f"f{number}", 10 * number + 1, first_line=10 * number) for number in range(1, 6)]
TIDS = {0: (100, 150), 1: (101, 151)}
"""By process. Their lanes are 0 for the first process, 1 and 2 for its threads, and so on."""
LANES = {100: 1, 150: 2, 101: 4, 151: 5}

READ_VIEWS = """(fragment) => {
  const rows = (table) => [...document.querySelectorAll(`[data-table=${table}] tbody tr`)];
  const cells = (table, name) => Object.fromEntries(rows(table)
    .map((row) => ["name", name].map((id) => row.querySelector(`[data-column=${id}]`)?.dataset.value))
    .filter(([, value]) => Number(value)).map(([key, value]) => [key, Number(value)]));
  const read = (more, reader) => {
    history.replaceState(null, "", `#${fragment}&${more}`);
    dispatchEvent(new PopStateEvent("popstate"));
    return reader();
  };
  const total = () => Number(document.querySelector("#flame-status .figures")?.dataset.value ?? 0);
  return {
    overview: read("view=overview", () => cells("hottest", "own")),
    flame: read("view=flame", total),
    tree: read("view=tree&invert=1", () => cells("tree", "total")),
    functions: read("view=functions", () => cells("functions", "own")),
    wall: read("view=functions&metric=wall", () => cells("functions", "own")),
    tasks: read("view=functions&metric=tasks", () => cells("functions", "own")),
    stacksOfCalls: read("view=functions&metric=syscalls", () => cells("functions", "own")),
    lines: read("view=source", () => cells("lines", "own")),
    waits: read("view=waiting", () => cells("waits", "time")),
    calls: read("view=syscalls", () => ["count", "time", "errors"].map((name) => cells("syscalls", name))),
    spans: read("view=spans", () => ["count", "time"].map((name) => cells("spans", name))),
    threads: read("view=processes", () => cells("threads", "samples")),
    covers: document.getElementById("covers")?.textContent ?? "",
  };
}"""


@dataclass
class Span:
    name: str
    process: int
    tid: int
    start: int
    end: int
    serial: int = 0
    """Of an asynchronous one."""
    parent: "Span | None" = None

    def is_in(self, other):
        return self is other or (self.parent is not None and self.parent.is_in(other))


@dataclass
class Rows:
    samples: list = field(default_factory=list)
    waits: list = field(default_factory=list)
    calls: list = field(default_factory=list)
    spans: list = field(default_factory=list)
    turns: list = field(default_factory=list)
    suspensions: list = field(default_factory=list)


def stretches(dice, number):
    """They do not overlap. Some are far shorter than a slice, and some hold several."""
    edges = sorted(dice.sample(range(1, SECOND_NS), number))
    pairs = zip(edges[::2], edges[1::2], strict=True)
    return [(start, start + max((end - start) // dice.choice([1, 1, 30]), 1)) for start, end in pairs]


def draw_rows(dice):
    """The threads of process 0 have nested spans, and those of process 1 take turns at requests."""
    rows = Rows()
    for process, tids in TIDS.items():
        for tid in tids:
            rows.samples += [(dice.randrange(SECOND_NS), tid, dice.choice(CODE)) for _ in range(600)]
            rows.waits += [(*pair, tid, dice.choice(CODE)) for pair in stretches(dice, 40)]
            for pair in stretches(dice, 60):
                rows.calls.append((*pair, tid, dice.choice(["read", "write"]), dice.random() < 0.2))
            for start, end in stretches(dice, 8) if process == 0 else ():
                rows.spans.append(Span("outer", 0, tid, start, end))
                rows.spans.append(Span("inner", 0, tid, (3 * start + end) // 4, (start + end) // 2))
    for number in range(5):
        start, end = sorted(dice.sample(range(1, SECOND_NS), 2))
        request = Span("request", 1, 101, start, end, 2 * number + 1)
        query = Span("query", 1, 101, (3 * start + end) // 4, (start + end) // 2, 2 * number + 2, request)
        rows.spans += [request, query]
        rows.suspensions += [(each.start, (each.start + each.end) // 2, each) for each in (request, query)]
    tasks = [span for span in rows.spans if span.serial]
    for tid in TIDS[1]:
        rows.turns += [(*pair, tid, dice.choice(tasks)) for pair in stretches(dice, 60)]
    return rows


def write_rows(made, rows):
    writer = made.writer
    made.process(1)
    threads = {100: 1, 101: made._threads[1]}
    threads |= {tids[1]: writer.new_thread(process, tids[1], "worker").id for process, tids in TIDS.items()}
    for tid, thread in threads.items():
        writer.db.execute("UPDATE threads SET name = ? WHERE id = ?", (f"t{tid}", thread))
    for frame in CODE:
        writer.put_source(frame.function.file, frame.line, "work()")
    writer.add_samples([(at, threads[tid], writer.stack([frame])) for at, tid, frame in rows.samples])
    for start, end, tid, frame in rows.waits:
        wait = Wait(writer.new_id(), start, end, threads[tid], writer.stack([frame]), Reason.LOCK)
        writer.add("waits", [wait])
    for start, end, tid, name, failed in rows.calls:
        thread, caller, length = threads[tid], writer.stack(CODE[:1]), end - start
        writer.add("syscalls", [(start, length, thread, name, 0, "EIO" if failed else None, caller, None)])
        poll, stack = min(end + 70 * MS, SECOND_NS), writer.stack([CODE[0], native(name)])
        writer.add("trace_totals", [(poll, tid % 2, thread, "call", name, stack, 1, failed, length, length)])
    for span in rows.spans:
        put_any_span(made, span)
    for start, end, tid, span in rows.turns:
        writer.add("span_sightings", [(start, threads[tid], span.serial), (end, threads[tid], 0)])
    for start, end, span in rows.suspensions:
        wait = writer.new_id()
        writer.add("task_waits", [(wait, start, end, 1, writer.stack([py(span.name)]))])
        writer.add("task_owners", [(wait, span.serial)])


def put_any_span(made, span):
    kind, times = "async" if span.serial else "span", (span.start, span.end)
    made.writer.add("spans", [(span.process, span.tid, kind, span.name, None, *times, 0, 0, 0, None, None)])
    if span.serial:
        row = span.process, span.serial, span.parent and span.parent.serial, span.tid, span.name, None
        made.writer.add("span_owners", [(*row, *times, 1, 0)])


def expected_views(rows, times, spans, within, suspensions):
    """`times` has each thread's selected stretches. `spans` and `suspensions` are cut to `within`."""

    def overlap(pairs, start, end):
        return sum(max(min(end, last) - max(start, first), 0) for first, last in pairs)

    def holds(tid, at):
        return overlap(times.get(tid, ()), at, at + 1)

    cpu, lines, threads, wall, waits, tasks = (Counter() for _ in range(6))
    for at, tid, frame in rows.samples:
        for counter, key in (cpu, frame.function.name), (lines, f"app.py:{frame.line}"), (threads, f"t{tid}"):
            counter[key] += holds(tid, at)
        wall[frame.function.name] += MS * holds(tid, at)
    for start, end, tid, frame in rows.waits:
        wall[frame.function.name] += overlap(times.get(tid, ()), start, end)
        waits[f"{frame.function.name} app.py:{frame.line}"] += overlap(times.get(tid, ()), start, end)
    calls, named = [Counter(), Counter(), Counter()], [Counter(), Counter()]
    for start, end, tid, name, failed in rows.calls:
        amounts = holds(tid, start), overlap(times.get(tid, ()), start, end), holds(tid, start) * failed
        for counter, amount in zip(calls, amounts, strict=True):
            counter[name] += amount
    for span in spans:
        named[0][span.name] += overlap([within], span.start, span.start + 1)
        named[1][span.name] += overlap([within], span.start, span.end)
    for start, end, span in suspensions:
        tasks[span.name] += overlap([within], start, end)
    return {
        **dict.fromkeys(("overview", "tree", "functions"), +cpu),
        "flame": cpu.total(),
        "wall": +wall,
        "tasks": +tasks,
        "lines": +lines,
        "waits": +waits,
        "calls": [+each for each in calls],
        "spans": [+each for each in named],
        "threads": +threads,
        "stacksOfCalls": +calls[0],
    }


def expected_of_range(rows, within, lanes):
    tids = [tid for tid, lane in LANES.items() if not lanes or {lane, lane // 3 * 3} & set(lanes)]
    spans = [each for each in rows.spans if ((not lanes or 3 in lanes) if each.serial else each.tid in tids)]
    suspensions = rows.suspensions if set(tids) & set(TIDS[1]) else []
    return expected_views(rows, {tid: [within] for tid in tids}, spans, within, suspensions)


def expected_of_span(rows, span):
    within = span.start, span.end
    if not span.serial:
        spans = [each for each in rows.spans if each.tid == span.tid]
        return expected_views(rows, {span.tid: [within]}, spans, within, [])
    times = {tid: [] for tid in TIDS[1]}
    for start, end, tid, owner in rows.turns:
        if owner.is_in(span):
            times[tid].append((max(start, span.start), min(end, span.end)))
    spans = [each for each in rows.spans if each.is_in(span)]
    return expected_views(rows, times, spans, within, [row for row in rows.suspensions if row[2].is_in(span)])


def in_page_order(spans):
    return sorted(spans, key=lambda span: (3 if span.serial else LANES[span.tid], span.start, -span.end))


@pytest.mark.parametrize(
    ("tab", "seed", "most_events"),
    [("chromium", 1, Limits().events), ("firefox", 2, 500)],
    indirect=["tab"],
    scope="module",
)
def test_random_selections_agree_with_the_bundle_in_every_view(show, seed, most_events):
    dice = random.Random(seed)
    rows = draw_rows(dice)
    with building(TRACED) as made:
        write_rows(made, rows)
    page = show(report_of(made.path, replace(COARSE, events=most_events)))
    for _ in range(4):
        first, end = sorted(dice.sample(range(COARSE.slices + 1), 2))
        lanes, within = dice.sample(range(6), dice.choice([0, 1, 2])), (first * STEP_NS, end * STEP_NS)
        fragment = f"from={within[0] / 1e9}&to={within[1] / 1e9}&lane={','.join(map(str, lanes))}"
        assert page.evaluate(READ_VIEWS, fragment) == {**expected_of_range(rows, within, lanes), "covers": ""}
    kinds = Counter()
    for number, span in dice.sample(list(enumerate(in_page_order(rows.spans))), 12):
        shown = page.evaluate(READ_VIEWS, f"bar=spans.{number}")
        if is_coarse := shown.pop("covers").startswith("Not this alone"):
            within = span.start // STEP_NS * STEP_NS, -(-span.end // STEP_NS) * STEP_NS
            assert shown == expected_of_range(rows, within, [3 if span.serial else LANES[span.tid]])
        else:
            assert shown == expected_of_span(rows, span), span
        kinds["coarse" if is_coarse else "async" if span.serial else "nested"] += 1
    assert ("coarse" in kinds) == (most_events < len(rows.samples))
    assert len(kinds) >= 2


def test_a_short_span_of_a_real_program_holds_only_what_ran_inside_it(show):
    Path("app.py").write_text(
        "import time, pyprof\n"
        "def spin(seconds):\n"
        "    end = time.thread_time() + seconds\n"
        "    while time.thread_time() < end: sum(range(500))\n"
        "def before(): spin(0.05)\n"
        "def during(): spin(0.03)\n"
        "before()\n"
        "with pyprof.scope('short'): during()\n"
        "before()\n"
    )
    pyprof("-o", "app", sys.executable, "app.py")
    page = show(report_of(Path("app.dtps"), replace(Limits(), slices=1)), "view=spans")
    page.click("[data-table=longest-spans] a")
    totals = column(visit(page, "Functions"), "functions", "total")
    assert "before" not in totals
    assert totals["during"] == count(folded("app.dtps"), "during") > 0


def test_a_selected_system_call_has_its_own_time_and_no_earlier_call(show):
    with building(("systemtrace",)) as made:
        for start, length, name in (101, 2, "openat"), (104, 716, "read"):
            made.writer.add("syscalls", [(start * MS, length * MS, 1, name, 0, None, None, None)])
            reports.put_syscalls(made, start + length + 50, name, py("main"), 1, length)
        reports.put_syscalls(made, 50, "getpid", py("main"), 900, 9)
    page = show(report_of(made.path, COARSE), "view=syscalls")
    page.click("[data-table=longest-calls] [data-value=read] a")
    assert column(page, "syscalls", "time") == {"read": 716 * MS}
    assert page.inner_text("[data-tile='Time in calls'] .tile-value") == "716 ms"
    assert "too fast" not in page.inner_text("#view")
    assert column(go_to(page, "view=syscalls&to=0.1"), "syscalls", "count") == {"getpid": 900}
    assert "900 quick calls in or just after it came too fast" in page.inner_text("#view")


def test_a_short_lived_process_is_divided_by_its_own_life(show):
    with building(("timeprofiler", "counters")) as made:
        made.process(1, start_ns=200 * MS, end_ns=300 * MS)
        reports.put_samples(made, 200, 300, py("main"), thread=made._threads[1])
        made.writer.add("events", [("counters", "faults")])
        made.writer.add("counters", [(300 * MS, 1, "faults", 50, MS, MS)])
    page = show(report_of(made.path), "lane=2")
    assert page.locator(".tile-value").all_inner_texts() == ["100 ms", "100 ms", "1.00"]
    assert column(visit(page, "Counters"), "counters", "rate") == {"faults": 500}
    go_to(page, "lane=2&from=0.25&to=0.9")
    assert page.locator(".tile-value").all_inner_texts() == ["50.0 ms", "50.0 ms", "1.00"]


def test_figures_of_whole_processes_and_of_polls_say_so(show, shop):
    page = show(shop, "bar=syscalls.0&view=flame&metric=allocated")
    assert page.inner_text("#metric-covers").startswith("This metric is of whole processes, in 0.7")
    assert "whole processes, by the readings taken in 0.7" in visit(page, "Memory").inner_text("#view")
    assert "whole processes, by the readings taken in 0.7" in visit(page, "Counters").inner_text("#view")
    assert "as polled" in visit(page, "System calls").inner_text("[data-tile='Page faults']")


def test_a_span_has_its_own_allocations(show):
    request = Span("request", 0, 100, 100 * MS, 500 * MS, 1)
    other, query = (
        replace(request, name="other", serial=2),
        Span("query", 0, 100, 150 * MS, 300 * MS, 3, request),
    )
    with building(("allocations", "spans")) as made:
        for span in request, other, query, Span("load", 0, 100, 600 * MS, 601 * MS):
            put_any_span(made, span)
        reports.put_heap(made, CODE[0], allocated=31)
        stack = made.writer.stack(CODE[:1])
        rows = (120, 1, 1), (200, 3, 2), (210, 2, 4), (600, 0, 8), (601, 0, 16)
        made.writer.add(
            "span_allocations", [(at * MS, 1, stack, serial, 0, size) for at, serial, size in rows]
        )
    page = show(report_of(made.path, COARSE))
    for name, size in ("request", 3), ("query", 2), ("other", 4), ("load", 8):
        go_to(page, "view=spans").click(f"[data-table=longest-spans] [data-value={name}] a")
        assert column(visit(page, "Memory"), "heap", "allocated") == {"f1 app.py:11": size}
        assert flame_box(visit(page, "Flame graph")) == ("all", size)


def test_no_line_is_the_cause_of_a_wait_for_a_cpu(show):
    with building(TRACED) as made:
        for at in range(0, 300, 10):
            reports.put_span(made, at, at + 10, "request")
        reports.put_span(made, 500, 900, "request")
        reports.put_samples(made, 0, 1, py("main"))
        reports.put_wait(made, 500, 890, Reason.RUNNABLE, py("save"))
    text = show(report_of(made.path), "view=spans").inner_text("[data-table=causes]")
    assert "waiting for a free CPU" in text
    assert "save" not in text


def test_the_slowest_spans_have_their_cause_and_a_link_to_the_worst(show):
    with building(("timeprofiler", "spans")) as made:
        for start in range(0, 900, 10):
            reports.put_span(made, start, start + 5, "request")
            reports.put_samples(made, start, start + 5, py("handle"))
        reports.put_span(made, 900, 980, "request")
        reports.put_samples(made, 900, 980, py("handle"), py("reindex", 7))
    page = show(report_of(made.path), "view=spans")
    assert column(page, "causes", "time") == {"reindex app.py:7": 80 * MS}
    page.click("[data-table=causes] [data-column=worst] a")
    assert flame_box(page) == ("all", 80)


def test_time_without_a_stack_is_explained_and_is_no_sample_of_a_range(show):
    with building() as made:
        reports.put_samples(made, 0, 600, py("main"))
        reports.put_samples(made, 600, 700, Frame(Function(Kind.MARKER, Marker.UNSAMPLED_KERNEL.value)))
    page = show(report_of(made.path))
    assert page.inner_text("[data-tile='CPU time'] .tile-remark") == "700 samples, 100 with no stack"
    page.click("[data-table=hottest] [data-value='[not sampled: kernel]'] a")
    assert "It may belong to any function" in page.inner_text(".details")
    assert go_to(page, "view=flame&from=0.65").inner_text("#metric-covers").startswith("50.0 ms has no stack")
    assert not go_to(page, "view=flame&to=0.5").is_visible("#metric-covers")
