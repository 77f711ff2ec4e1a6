"""Real servers on loopback, with 50 requests at once. The routes' work is known by construction."""

import collections
import concurrent.futures
import contextlib
import http.client
import math
import os
import signal
import socket
import sqlite3
import sys
from pathlib import Path

import pytest

from support.running import PROGRAMS, PYPROF, count, exported, flat, folded, pyprof, select, wait_until

REQUESTS = 200
WORK = {"items": "price_items", "users": "render_user", "images": "resize_image"}
GUNICORN = "gunicorn", "--no-control-socket", "--bind=fd://{}", "routed:flask_app()"
SERVERS = {
    "threads": (*GUNICORN, "--workers=2", "--threads=25"),
    "gevent": (*GUNICORN, "--worker-class=gevent"),
    "uvicorn": ("uvicorn", "--fd={}", "--factory", "routed:fastapi_app", "--no-access-log"),
}
ROUTES = {"items": "/items/<int:number>", "users": "/users/<name>", "images": "/images/<name>"}
ASGI_ROUTES = {"items": "/items/{number}", "users": "/users/{name}", "images": "/images/{name}"}


def get(port, path):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=120)
    connection.request("GET", path, headers={"Authorization": "hush-header", "Connection": "close"})
    response = connection.getresponse()
    response.read()
    connection.close()
    return response.status


def own_times():
    seconds = collections.defaultdict(list)
    for line in (line for path in Path().glob("times.*") for line in path.read_text().splitlines()):
        seconds[line.split()[0]].append(float(line.split()[1]))
    return {route: sorted(some) for route, some in seconds.items()}


@pytest.mark.timed
@pytest.mark.parametrize("server", SERVERS)
def test_each_route_has_its_own_requests_and_work_and_the_slow_ones_their_cause(server, start):
    with socket.create_server(("127.0.0.1", 0), backlog=128) as listener:
        port, number = listener.getsockname()[1], listener.fileno()
        command = [sys.executable, "-m", *(word.format(number) for word in SERVERS[server])]
        environment = {**os.environ, "PYTHONPATH": str(PROGRAMS)}
        target = start(*command, pass_fds=[number], env=environment)
    assert get(port, "/absent/hush-path") == 404
    recorder = start(PYPROF, "-o", "run", "-T", 0, "-a", target.pid)
    wait_until(lambda: finished() is not None and select("SELECT 1 FROM waits", "run.dtps"))
    paths = [f"/{route}/{number}?token=hush-query" for number in range(REQUESTS) for route in WORK]
    with concurrent.futures.ThreadPoolExecutor(50) as pool:
        assert set(pool.map(lambda path: get(port, path), paths)) == {200}
    wait_until(lambda: finished() == len(paths))
    recorder.send_signal(signal.SIGINT)
    assert recorder.wait() == 0

    document, everything = exported("run.dtps"), folded("run.dtps")
    names = {key: f"GET {route}" for key, route in (ASGI_ROUTES if server == "uvicorn" else ROUTES).items()}
    assert set(document["spans"]) - {"GET [no route]"} == set(names.values())
    for key, name in names.items():
        assert document["spans"][name]["count"] == REQUESTS
        inside = folded("run.dtps", "--span", name)
        assert count(inside, WORK[key]) >= 0.98 * count(everything, WORK[key]) > 100
        assert not any(count(inside, WORK[other]) > 2 for other in names if other != key)
    p99 = own_times()["items"][math.ceil(REQUESTS * 0.99) - 1]
    # The span of a WSGI request also holds the sending of its body, which the application's clock does not.
    measured = document["spans"][names["items"]]["p99_seconds"]
    assert measured == pytest.approx(p99, rel=0.05) if server != "threads" else measured >= p99
    assert document["spans"][names["items"]]["slowest"][0]["function"] == "rebuild_index"
    assert not any(b"hush" in path.read_bytes() for path in Path("run.dtps").iterdir())
    assert "computing in rebuild_index (routed.py:29)" in flat(pyprof("summary", "run.dtps").stdout)
    assert any(each["function"] == "rebuild_index" for each in document["findings"])


def finished():
    """How many requests the recorder has stored."""
    with contextlib.suppress(sqlite3.Error):
        return select("SELECT count(*) FROM spans WHERE NOT open AND name NOT LIKE '%no route%'", "run.dtps")[
            0
        ][0]
