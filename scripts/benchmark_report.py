#!/usr/bin/env python3
"""Builds the report of a large bundle, and opens it in Chromium. Reports its size, and each step's time.

The bundle is that of benchmark_reading.py, with spans added: each of a process's requests holds four
steps. The page's totals are checked against what was generated. It needs Playwright and chromium.
"""

import argparse
import json
import multiprocessing
import os
import random
import shutil
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmark_reading import generate
from playwright.sync_api import Page, sync_playwright

from pyprof.report.limits import Limits

STEPS = ("parse", "query", "render", "send")
PAINTED = "new Promise((done) => requestAnimationFrame(() => setTimeout(() => done(performance.now()))))"


def spans_of(process: int, tid: int, start_ns: int, end_ns: int, requests: int) -> Iterator[tuple]:
    dice, length_ns = random.Random(process), (end_ns - start_ns) // requests
    for at_ns in range(start_ns, start_ns + requests * length_ns, length_ns):
        edges = sorted(at_ns + dice.randrange(length_ns) for _ in range(len(STEPS) + 1))
        for name, first_ns, last_ns in zip(STEPS, edges, edges[1:], strict=False):
            yield process, tid, name, first_ns, last_ns, last_ns - first_ns
        yield process, tid, "request", edges[0], edges[-1], 0


def make_bundle(folder: Path, options: argparse.Namespace) -> tuple[Path, int, int]:
    """With how many samples and spans it has."""
    path = generate(folder, options)
    manifest = json.loads((path / "manifest.json").read_text())
    manifest["instruments"].append("spans")
    (path / "manifest.json").write_text(json.dumps(manifest))
    requests = max(options.spans // options.processes // (len(STEPS) + 1), 1)
    with sqlite3.connect(path / "recorder-0.sqlite") as db:
        for process in db.execute("SELECT id, pid, start_ns, end_ns FROM processes").fetchall():
            insert = "INSERT INTO spans VALUES (?, ?, 'span', ?, NULL, ?, ?, ?, 0, 0, NULL, NULL)"
            db.executemany(insert, spans_of(*process, requests))
        [counts] = db.execute("SELECT (SELECT count(*) FROM samples), (SELECT count(*) FROM spans)")
    db.close()
    return path, *counts


def build(bundle: Path, page: Path) -> None:
    start = time.perf_counter()
    child = subprocess.Popen([sys.executable, "-m", "pyprof", "report", bundle, "-o", page])
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit("pyprof report failed")
    print(
        f"built in {time.perf_counter() - start:.1f} s ({usage.ru_utime + usage.ru_stime:.1f} s of CPU), "
        f"peak RSS {usage.ru_maxrss * 1024 / 1e6:.0f} MB; the page is {page.stat().st_size / 1e6:.1f} MB"
    )


def seconds_to(page: Page, fragment: str) -> float:
    start_ms = page.evaluate(
        "(to) => { const now = performance.now(); location.hash = to; return now }", fragment
    )
    return (page.evaluate(f"{PAINTED}.then(() => {PAINTED})") - start_ms) / 1000


def total(page: Page, selector: str) -> int:
    return page.eval_on_selector_all(
        selector, "(all) => all.reduce((sum, one) => sum + +one.dataset.value, 0)"
    )


def browse(page: Page, path: Path, samples: int, spans: int) -> dict[str, float]:
    devtools = page.context.new_cdp_session(page)
    devtools.send("Performance.enable")
    page.goto(path.as_uri(), timeout=0)
    page.wait_for_selector("body[data-ready]", timeout=0)
    times = {"usable": page.evaluate(PAINTED) / 1000}
    metrics = {each["name"]: each["value"] for each in devtools.send("Performance.getMetrics")["metrics"]}
    times["the renderer's CPU by then"] = metrics["ProcessTime"]
    times["flame graph"] = seconds_to(page, "view=flame")
    whole = total(page, "#flame-status .figures")
    times["a range"] = seconds_to(page, "view=flame&to=10")
    halves = total(page, "#flame-status .figures")
    seconds_to(page, "view=flame&from=10")
    halves += total(page, "#flame-status .figures")
    times["inverted"] = seconds_to(page, "view=flame&invert=1")
    times["functions"] = seconds_to(page, "view=functions")
    times["spans"] = seconds_to(page, "view=spans")
    counted = total(page, "[data-table=spans] td[data-column=count]")
    if spans > Limits().bars and "detail merged" not in page.inner_text("#head"):
        sys.exit("the page does not say that detail is merged")
    # A recording of under 10 s has no second range, and the page then shows all of it again.
    if (whole, counted) != (samples, spans) or halves not in (samples, 2 * samples):
        sys.exit(f"the page has {whole:,} samples, {halves:,} in two ranges, and {counted:,} spans")
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=10_000_000)
    parser.add_argument("--spans", type=int, default=1_000_000)
    parser.add_argument("--nodes", type=int, default=300_000)
    parser.add_argument("--processes", type=int, default=16)
    parser.add_argument("--uniform", action="store_true", help="sample every stack equally often")
    parser.add_argument("--loads", type=int, default=3, help="how many times to open the page")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="leave the bundle and the page in FOLDER")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder = (options.keep or Path(temporary)).absolute()
        # In a process of its own, since a child's peak memory starts from its parent's.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as apart:
            bundle, samples, spans = apart.submit(make_bundle, folder, options).result()
        print(f"{samples:,} samples and {spans:,} spans in {options.processes:,} processes", flush=True)
        build(bundle, path := folder / "large.html")
        with sync_playwright() as playwright:
            browser, runs = playwright.chromium.launch(executable_path=shutil.which("chromium")), []
            for _ in range(options.loads):
                with browser.new_page(viewport={"width": 1440, "height": 900}) as page:
                    runs.append(browse(page, path, samples, spans))
    medians = (f"{step} {statistics.median(run[step] for run in runs):.2f} s" for step in runs[0])
    print(f"{', '.join(medians)} (medians of {len(runs)}); the totals are exact")


if __name__ == "__main__":
    main()
