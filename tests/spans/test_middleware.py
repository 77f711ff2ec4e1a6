"""`pyprof.wsgi`, `pyprof.asgi` and `pyprof.otel`, in real frameworks with no server and no recorder."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pyprof.otel import _without_values
from support.spans import snapshot_after

CLIENTS = """
    import asyncio, io
    def call_wsgi(app, path, method="GET", **more):
        environ = {"REQUEST_METHOD": method, "PATH_INFO": path, "QUERY_STRING": "key=hush", **more,
            "SERVER_NAME": "here", "SERVER_PORT": "80", "wsgi.input": io.BytesIO(),
            "wsgi.url_scheme": "http", "wsgi.errors": sys.stderr}
        body = app(environ, lambda *_: None)
        list(body)
        getattr(body, "close", int)()
        return body

    def call_asgi(app, path):
        messages = [{"type": "http.request"}]
        async def receive(): return messages.pop() if messages else await asyncio.Future()
        async def send(message): pass
        scope = {"type": "http", "method": "GET", "path": path, "query_string": b"key=hush", "headers": []}
        asyncio.run(app(scope, receive, send))
"""


def requests_of(source):
    snapshot, _ = snapshot_after(CLIENTS + source)
    assert not any(event.open for event in snapshot.events)
    return [(event.name, dict(event.args).get("status")) for event in snapshot.events]


def test_djangos_routes_under_both_interfaces():
    source = """
    from django.conf import settings
    settings.configure(ROOT_URLCONF=__name__, ALLOWED_HOSTS=["*"], SECRET_KEY="key")
    from django.core.asgi import get_asgi_application
    from django.core.wsgi import get_wsgi_application
    from django.http import HttpResponse
    from django.urls import include, path
    urlpatterns = [path("shop/", include([path("<slug:item>/", lambda request, item: HttpResponse())]))]
    apps = pyprof.wsgi(get_wsgi_application()), pyprof.asgi(get_asgi_application())
    for call, app in zip((call_wsgi, call_asgi), apps):
        call(app, "/shop/hush/")
        call(app, "/hush")
    """
    assert requests_of(source) == [("GET /shop/<slug:item>/", 200), ("GET [no route]", 404)] * 2


def test_fastapis_routers_and_mounts_and_the_application_that_it_stands_for():
    source = """
    import fastapi
    app, inner, router = pyprof.asgi(fastapi.FastAPI()), fastapi.FastAPI(), fastapi.APIRouter(prefix="/items")
    router.get("/{item}")(lambda item: None)
    app.include_router(router, prefix="/v1")
    inner.get("/{page}")(lambda page: None)
    app.mount("/of/{tenant}", inner)
    app.get("/fails")(lambda: 1 / 0)
    assert isinstance(app, fastapi.FastAPI)
    for path in ("/v1/items/hush", "/of/hush/home", "/hush"): call_asgi(app, path)
    try: call_asgi(app, "/fails")
    except ZeroDivisionError: pass
    """
    assert requests_of(source) == [
        ("GET /v1/items/{item}", 200),
        ("GET /of/{tenant}/{page}", 200),
        ("GET [no route]", 404),
        ("GET /fails", 500),
    ]


def test_a_body_that_is_dropped_unclosed_has_its_route():
    source = """
    import flask, gc
    app = flask.Flask("shop")
    app.get("/items/<int:number>")(lambda number: "")
    app.wsgi_app = pyprof.wsgi(app.wsgi_app)
    app.test_client().get("/items/7")
    gc.collect()
    """
    assert requests_of(source) == [("GET /items/<int:number>", 200)]


def test_a_bare_application_and_its_bodies_are_left_as_they_are():
    source = """
    from wsgiref.util import FileWrapper
    closed = []
    def app(environ, start_response):
        start_response("200 OK", [])
        if environ["PATH_INFO"] == "/file": return FileWrapper(io.BytesIO(b"text"))
        if environ["PATH_INFO"] == "/raises": raise KeyError
        return [b"one"] if environ["PATH_INFO"] != "/stream" else stream()
    def stream():
        try: yield b"one"
        finally: closed.append(pyprof.snapshot().events[-1].open)
    wrapped = pyprof.wsgi(app)
    assert call_wsgi(wrapped, "/users/12/Ann", "hush") == [b"one"]
    assert type(call_wsgi(wrapped, "/file", **{"wsgi.file_wrapper": FileWrapper})) is FileWrapper
    call_wsgi(wrapped, "/stream")
    assert closed == [True]
    try: call_wsgi(wrapped, "/raises")
    except KeyError: pass
    call_wsgi(pyprof.wsgi(app, route=lambda environ: "/mine"), "/x")
    """
    names = ["OTHER /users/*/*", "GET /file", "GET /stream", "GET /raises", "GET /mine"]
    assert requests_of(source) == [(name, 200) for name in names]


def test_opentelemetrys_server_span_is_not_counted_twice():
    source = """
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.trace import SpanKind
    provider = TracerProvider()
    provider.add_span_processor(pyprof.otel.SpanProcessor())
    def app(environ, start_response):
        tracer = provider.get_tracer("test")
        with tracer.start_as_current_span("GET", kind=SpanKind.SERVER) as span:
            tracer.start_span("GET http://ann:hush@here/a?key=hush", attributes={"header": "hush"}).end()
            span.update_name("GET /named")
        start_response("200 OK", [])
        return []
    call_wsgi(pyprof.wsgi(app), "/a")
    call_wsgi(app, "/a")
    """
    called = "GET http://here/a", None
    assert requests_of(source) == [("GET /a", 200), called, ("GET /named", None), called]


@pytest.mark.parametrize(
    ("query", "name"),
    [
        (
            "SELECT a FROM t1 WHERE b = 'it''s' AND c IN (1, 2.5, 0xff)",
            "SELECT a FROM t1 WHERE b = ? AND c IN (?)",
        ),
        ('SELECT "t"."a" FROM "t" WHERE b = "x" /* route=/1 */', 'SELECT "t"."a" FROM "t" WHERE b = ?'),
        ("INSERT INTO t VALUES (%s, %(b)s), ($1, :c)", "INSERT INTO t VALUES (?)"),
        ("SELECT $x$a'b$x$, a::text -- note\nFROM t", "SELECT ?, a::text FROM t"),
        (f"SELECT {'long_name, ' * 9}id FROM t WHERE a = 'cut", "SELECT … FROM t WHERE a = ?"),
    ],
)
def test_a_querys_name_has_no_values(query, name):
    assert _without_values(query) == name


@given(st.text("ab'\"\\ -/*$", max_size=12), st.text("ab'\"\\ -/*$", max_size=12))
def test_no_string_survives_in_a_querys_name(before, after):
    value = f"{before}hush{after}".replace("'", "''")
    for escaped in (value, value.replace("\\", "\\\\")):
        assert "hush" not in _without_values(f"SELECT a FROM t WHERE b = '{escaped}' AND c = 'hush'")
