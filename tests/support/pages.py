"""Reads and works a report that is open in the browser."""

from pyprof.instruments.catalog import open_bundle
from pyprof.report import page as report_page


def report_of(path, limits=None):
    page = path.with_suffix(".html").absolute()
    with open_bundle(path) as bundle, page.open("wb") as out:
        report_page.write(bundle, out, limits)
    return page


def painted(page):
    """A canvas is laid out in the frame after it is made."""
    page.evaluate("new Promise((done) => requestAnimationFrame(() => setTimeout(done)))")
    return page


def column(page, table, name, key="name"):
    """By each row's key, in the order shown, the value behind one of its cells."""
    rows = page.eval_on_selector_all(
        f"[data-table={table}] tbody tr",
        "(rows, ids) => rows.map((row) => ids.map("
        "(id) => row.querySelector(`[data-column=${id}]`)?.dataset.value))",
        [key, name],
    )
    return {key: float(value) for key, value in rows if value is not None}


def flame_box(page):
    """The current box's name and value."""
    status = page.locator("#flame-status")
    return status.locator(".name").inner_text(), int(status.locator(".figures").get_attribute("data-value"))


def views(page):
    return page.locator("#views a span").all_inner_texts()


def visit(page, view):
    page.locator(f"#views a[title='{view}']").dispatch_event("click")
    return painted(page)


def go_to(page, fragment):
    """Changes the state of an open report, which is much quicker than loading it again."""
    page.evaluate(
        "(to) => { history.replaceState(null, '', `#${to}`); dispatchEvent(new PopStateEvent('popstate')) }",
        fragment,
    )
    return page


def back(page):
    page.evaluate("new Promise((done) => { addEventListener('popstate', () => done()); history.back() })")
    return painted(page)


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)
    return painted(page)


def on_track(page, label, ms):
    """The point of the timeline that is level with a label, at a time."""
    row, tracks = page.locator(f".label[title='{label}']").first, page.locator("#tracks").bounding_box()
    row.scroll_into_view_if_needed()
    box = row.bounding_box()
    return tracks["x"] + tracks["width"] * ms / 1000, box["y"] + box["height"] / 2
