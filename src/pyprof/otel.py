"""Makes OpenTelemetry's spans pyprof's too. It needs opentelemetry-sdk: pip install 'pyprof[otel]'.

Of a span's attributes only a query's text is used, for its name, and without the values in it.
"""

import contextlib
import functools
import re

from opentelemetry.sdk import trace
from opentelemetry.trace import SpanKind

from pyprof import _spans

__all__ = ["SpanProcessor"]

_CATEGORIES = {SpanKind.SERVER: "request", SpanKind.CLIENT: "client", SpanKind.CONSUMER: "job"}
_MOST_OPEN = 10_000
_LONGEST_QUERY = 20_000
_VALUE = re.compile(
    r"""
    --[^\n]* | /\*.*?(?:\*/|$)                      # A comment: sqlcommenter puts a request's details there.
  | '(?:[^'\\]|\\[^']|'')*(?:'|.*)                # Whether \' ends a string depends on the database.
  | "(?:[^"\\]|\\.)*(?:"|\\?$)
  | (\$\w*\$).*?(?:\1|$)
  | (?<![\w$])(?:0x[\da-f]+|\d[\d.]*(?:e[-+]?\d+)?)
  | %\(\w+\)s | %s | \$\d+ | (?<![:\w]):\w+
    """,
    re.VERBOSE | re.DOTALL | re.IGNORECASE,
)
_NAME_BEFORE = re.compile(r"(?:\b(?:FROM|JOIN|INTO|UPDATE|AS)\s*|\.)$", re.IGNORECASE)
_LIST = re.compile(r"\?(?:\)?, ?\(?\?)+")
_COLUMNS = re.compile(r"^SELECT .{30,}? FROM ", re.IGNORECASE)
_SQL = re.compile(r"\s*(?:/\*|--|\(|(?:SELECT|INSERT|UPDATE|DELETE|WITH|REPLACE|MERGE)\s)", re.IGNORECASE)
_URL_SECRETS = re.compile(r"\?\S*|(?<=://)[^/\s]*@")


class SpanProcessor(trace.SpanProcessor):
    """Add it to a provider: ``provider.add_span_processor(pyprof.otel.SpanProcessor())``."""

    def __init__(self) -> None:
        self._open: dict[int, _spans.Owner] = {}

    def on_start(self, span: trace.Span, parent_context: object = None) -> None:
        if span.kind is SpanKind.SERVER and _spans.is_in_request():
            return  # pyprof's own middleware has it already.
        owner = _spans.begin(_name(span), _CATEGORIES.get(span.kind, "otel"), False)
        self._open[span.context.span_id] = owner
        if len(self._open) > _MOST_OPEN:  # A span that is never ended must not keep its memory for ever.
            with contextlib.suppress(RuntimeError):  # Another thread has changed it.
                self._open.pop(next(iter(self._open)), None)

    def on_end(self, span: trace.ReadableSpan) -> None:
        if span.context and (owner := self._open.pop(span.context.span_id, None)):
            owner.end(_name(span), "" if span.status.is_ok else '{"error":true}')


def _name(span: trace.ReadableSpan) -> str:
    attributes = span.attributes or {}
    query = attributes.get("db.query.text") or attributes.get("db.statement")
    if isinstance(query, str) and _SQL.match(query):
        return _without_values(query[:_LONGEST_QUERY])
    return _URL_SECRETS.sub("", span.name) if "?" in span.name or "@" in span.name else span.name


@functools.lru_cache(256)
def _without_values(query: str) -> str:
    """Queries that differ only in their values get one name. The columns give way, so that the tables fit."""

    def masked(value: re.Match[str]) -> str:
        text, start, end = value.group(), value.start(), value.end()
        # Double quotes mark a name in standard SQL, but a string in MySQL and at times in SQLite.
        is_name = query[end : end + 1] == "." or _NAME_BEFORE.search(query[max(start - 12, 0) : start])
        return text if text[0] == '"' and is_name else "" if text[0] in "-/" else "?"

    text = _LIST.sub("?", " ".join(_VALUE.sub(masked, query).split()))
    return _COLUMNS.sub("SELECT … FROM ", text)
