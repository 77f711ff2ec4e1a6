"""A census as JSON. docs/internals/json.md lists the keys."""

import json
from collections.abc import Sequence

from pyprof.census.model import Heap, Holder, Process, TypeTotal
from pyprof.census.rss import parts_of
from pyprof.text import storable

_MOST_CONTENTS = 10

_Fields = dict[str, object]


def json_of(processes: Sequence[Process]) -> str:
    return json.dumps({"processes": list(map(_process, processes))}, indent=1) + "\n"


def _process(process: Process) -> _Fields:
    fields: _Fields = {
        "pid": process.listed.pid,
        "parent": process.listed.parent,
        "name": storable(process.listed.name),
        "python_version": process.version,
        "problem": process.problem,
        "rss_bytes": process.rss_bytes,
        "rss": None,
    }
    if resident := process.resident:
        fields["rss"] = {f"{part.key}_bytes": part.size_bytes for part in parts_of(resident, process.heap)}
        fields["untouched_bytes"] = resident.untouched_bytes
        fields["swapped_bytes"] = resident.swapped_bytes
        fields["copy_on_write_bytes"] = resident.copy_on_write_bytes
        fields["files"] = [
            {"path": storable(path), "bytes": size} for path, size in resident.files.most_common()
        ]
    if not process.heap:
        return fields | {"types": [], "holders": [], "shared": []}
    return fields | _heap(process.heap, process.rss_change_bytes)


def _heap(heap: Heap, rss_change_bytes: int) -> _Fields:
    outcome = heap.outcome
    return {
        "objects": outcome.objects,
        "object_bytes": outcome.bytes,
        "seconds": outcome.read_ns / 1e9,
        "changed": {
            "freed_before_read": outcome.vanished,
            "containers_not_read": outcome.changed_containers,
            "rechecked": outcome.rechecked,
            "freed_after_read": outcome.gone,
            "rss_bytes": rss_change_bytes,
        },
        "types": [_type(total) | {"tracked": total.tracked} for total in heap.types],
        "holders": list(map(_holder, heap.holders)),
        "shared": [
            {"paths": each.paths, "bytes": each.size_bytes, "contents": _contents(each.contents)}
            for each in heap.shared
        ],
    }


def _type(total: TypeTotal) -> _Fields:
    return {
        "type": total.type.name,
        "module": total.type.module,
        "count": total.objects,
        "bytes": total.size_bytes,
    }


def _contents(totals: list[TypeTotal]) -> list[_Fields]:
    return list(map(_type, totals[:_MOST_CONTENTS]))


def _holder(holder: Holder) -> _Fields:
    return {
        "path": holder.path,
        "type": holder.type and holder.type.name,
        "bytes": holder.size_bytes,
        "objects": holder.objects,
        "untouched_bytes": holder.untouched_bytes,
        "contents": _contents(holder.contents),
        "inside": [{"path": path, "bytes": size} for path, size in holder.inside[:_MOST_CONTENTS]],
    }
