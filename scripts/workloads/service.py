"""A WSGI application whose answer depends on the path alone: /KIND/NUMBER."""

import json
import sqlite3
import subprocess
import time
import zlib
from collections.abc import Callable
from contextlib import closing


def listing(number: int) -> bytes:
    items = [{"id": item, "name": f"item {item * number}"} for item in range(300)]
    return zlib.compress(json.dumps(items).encode())


def total(number: int) -> bytes:
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute("CREATE TABLE sales (price)")
        database.executemany("INSERT INTO sales VALUES (?)", [(row * number,) for row in range(20)])
        return b"%d" % database.execute("SELECT sum(price) FROM sales").fetchone()


def slow(number: int) -> bytes:
    time.sleep(0.005)
    return b"%d" % number


def shell(number: int) -> bytes:
    return subprocess.check_output(["echo", str(number)])


def application(environ: dict[str, str], start_response: Callable[..., object]) -> list[bytes]:
    _, kind, number = environ["PATH_INFO"].split("/")
    body = {"listing": listing, "total": total, "slow": slow, "shell": shell}[kind](int(number))
    start_response("200 OK", [("Content-Length", str(len(body)))])
    return [body]
