"""Getting about in the page: Back, the search, links, long files and small windows."""

from pathlib import Path

import pytest

from pyprof.instruments.time.rows import Reason
from support import reports
from support.bundles import building, py
from support.jobs import MS, Call, building_rank, empty_job, job_of, put_calls
from support.pages import back, column, flame_box, go_to, painted, press, report_of, views, visit
from support.reports import MIB
from support.running import pyprof

PHONE, NARROW, LOW = ({"width": x, "height": y} for x, y in ((390, 800), (900, 700), (1300, 560)))

IN_SIGHT = """(element) => {
  const box = element.getBoundingClientRect();
  const points = [[box.left + 2, box.top + box.height / 2], [box.right - 2, box.top + box.height / 2]];
  return points.every((point) => element.contains(document.elementFromPoint(...point)));
}"""


def in_sight(page, selector):
    return page.locator(selector).first.evaluate(IN_SIGHT)


def current_line(page):
    return int(page.get_attribute("[data-table=source] [aria-current]", "data-line"))


def test_back_undoes_each_step_and_no_more(show, shop):
    page = show(shop, "view=tree")
    steps = [
        lambda: page.click("[data-table=tree] [data-value=render]"),
        lambda: page.click("#invert"),
        lambda: press(page, "/", "p", "a", "c", "Tab"),
        lambda: page.select_option("#metric", "wall"),
        lambda: page.click(".label[title=worker] button"),
        lambda: page.press("#tracks", "ArrowRight"),
        lambda: page.click("#zoom-in"),
        lambda: page.click("#more-tracks"),
        lambda: page.click(".label .twist"),
        lambda: page.click("#theme"),
        lambda: press(page, "Escape"),
        lambda: visit(page, "Functions"),
        lambda: page.click("[data-focus='functions.name']"),
    ]

    def shown():
        return painted(page).evaluate("[location.hash, app.innerText, search.value, metric.value]")

    before = []
    for step in steps:
        before.append(shown())
        step()
        assert shown() != before[-1]
    while before:
        back(page)
        assert shown() == before.pop()


def test_escape_in_the_search_box_ends_the_search(show, shop):
    page = press(show(shop, "view=functions&lane=1"), "/", "p", "a", "r", "Escape")
    assert page.input_value("#search") == ""
    assert len(column(page, "functions", "own")) == 4
    assert page.is_visible("#lanes")


def test_every_text_in_a_table_can_be_searched_for(show, shop):
    missed = show(shop).evaluate(r"""() => {
      const open = (state) => {
        history.replaceState(null, "", `#${new URLSearchParams(state)}`);
        dispatchEvent(new PopStateEvent("popstate"));
      };
      const shown = "#view td.text :is(.name, .place, .excerpt), .finding strong";
      const texts = () => [...document.querySelectorAll(shown)]
        .map((each) => (each.matches(".place") ? each.firstChild : each)?.textContent).filter(Boolean);
      const ids = [...document.querySelectorAll("#views a")]
        .map((each) => new URLSearchParams(each.hash.slice(1)).get("view"));
      return ids.flatMap((view) => {
        open({ view: view ?? "overview" });
        return [...new Set(texts()), "no such text"].filter((search) => {
          open({ view: view ?? "overview", search });
          return search === "no such text" ? texts().length > 0 : !texts().includes(search);
        }).map((text) => [view, text]);
      });
    }""")
    assert missed == []


def test_figures_headings_and_callers_can_be_searched_for(show, shop):
    missed = show(shop).evaluate(r"""() => {
      const open = (state) => {
        history.replaceState(null, "", `#${new URLSearchParams(state)}`);
        dispatchEvent(new PopStateEvent("popstate"));
      };
      const texts = () => {
        const walker = document.createTreeWalker(document.getElementById("view"), NodeFilter.SHOW_TEXT);
        const found = new Set();
        while (walker.nextNode()) found.add(walker.currentNode.data.trim());
        return [...found].filter((text) => text.length > 2);
      };
      const isMarked = (text) => [...document.querySelectorAll("#view .match")]
        .some((each) => each.textContent.toLowerCase().includes(text.toLowerCase()));
      const ids = [...document.querySelectorAll("#views a")]
        .map((each) => new URLSearchParams(each.hash.slice(1)).get("view") ?? "overview");
      return ids.flatMap((view) => {
        open({ view });
        return texts().filter((search) => {
          open({ view, search });
          return !isMarked(search);
        }).map((text) => [view, text]);
      });
    }""")
    assert missed == []
    page = show(shop, "view=functions&search=Called+by")
    assert page.locator(".match").all_text_contents() == ["Called by"]
    assert len(column(page, "functions", "own")) == 5


def test_the_search_finds_lines_and_folders_and_namesakes_are_told_apart(show):
    with building() as made:
        reports.put_samples(made, 0, 30, py("load", 17, "/app/orders/utils.py", 12))
        reports.put_samples(made, 30, 50, py("save", 4, "/app/users/utils.py", 3))
    page = show(report_of(made.path), "view=functions")
    assert page.locator("[data-table=functions] .place").all_inner_texts() == [
        "orders/utils.py:12",
        "users/utils.py:3",
    ]
    for search, found in ("utils.py:17", "load"), ("utils.py:3", "save"), ("/app/users", "save"):
        page.fill("#search", search)
        assert list(column(page, "functions", "own")) == [found]


def test_source_opens_at_a_lambda_and_coverage_at_its_own_line(show):
    with building(("timeprofiler", "coverage")) as made:
        reports.put_samples(made, 0, 10, py("main", 5))
        reports.put_samples(made, 10, 30, py("main", 5), py("<lambda>", 5, first_line=5))
        reports.put_samples(made, 30, 99, py("hot", 2))
        for line in 2, 5:
            made.writer.put_source("/app/app.py", line, "work()")
        reports.put_coverage(made, "/app/other.py", "a\n" * 6, [1, 1, 0, 1, 1, 1])
    page = show(report_of(made.path), "view=functions&search=lambda")
    page.click(".details-head .button")
    assert current_line(page) == 5
    page.click("[data-table=lines] [data-value='app.py:5'] a")
    assert current_line(visit(page, "Coverage")) == 3


def test_every_line_of_a_long_file_can_be_reached(show):
    counts = [int(line not in (10, 11, 5503)) for line in range(1, 6001)]
    with building(("coverage",)) as made:
        reports.put_coverage(made, "/app/long.py", "".join(f"x{line}\n" for line in range(1, 6001)), counts)
    page = show(report_of(made.path), "view=coverage")
    assert current_line(page) == 10
    page.click("#next-never")
    assert current_line(page) == 5503
    assert in_sight(page, "[aria-current] .number")
    page.click("#lines-before")
    assert current_line(page) == 4000
    page.fill("#go-to-line", "77")
    assert current_line(press(page, "Enter")) == 77
    page.fill("#search", "x5999")
    assert current_line(page) == 5999


def test_exact_calls_of_generators_recursion_and_many_functions(show):
    with building(("calls",)) as made:
        for number, name in enumerate(["numbers", "walk", *(f"f{each}" for each in range(300))]):
            reports.put_exact_calls(made, py("main"), py(name), 33, 990 - 3 * number)
        made.writer.db.execute("UPDATE call_sites SET resumptions = 30 WHERE own_ns = ?", (990 * MS,))
        made.writer.db.execute("UPDATE call_sites SET recursive_calls = 30 WHERE own_ns = ?", (987 * MS,))
    page = show(report_of(made.path), "view=calls")
    assert [column(page, "calls", name)["numbers"] for name in ("count", "resumed")] == [3, 30]
    page.click("[data-table=calls] [data-value=walk] a")
    assert "Each outermost call\n329 ms on average" in page.inner_text(".details-head")
    page.click("[data-focus='calls.name']")
    page.click("[data-focus='callers.count']")
    assert page.get_attribute("[data-table=calls] th[aria-sort]", "data-column") == "name"
    page.fill("#search", "numbers")
    assert page.inner_text("#function-name span:last-child") == "numbers"
    go_to(page, "view=calls").click(".pane .more")
    page.click("[data-table=calls] [data-value=f250] a")
    assert in_sight(page, "tr.current [data-value=f250]")


def test_links_open_the_metric_and_the_card_of_their_evidence(show, shop):
    page = show(shop, "view=memory")
    for line, metric in ("render app.py:50", "lost"), ("parse app.py:40", "peak"):
        visit(page, "Memory").click(f"[data-table=heap] [data-value='{line}'] a")
        assert page.input_value("#metric") == metric
    show(shop, window=LOW).click(".finding[data-rule=gil]")
    assert in_sight(page, "[data-table=holders] tbody td")


def test_a_rank_that_slept_leads_to_its_wall_time(show):
    bundle = empty_job(("timeprofiler", "allthreadstates", "mpi"))
    for rank, start in enumerate((100, 600)):
        with building_rank(bundle, rank, 2) as made:
            put_calls(made, 2, [Call("Barrier", start, 601, sequence=1)])
            reports.put_samples(made, 0, 50, py("work"))
            reports.put_wait(made, 50, start, Reason.SLEEP, py("nap"))
    page = show(report_of(bundle), "view=mpi")
    page.click("[data-table=delays] [data-column=rank] a")
    assert flame_box(page) == ("all", 500 * MS)


@pytest.mark.parametrize("last", [[], [Call("Abort", 900, None)]])
def test_a_barrier_that_never_returned_names_the_rank_that_stayed_away(show, last):
    waiting = [Call("Barrier", 100, 101, sequence=1), Call("Barrier", 200, None, sequence=2, line=20)]
    job = job_of([waiting, [Call("Barrier", 0, 101, sequence=1), *last]], finalized=False)
    page = show(report_of(job), "view=mpi")
    assert list(column(page, "delays", "waited", "rank").items()) == [("1", 800 * MS), ("0", 100 * MS)]
    assert column(page, "ending", "time") == {"rank 1 never entered it": 800 * MS}
    assert ("MPI_Abort" in page.inner_text("[data-table=ending]")) == bool(last)
    assert column(page, "mpi", "time")["solve solver.py:20"] == 800 * MS
    assert column(go_to(page, "view=mpi&from=0.5&to=0.7"), "mpi", "time") == {"solve solver.py:20": 200 * MS}


def test_the_heap_is_flat_between_its_changes(show):
    with building(("allocations",)) as made:
        reports.put_heap(made, py("main"), allocated=200 * MIB)
        levels = (0, 0, 0), (350, 200, 200), (700, 0, 200), (1000, 0, 0)
        made.writer.add("heap_levels", [(at * MS, 0, now * MIB, most * MIB, 0) for at, now, most in levels])
    page = show(report_of(made.path))
    heights = page.evaluate("""() => {
      const [label, canvas] = [".label[title=Heap]", "#tracks"].map((each) => document.querySelector(each));
      const top = label.getBoundingClientRect().top - canvas.getBoundingClientRect().top;
      const context = canvas.getContext("2d");
      const { data, width } = context.getImageData(0, top + 2, canvas.width, label.offsetHeight - 2);
      const isPainted = (x) => (alpha, index) => index % (4 * width) === 4 * x + 3 && alpha > 0;
      return [0.21, 0.41, 0.61, 0.75].map((at) => data.filter(isPainted(Math.round(at * width))).length);
    }""")
    assert [height > 20 for height in heights] == [False, True, True, False]
    assert max(heights[0], heights[3]) <= 3


def test_the_busiest_workers_come_first_and_the_timeline_follows_a_selection(show):
    with building() as made:
        for number in range(1, 31):
            made.process(number, name=f"worker{number}")
            reports.put_samples(made, 0, number, py("work"), thread=made._threads[number])
    page = show(report_of(made.path), "view=processes")
    assert list(column(page, "processes", "samples"))[:2] == ["worker30", "worker29"]
    page.click("[data-table=processes] tbody a")
    assert in_sight(page, ".label[title=worker30] .words")


@pytest.mark.parametrize("window", [NARROW, PHONE], ids=["narrow", "phone"])
def test_no_figure_is_cut_off_in_a_small_window(show, shop, window):
    page = show(shop, window=window)
    for view in views(page):
        cut = visit(page, view).eval_on_selector_all(
            "#view :is(td:not(.text), .tile-value, .figures), #tools > :not([hidden])",
            """(all) => all.filter((each) => {
              const frame = each.closest(".table, .listing, .tile, #app").getBoundingClientRect();
              const isClipped = each.scrollWidth > each.clientWidth + 1;
              return isClipped || each.getBoundingClientRect().right > frame.right + 1;
            }).map((each) => each.textContent)""",
        )
        assert cut == [], view


def test_a_deep_call_tree_keeps_its_names_in_sight(show):
    with building() as made:
        reports.put_samples(made, 0, 100, *(py(f"level{depth}") for depth in range(1, 59)))
    page = show(report_of(made.path), "view=tree", NARROW)
    page.eval_on_selector(".call-tree", "(tree) => tree.scrollTo(0, tree.scrollHeight)")
    assert in_sight(page, "[data-value=level58] .name")
    assert page.inner_text("[data-value=level58] .depth") == "58"


def test_names_on_the_comparison_page_do_not_wrap_by_the_letter(tab):
    for name, samples in ("before", 100), ("after", 900):
        with building(name=name) as made:
            reports.put_samples(made, 0, samples, py("serialize_orders"))
    pyprof("compare", "before.dtps", "after.dtps", "-o", "page.html")
    tab.set_viewport_size(PHONE)
    tab.goto(Path("page.html").absolute().as_uri())
    cell = tab.locator("td.name", has_text="serialize_orders").first
    assert cell.bounding_box()["height"] < 50
    assert tab.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
