"""The programs that people read pyprof's formats with."""

import contextlib
import json
import os
import re
import subprocess
from collections import Counter
from pathlib import Path

from support.optional import optional, tool


def output_of(name, *arguments, **options):
    done = subprocess.run([tool(name), *map(str, arguments)], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done


def annotated(text, *options):
    """By FILE:FUNCTION, what callgrind_annotate finds. The total is under PROGRAM TOTALS."""
    Path("callgrind.out").write_text(text)
    path = Path("callgrind.out").absolute()
    # In any other directory it would shorten some of the paths.
    done = output_of("callgrind_annotate", "--auto=no", "--threshold=100", *options, path, cwd="/")
    assert done.stderr == ""
    rows = re.findall(r"^ *([\d,]+) +\( *[\d.]+%\) +(.*?)(?: \[/[^\[]*\])?$", done.stdout, re.MULTILINE)
    return {name: int(value.replace(",", "")) for value, name in rows}


def pprof_top(path, *options):
    """By function, its flat and cumulative values."""
    done = output_of("go", "tool", "pprof", "-top", "-nodefraction=0", "-nodecount=9999", *options, path)
    rows = re.findall(r"^ *(\d+)\w* +\S+% +\S+% +(\d+)\w* +\S+%  (.*)$", done.stdout, re.MULTILINE)
    return {name: (int(flat), int(cumulative)) for flat, cumulative, name in rows}


@contextlib.contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=tool("chromium"))
        yield browser
        browser.close()


@contextlib.contextmanager
def browser_tab(name, **options):
    """A tab of Chromium, or of the distribution's Firefox, which Playwright drives by WebDriver BiDi."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        if name == "firefox":
            browser = playwright.firefox.launch(channel="moz-firefox", executable_path=tool("firefox-esr"))
        else:
            browser = playwright.chromium.launch(executable_path=tool("chromium"))
        yield browser.new_page(**options)
        browser.close()


@contextlib.contextmanager
def opened(browser, path):
    """A page, which must raise no error or dialog, and fetch nothing but files."""
    page, faults = browser.new_page(viewport={"width": 1200, "height": 700}), []
    page.on("pageerror", lambda error: faults.append(error.stack))
    page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    page.route(re.compile("^https?:"), lambda route: (faults.append(route.request.url), route.abort()))
    page.goto(Path(path).absolute().as_uri())
    yield page
    page.close()
    assert faults == []


def speedscope_page():
    folder = os.environ.get("PYPROF_TEST_NODE_MODULES") or output_of("npm", "root", "-g").stdout.strip()
    page = Path(folder, "speedscope/dist/release/index.html")
    return optional(page.exists() and page, "speedscope (npm install -g speedscope)")


def speedscope_stacks(browser, path):
    """Has speedscope import a file and save it again. Gives each stack's value, over all profiles."""
    with opened(browser, speedscope_page()) as page:
        page.set_input_files("#file", path)
        page.wait_for_selector("text=Left Heavy")
        page.wait_for_function("document.title !== 'speedscope'")
        with page.expect_download() as download:
            page.keyboard.press("Control+s")
        saved = json.loads(Path(download.value.path()).read_text())
    stacks = Counter()
    for profile in saved["profiles"]:
        stack, since = [], 0
        for event in profile["events"]:
            if stack:
                stacks[tuple(stack)] += event["at"] - since
            since = event["at"]
            if event["type"] == "O":
                stack.append(saved["shared"]["frames"][event["frame"]]["name"])
            else:
                stack.pop()
    return +stacks
