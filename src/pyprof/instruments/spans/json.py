"""The key `spans` of the JSON export: each name over all processes, with the causes of its slowest."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from pyprof.bundle.model import Process
from pyprof.bundle.reader import Bundle
from pyprof.instruments.spans.slowest import Cause, percentile, slowest_of
from pyprof.instruments.spans.tables import SpanGroup, SpanTables


def add(bundle: Bundle, document: dict[str, Any], fields: Mapping[Process, dict[str, Any]]) -> None:
    chosen = frozenset(process.id for process in fields)
    groups: dict[str, list[SpanGroup]] = defaultdict(list)
    for process, named in bundle.tables(SpanTables).named.items():
        for group in named.values() if process in chosen else ():
            groups[group.name].append(group)
    if not groups:
        return
    causes = {each.name: each.causes for each in slowest_of(bundle, chosen)}
    document["spans"] = {}
    for name, some in sorted(groups.items(), key=lambda item: -sum(each.total_ns for each in item[1])):
        lengths_ns = sorted(length_ns for each in some for length_ns in each.whole_ns)
        ranks = {"median_seconds": 50, "p99_seconds": 99, "longest_seconds": 100}
        document["spans"][name] = {
            "count": sum(each.count for each in some),
            "seconds": sum(each.total_ns for each in some) / 1e9,
            **{
                key: percentile(lengths_ns, rank) / 1e9 if lengths_ns else None for key, rank in ranks.items()
            },
            "slowest": list(map(_cause, causes.get(name, ()))),
        }


def _cause(cause: Cause) -> dict[str, Any]:
    function, line = cause.cost.frame
    return {
        "reason": cause.cost.reason,
        "function": function.name,
        "file": function.file,
        "line": line,
        "spans": cause.spans,
        "seconds": cause.time_ns / 1e9,
        "typical_seconds": cause.typical_ns / 1e9,
    }
