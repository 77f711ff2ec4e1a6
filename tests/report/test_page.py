"""Drives the page in each browser. Every figure is known from how its bundle was built."""

import sys
from dataclasses import replace
from pathlib import Path

import pytest

from pyprof.bundle import sample_tables
from pyprof.report.limits import Limits
from support import reports
from support.bundles import building, py
from support.every_instrument import EVERYTHING, fill
from support.jobs import MS, Call, building_rank, empty_job, job_of, put_calls
from support.pages import column, flame_box, on_track, painted, press, report_of, views, visit
from support.reports import MIB
from support.running import count, folded, pyprof

HOSTILE = "</script><img src=x onerror=alert(1)>\x1b[2J\u202e$data"
AS_TEXT = r"</script><img src=x onerror=alert(1)>\x1b[2J\u202e$data"
FLAME_ROW = 21


def test_it_opens_on_findings_that_lead_to_their_evidence(show, shop):
    page = show(shop)
    finding = page.locator(".finding[data-rule=hot-spot]").first
    assert finding.locator("strong").inner_text() == "50% of CPU time is parse, line 40"
    finding.click()
    line = page.locator("[data-table=source] [aria-current]")
    assert line.locator(".text").inner_text() == "tree = read(text)"
    assert line.locator("[data-column=own]").get_attribute("data-value") == "600"
    for link in visit(page, "Overview").eval_on_selector_all(
        ".finding", "(all) => all.map((each) => each.hash)"
    ):
        page.evaluate("(hash) => { location.hash = hash }", link)
        assert painted(page).inner_text("#view-title") != "Overview"


def test_dragging_selects_a_range_and_moves_nothing(show, shop):
    page = show(shop, "view=functions")
    assert column(page, "functions", "own") == {
        "parse": 600,
        "render": 300,
        "copy_page": 200,
        "pack": 100,
        "main": 0,
    }
    before = page.locator("#view").bounding_box()
    page.mouse.move(*on_track(page, "app", 550))
    page.mouse.down()
    page.mouse.move(*on_track(page, "app", 800), steps=2)
    page.mouse.up()
    start, end = (float(each.split()[0]) * 1000 for each in page.inner_text("#range").split(" \N{EN DASH} "))
    assert (start, end) == pytest.approx((550, 800), abs=1.5)  # A pixel is about a millisecond.
    expected = {"parse": 600 - start, "render": end - 600, "copy_page": 700 - start, "pack": 0, "main": 0}
    assert column(page, "functions", "own") == pytest.approx(expected, abs=0.6)
    assert page.locator("#view").bounding_box() == before
    page.click("#zoom-in")
    assert "show=0.5" in page.url
    assert column(press(page, "Escape"), "functions", "own")["parse"] == 600


def test_a_range_filters_every_view(show, shop):
    page = show(shop, "from=0.4&to=0.85")
    assert page.inner_text("[data-tile='CPU time'] .tile-remark") == "650 samples"
    assert flame_box(visit(page, "Flame graph")) == ("all", 650)
    assert column(visit(page, "Call tree"), "tree", "total")["render"] == 250
    assert column(visit(page, "Source"), "lines", "own") == {
        "app.py:50": 250,
        "app.py:40": 200,
        "app.py:3": 200,
    }
    assert column(visit(page, "Waiting"), "waits", "time") == {"render app.py:50": 100 * MS}
    assert column(visit(page, "Spans"), "spans", "time") == {"draw": 250 * MS, "load": 200 * MS}
    assert column(visit(page, "System calls"), "syscalls", "count") == {"write": 5}
    assert column(visit(page, "Counters"), "counters", "count") == {"faults": 800}
    assert column(visit(page, "Memory"), "heap", "allocated") == {"parse app.py:40": 23 * MIB}
    assert column(visit(page, "Processes"), "threads", "samples") == {"main": 450, "worker": 200}
    assert "whole recording" in visit(page, "Exact calls").inner_text("#timeless")
    assert "whole recording" in visit(page, "Coverage").inner_text("#view")


def test_each_instrument_has_its_figures(show, shop):
    page = show(shop, "view=memory")
    assert column(page, "heap", "lost") == {"render app.py:50": MIB, "parse app.py:40": 0}
    assert column(page, "growths", "rate") == {"parse app.py:40": pytest.approx(50 * MIB)}
    assert column(visit(page, "System calls"), "syscalls", "errors") == {"read": 2}
    assert column(visit(page, "Waiting"), "holders", "time") == {"parse app.py:40": 500 * MS}
    assert column(visit(page, "Exact calls"), "calls", "count") == {"parse": 12, "render": 34}
    counts = visit(page, "Coverage").locator("[data-table=source] [data-column=count]")
    assert counts.all_inner_texts() == ["4", "never", "9"]
    visit(page, "Flame graph")
    totals = {"wall": 1700 * MS, "syscalls": 35, "events": 5000, "allocated": 53 * MIB, "lost": MIB}
    for metric, total in totals.items():
        page.select_option("#metric", metric)
        assert flame_box(page) == ("all", total)


def test_a_thread_or_a_span_can_be_selected(show, shop):
    page = show(shop, "view=flame")
    page.click(".label[title=worker] button")
    assert flame_box(page) == ("all", 200)
    press(page, "Escape").mouse.click(*on_track(page, "Spans", 700))
    assert flame_box(page) == ("all", 400)


def test_the_flame_graph_zooms_searches_and_inverts(show, shop):
    page = show(shop, "view=flame")
    width = page.locator("#flame").bounding_box()["width"]
    page.click("#flame", position={"x": width * 0.7, "y": 2.5 * FLAME_ROW})
    assert flame_box(page) == ("render", 400)
    painted(page).click("#flame", position={"x": width * 0.2, "y": 3.5 * FLAME_ROW})
    assert flame_box(page) == ("pack", 100)
    page.go_back()
    assert flame_box(page) == ("render", 400)
    for search, samples in ("PACK", 300), ("^(parse|render)$", 1000), ("(", 0):
        page.fill("#search", search)
        assert page.get_attribute("#found", "data-value") == str(samples)
    page.click("#invert")
    painted(page).click("#flame", position={"x": width * 0.8, "y": 1.5 * FLAME_ROW})
    assert flame_box(page) == ("copy_page", 200)


def test_functions_sort_and_have_callers_and_callees(show, shop):
    page = show(shop, "view=functions")
    page.click("[data-focus='functions.total']")
    totals = [("main", 1200), ("parse", 600), ("render", 400), ("pack", 300), ("copy_page", 200)]
    assert list(column(page, "functions", "total").items()) == totals
    page.click("[data-focus='functions.total']")
    assert list(column(page, "functions", "total").items()) == totals[::-1]
    page.click("[data-focus='functions.name']")
    assert list(column(page, "functions", "total").items()) == sorted(totals)
    assert page.locator("[data-table=functions] .badge").all_inner_texts() == ["K", "Py", "C", "Py", "Py"]
    page.click("[data-table=functions] [data-value=pack] a")
    assert column(page, "callers", "total") == {"main": 200, "render": 100}
    assert column(page, "callees", "total") == {"copy_page": 200}


def test_memory_accounts_for_the_rss(show):
    with building(("allocations",)) as made:
        parts = {("python", None): 10, ("python_slack", None): 400}
        reports.put_rss(made, py("burst", 4), parts, pinned=390)
    page = show(report_of(made.path), "view=memory")
    assert list(column(page, "rss-0", "resident").values()) == [400 * reports.MIB, 10 * reports.MIB]
    assert column(page, "rss-lines-0", "pinned") == {"burst app.py:4": 390 * reports.MIB}


def test_the_keyboard_is_enough(show, shop):
    page = press(show(shop), "2")
    for _ in range(50):
        if page.evaluate("document.activeElement.id") == "tracks":
            break
        page.keyboard.press("Tab")
    assert flame_box(press(page, "ArrowRight")) == ("all", 100)
    assert flame_box(press(page, "Shift+ArrowRight")) == ("all", 120)
    press(page, "Escape", "/", "p", "a", "c", "Tab")
    assert page.get_attribute("#found", "data-value") == "300"
    press(page, "ArrowDown", "ArrowDown", "ArrowRight", "Enter")
    assert flame_box(page) == ("render", 400)
    assert flame_box(press(page, "Backspace")) == ("main", 1200)
    assert press(page, "f").inner_text("#function-name span:last-child") == "main"
    press(page, "3", "/", "Tab")
    assert list(column(press(page, "ArrowLeft"), "tree", "total")) == ["main"]
    assert column(press(page, "i"), "tree", "total") == {
        "parse": 600,
        "render": 300,
        "copy_page": 200,
        "pack": 100,
    }
    assert press(page, "?").is_visible("#help")


def test_the_fragment_restores_the_view(show, shop):
    page = show(shop, "view=functions&from=0.5&to=1")
    page.click(".label[title=main] button")
    page.select_option("#metric", "wall")
    page.fill("#search", "r")
    page.click("[data-focus='functions.name']")
    page.click("#theme")
    shown = page.inner_text("#app"), page.evaluate("getComputedStyle(document.body).backgroundColor")
    assert column(page, "functions", "total") == {"parse": 100 * MS, "render": 400 * MS, "pack": 100 * MS}
    show(shop, page.url.partition("#")[2])
    assert (
        page.inner_text("#app"),
        page.evaluate("getComputedStyle(document.body).backgroundColor"),
    ) == shown


@pytest.mark.parametrize(
    ("tab", "junk"),
    [*(("chromium", junk) for junk in ("-1", "1e99", "2", "spans.1")), ("firefox", "<b>%")],
    indirect=["tab"],
    scope="module",
)
def test_a_damaged_fragment_breaks_no_view(show, shop, junk):
    keys = (
        "from",
        "to",
        "lane",
        "bar",
        "at",
        "show",
        "metric",
        "zoom",
        "fn",
        "file",
        "line",
        "sort",
        "theme",
        "view",
    )
    page = show(shop, "&".join(f"{key}={junk}" for key in keys))
    for view in views(page):
        text = visit(page, view).inner_text("#app")
        assert [word for word in ("NaN", "undefined", "Infinity") if word in text] == []


@pytest.mark.parametrize("tab", ["chromium"], indirect=True)  # Firefox cannot be told to prefer a theme.
def test_it_follows_the_systems_theme(show, shop):
    page = show(shop, "view=flame")
    pixel = (
        "[...document.getElementById('flame').getContext('2d').getImageData(900, 10, 1, 1).data].slice(0, 3)"
    )
    assert min(page.evaluate(pixel)) > 200
    page.emulate_media(color_scheme="dark")
    page.wait_for_selector("html[data-theme=dark]")
    dark = painted(page).evaluate(pixel)
    page.emulate_media(color_scheme="light")
    assert 0 < max(dark) < 100


def test_dropped_data_is_marked(show, shop):
    page = show(shop)
    assert "7 samples (0.6%) were dropped" in page.inner_text("#notes")
    for ms, tip in (250, "7 samples dropped"), (750, "9 trace records dropped"):
        page.mouse.move(*on_track(page, "Dropped data", ms))
        assert page.inner_text("#tooltip") == tip


def test_only_instruments_that_ran_are_shown(show):
    with building(("calls",)) as made:
        fill(made)
        made.writer.db.execute("DELETE FROM dropped")
    page = show(report_of(made.path))
    assert views(page) == ["Overview", "Exact calls", "Processes"]
    assert not page.is_visible("#timeline")


def test_a_recording_with_nothing_in_it_opens(show):
    with building((*EVERYTHING, "mpi"), finish=False) as made:
        pass
    page = show(report_of(made.path))
    assert "incomplete" in page.inner_text("#notes")
    for view in views(page):
        assert "NaN" not in visit(page, view).inner_text("#app")


def test_the_mpi_matrix_and_imbalance(show):
    early = [Call("Recv", 90, 591, peer=1, bytes=4096)]
    page = show(report_of(job_of([early, [Call("Send", 590, 591, peer=0, bytes=4096)]])))
    page.click(".finding[data-rule=late-rank]")
    assert column(page, "delays", "waited", "rank") == {"1": 500 * MS}
    assert column(page, "ranks", "inside", "rank") == {"0": 501 * MS, "1": MS}
    assert page.inner_text("[data-tile=Imbalance] .tile-value").startswith(f"{989 / ((989 + 489) / 2):.2f}")
    assert painted(page).inner_text("#matrix-status") == "From rank 1 to rank 0: 4.00 KiB"
    page.press("#matrix", "ArrowUp")
    assert page.inner_text("#matrix-status") == "From rank 0 to rank 0: 0 B"
    page.evaluate("location.hash = 'view=mpi&from=0&to=0.5'")
    assert column(painted(page), "mpi", "time", "call") == {"MPI_Recv": 410 * MS}


def test_hostile_names_stay_text_everywhere(show):
    bundle = empty_job((*EVERYTHING, "mpi"), name="<img src=x onerror=alert(2)>")
    with building_rank(bundle, 0, 1, host=HOSTILE) as made:
        fill(made, HOSTILE)
        put_calls(made, 1, [Call("Barrier", 0, 500)])
        made.writer.db.execute("UPDATE mpi_processes SET library = ?", (HOSTILE,))
    page = show(report_of(bundle), "zoom=0")
    assert page.title().startswith("<img src=x onerror=alert(2)>")
    page.click(".twist")
    assert len(views(page)) == 14
    for view in views(page):
        text = visit(page, view).text_content("#view")
        if view == "Flame graph":
            page.hover("#flame", position={"x": 50, "y": 1.5 * FLAME_ROW})
            text = page.text_content("#tooltip")
        assert AS_TEXT in text, view
        assert not set(page.evaluate("document.body.innerHTML")) & {"\x1b", "\u202e"}
        assert page.locator("img").count() == 0
    page.mouse.move(*on_track(page, "Spans", 300))
    assert f"{AS_TEXT}load" in page.text_content("#tooltip")
    assert '<b>="<img src=x>"' in page.text_content("#tooltip")


def test_merged_detail_is_said_and_totals_stay_exact(show):
    with building(("timeprofiler", "spans")) as made:
        reports.put_samples(made, 0, 1000, py("main"), py("hot"))
        threads = [made.writer.new_thread(0, tid, "worker").id for tid in range(1000, 1020)]
        for number in range(1000):
            thread = threads[number // 50]
            reports.put_samples(made, number, number + 1, py("main"), py(f"rare{number}"), thread=thread)
            reports.put_span(made, number, number + 0.5, f"step{number % 100}")
    limits = replace(Limits(), slices=10, threads=4, stack_rows=50, sample_rows=100, rows=200, bars=30)
    page = show(report_of(made.path, limits))
    assert page.inner_text("#notes-button") == "detail merged"
    notes = page.inner_text("#notes")
    for words in (
        "Totals are exact",
        "4 threads have a track",
        "end in [merged]",
        "the other 970",
        "share one row",
    ):
        assert words in notes
    assert column(visit(page, "Functions"), "functions", "own") == {"hot": 1000, "[merged]": 1000, "main": 0}
    visit(page, "Spans")
    for name, total in ("count", 1000), ("time", 500 * MS):
        assert sum(column(page, "spans", name).values()) == total
    page.evaluate("location.hash = 'view=functions&from=0.2&to=0.5'")
    assert column(painted(page), "functions", "total") == {"hot": 300, "[merged]": 300, "main": 600}


def test_a_real_recording_agrees_with_its_folded_stacks(show):
    Path("app.py").write_text(
        "import time\ndef spin():\n    while time.thread_time() < 0.3: sum(range(999))\nspin()\n"
    )
    pyprof("-o", "app", sys.executable, "app.py")
    pyprof("report", "app.dtps")
    stacks, page = folded("app.dtps"), show(Path("app.html").absolute())
    assert "of CPU time is spin, line 3" in page.inner_text(".findings")
    assert flame_box(visit(page, "Flame graph")) == ("all", stacks.total())
    assert column(visit(page, "Functions"), "functions", "total")["spin"] == count(stacks, "spin")


def test_a_bundle_of_the_first_release_opens_whole(show):
    pyprof("report", Path(__file__).parents[1] / "bundle" / "fixtures" / "version-1.dtps", "-o", "old.html")
    page = show(Path("old.html").absolute(), "view=syscalls&search=getppid")
    assert column(page, "syscalls", "count") == {"getppid": 25 + 1}  # The first span makes one too.
    for view in views(page):
        assert "NaN" not in visit(page, view).inner_text("#app")


def test_sampled_bytes_are_called_an_estimate(show, shop):
    assert not show(shop, "view=flame&metric=peak").is_visible("#estimate")
    with building(("allocations",)) as made:
        reports.put_heap(made, py("main"), allocated=MIB)
        made.writer.db.execute("UPDATE heaps SET step_bytes = 65536")
    assert show(report_of(made.path), "view=flame").is_visible("#estimate")


def test_samples_are_counted_whole_across_batches(show, monkeypatch):
    monkeypatch.setattr(sample_tables, "_ROWS_PER_BATCH", 100)
    monkeypatch.setattr(sample_tables, "_PIECE_BYTES", 7)
    with building() as made:
        reports.put_samples(made, 0, 1000, py("main"))
        made.writer.db.execute("DELETE FROM samples WHERE rowid BETWEEN 201 AND 500")
    assert flame_box(show(report_of(made.path), "view=flame&from=0.1")) == ("all", 600)
