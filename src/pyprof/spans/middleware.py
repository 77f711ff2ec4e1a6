"""`pyprof.wsgi` and `pyprof.asgi`: a span for each request, named by its method and route.

A route is known only once the framework has matched it, so a span is named when it ends. Every line here runs
for every request, whether or not anyone records.
"""

from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from typing import Any

from pyprof import _spans
from pyprof.spans import routes

CATEGORY = "request"
_RING_BYTES = 4 << 20
"""Enough for 500,000 requests a second under a recorder, and little beside a worker's own memory."""
_METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "CONNECT", "TRACE", "QUERY", "OTHER")
_OPEN_NAMES = {method: f"{method} [in progress]" for method in _METHODS}
_ARGS = {status: f'{{"status":{status}}}' for status in range(100, 600)}
_STATUSES = {str(status): status for status in _ARGS}

Route = Callable[[Mapping[str, Any]], str | None]
_begin = _spans.begin


class _Middleware:
    """It passes for the application, so `app.run()` and `@app.get` still work on what replaced `app`."""

    __wrapped__: Any
    _pyprof_route: Route | None

    def __init__(self, app: Any, route: Route | None) -> None:
        if not callable(app):
            raise TypeError(f"pyprof's middleware wraps an application, not {app!r}")
        self.__dict__.update(__wrapped__=app, _pyprof_route=route)
        _spans.prefer_memory_limit(_RING_BYTES)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Flask's command line looks for an instance of Flask."""
        return type(self.__wrapped__)

    def __getattr__(self, name: str) -> Any:
        if name == "__wrapped__":  # While it is being copied.
            raise AttributeError(name)
        return getattr(self.__wrapped__, name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self.__wrapped__, name, value)


class Wsgi(_Middleware):
    def __call__(self, environ: dict[str, Any], start_response: Callable[..., Any]) -> Iterable[bytes]:
        method = environ.get("REQUEST_METHOD")
        method = method if method in _OPEN_NAMES else "OTHER"
        span = _begin(_OPEN_NAMES[method], CATEGORY, True)
        named, route, status = self._pyprof_route, None, 0

        def respond(line: str, *rest: Any, **keywords: Any) -> Any:
            nonlocal route, status
            status = _STATUSES.get(line[:3], 0)
            route = route or (named and named(environ)) or routes.of_environ(environ) or routes.of_django()
            return start_response(line, *rest, **keywords)

        def end() -> None:
            found = route or _unanswered(environ) or routes.guessed(environ.get("PATH_INFO", ""), status)
            span.end(f"{method} {found}", _ARGS.get(status, ""))

        try:
            body: Iterable[bytes] = self.__wrapped__(environ, respond)
        except BaseException:
            end()
            raise
        # A server knows these by their type: it sends a file by sendfile, and takes the length of a list.
        if type(body) is list or type(body) is environ.get("wsgi.file_wrapper") or _is_uwsgi_file(body):
            end()
            return body
        return (_SizedBody if hasattr(body, "__len__") else _Body)(body, end)


def _unanswered(environ: Mapping[str, Any]) -> str | None:
    """Flask has forgotten a request that raised, and its path may have values in it."""
    return routes.of_environ(environ) or (routes.NO_ROUTE if "werkzeug.request" in environ else None)


def _is_uwsgi_file(body: object) -> bool:
    """uWSGI's file wrapper is a function that returns the file itself."""
    return hasattr(body, "fileno")


class _Body:
    """The request lasts until the server has sent all of this, and closes it."""

    __slots__ = "_body", "_end"

    def __init__(self, body: Iterable[bytes], end: Callable[[], None]) -> None:
        self._body = body
        self._end: Callable[[], None] | None = end

    def __iter__(self) -> Iterator[bytes]:
        return iter(self._body)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._body, name)

    def close(self) -> None:
        try:
            if close := getattr(self._body, "close", None):
                close()
        finally:
            self._end_once()

    def _end_once(self) -> None:
        if end := self._end:
            self._end = None
            end()

    __del__ = _end_once
    """Test clients, and some middleware, drop a body that they have not closed."""


class _SizedBody(_Body):
    __slots__ = ()

    def __len__(self) -> int:
        return len(self._body)  # type: ignore[arg-type]


class Asgi(_Middleware):
    async def __call__(
        self, scope: dict[str, Any], receive: Callable[..., Any], send: Callable[[Any], Awaitable[None]]
    ) -> None:
        if scope["type"] != "http":
            await self.__wrapped__(scope, receive, send)
            return
        method, root_path = scope.get("method"), scope.get("root_path", "")
        method = method if method in _OPEN_NAMES else "OTHER"
        span = _begin(_OPEN_NAMES[method], CATEGORY, True)
        named, route, status = self._pyprof_route, None, 0

        async def respond(message: Mapping[str, Any]) -> None:
            nonlocal route, status
            if message["type"] == "http.response.start":
                status = message["status"]
                route = (named and named(scope)) or routes.of_scope(scope, root_path) or routes.of_django()
            await send(message)

        try:
            await self.__wrapped__(scope, receive, respond)
        finally:
            route = route or routes.of_scope(scope, root_path) or routes.guessed(scope["path"], status)
            span.end(f"{method} {route}", _ARGS.get(status, ""))
