"""The route of a request, as its framework wrote it. What the client sent is kept out of the name."""

import re
import sys
from collections.abc import Mapping
from typing import Any

NO_ROUTE = "[no route]"
MOST_GUESSES = 200

_WORD = re.compile(r"[a-z][a-z_.-]{0,23}|v\d|")
_DJANGO_FRAMES = 12
_guesses: set[str] = set()


def of_environ(environ: Mapping[str, Any]) -> str | None:
    """Flask's or Bottle's, while the request is in progress. None if it is neither's."""
    if hasattr(request := environ.get("werkzeug.request"), "url_rule"):
        rule = request.url_rule  # type: ignore[union-attr]
        return str(rule.rule) if rule else NO_ROUTE
    return getattr(environ.get("bottle.route"), "rule", None)


def of_scope(scope: Mapping[str, Any], root_path: str) -> str | None:
    """FastAPI's, Starlette's or Litestar's. `root_path` is as it was before any mount made it longer."""
    route = scope.get("route")
    if (fastapi := scope.get("fastapi")) and (included := fastapi.get("effective_route_context")):
        route = getattr(included, "starlette_route", None) or included  # It has the prefixes of its routers.
    template = getattr(route, "path_format", None) or scope.get("path_template")
    if not isinstance(template, str):
        return NO_ROUTE if "router" in scope else None
    mount = scope.get("root_path", "")
    if mount == root_path:
        return template
    return _without_values(mount[len(root_path) :], scope, template) + (
        "/{path}" if hasattr(route, "routes") else template
    )


def _without_values(mount: str, scope: Mapping[str, Any], template: str) -> str:
    segments = mount.split("/")
    for name, value in scope.get("path_params", {}).items():
        if f"{{{name}}}" not in template or str(value) in segments:
            if str(value) not in segments:
                return "/{mount}"
            segments = [f"{{{name}}}" if each == str(value) else each for each in segments]
    return "/".join(segments)


def of_django() -> str | None:
    """For a caller that Django's handler has called. Only that handler's frame has the request."""
    if "django.core.handlers.base" not in sys.modules:
        return None
    frame = sys._getframe(2)
    for _ in range(_DJANGO_FRAMES):
        is_handler = frame.f_globals.get("__name__", "").startswith("django.core.handlers.")
        if is_handler and "request" in frame.f_code.co_varnames + frame.f_code.co_cellvars:
            match = getattr(frame.f_locals.get("request"), "resolver_match", None)
            return "/" + match.route.lstrip("^/") if match else NO_ROUTE
        if not frame.f_back:
            break
        frame = frame.f_back
    return None


def guessed(path: str, status: int) -> str:
    """With no framework to ask: the path, in which whatever is not a plain word is `*`."""
    if path in _guesses:
        return path
    route = "/".join(each if _WORD.fullmatch(each) else "*" for each in path[:200].split("/")) or "/"
    if route not in _guesses and (status in (0, 404) or len(_guesses) >= MOST_GUESSES):
        return NO_ROUTE
    _guesses.add(route)
    return route
