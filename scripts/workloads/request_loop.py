"""Prints the nanoseconds of CPU time that pyprof's middleware adds to a request: wsgi or asgi."""

import sys
import time
from types import SimpleNamespace

import pyprof

REQUESTS = 100_000
RULE = SimpleNamespace(url_rule=SimpleNamespace(rule="/items/<int:number>"))
ROUTE = SimpleNamespace(path_format="/items/{number}")


def wsgi_app(environ, start_response):
    """It leaves its route where Flask does, and has a body to close, as Flask's has."""
    environ["werkzeug.request"] = RULE
    start_response("200 OK", [])
    return (part for part in (b"body",))


async def asgi_app(scope, receive, send):
    scope["route"] = ROUTE
    await send({"type": "http.response.start", "status": 200})
    await send({"type": "http.response.body"})


def serve_wsgi(app):
    for _ in range(REQUESTS):
        body = app({"REQUEST_METHOD": "GET", "PATH_INFO": "/items/1"}, lambda status, headers: None)
        for _ in body:
            pass
        body.close()


def serve_asgi(app):
    async def send(message):
        pass

    async def serve():
        for _ in range(REQUESTS):
            await app({"type": "http", "method": "GET", "path": "/items/1"}, None, send)

    next(serve().__await__(), None)


serve, app, wrap = (
    (serve_wsgi, wsgi_app, pyprof.wsgi) if sys.argv[1] == "wsgi" else (serve_asgi, asgi_app, pyprof.asgi)
)
times_ns = []
for each in (app, wrap(app)):
    began_ns = time.thread_time_ns()
    serve(each)
    times_ns.append(time.thread_time_ns() - began_ns)
print((times_ns[1] - times_ns[0]) / REQUESTS)
