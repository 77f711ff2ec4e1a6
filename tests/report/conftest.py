import contextlib

import pytest

from support.bundles import building
from support.consumers import browser_tab
from support.every_instrument import EVERYTHING, fill
from support.pages import painted, report_of

WINDOW = {"width": 1300, "height": 1100}


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    with contextlib.chdir(tmp_path_factory.mktemp("shop")):
        with building(EVERYTHING) as made:
            fill(made)
        return report_of(made.path)


@pytest.fixture(scope="module", params=["chromium", "firefox"])
def tab(request):
    """One for all of a file's tests, since a new one costs more than most of them."""
    with browser_tab(request.param, viewport=WINDOW) as page:
        yield page


@pytest.fixture
def show(tab):
    """Opens a report, which must log nothing, raise no dialog, and ask for nothing but itself."""
    faults, files = [], set()
    listeners = {
        "console": lambda message: faults.append(message.text),
        "pageerror": lambda error: faults.append(error.stack),
        "dialog": lambda dialog: (faults.append(dialog.message), dialog.dismiss()),
        "request": lambda request: request.url.partition("#")[0] in files or faults.append(request.url),
    }

    def show(path, fragment="", window=WINDOW):
        files.add(path.as_uri())
        tab.goto("about:blank")
        if tab.viewport_size != window:
            tab.set_viewport_size(window)
        tab.goto(f"{path.as_uri()}#{fragment}")
        tab.wait_for_selector("body[data-ready]", state="attached")
        return painted(tab)

    for event, listener in listeners.items():
        tab.on(event, listener)
    yield show
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert faults == []
