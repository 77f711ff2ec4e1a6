"""The key start_up of each Python process in the JSON export."""

from pyprof.analysis.selection import Selection
from pyprof.bundle.model import Process
from pyprof.bundle.reader import Bundle
from pyprof.formats.json_totals import Fields
from pyprof.instruments.startup.analysis import Imported, Stage, Stages, stages_of
from pyprof.units import seconds

_LEAST_SHARE = 0.02


def add(bundle: Bundle, document: Fields, rows: dict[Process, Fields]) -> None:
    for process, row in rows.items():
        if process.python_version:
            stages = stages_of(bundle, Selection(processes=frozenset({process.id})))
            row["start_up"] = _start_up(stages, bundle.recording.interval_ns)


def _start_up(stages: Stages, interval_ns: int) -> Fields:
    least = _LEAST_SHARE * stages.samples.total()

    def tree(parent: Imported) -> Fields:
        modules = [
            {"module": name, **tree(each)} for name, each in parent.costliest() if each.samples >= least
        ]
        return {"seconds": seconds(parent.samples * interval_ns), "modules": modules}

    return {
        "interpreter_seconds": seconds(stages.samples[Stage.STARTING] * interval_ns),
        "import_seconds": seconds(stages.samples[Stage.IMPORTING] * interval_ns),
        "shutdown_seconds": seconds(stages.samples[Stage.ENDING] * interval_ns),
        "imports": [
            {"file": line and line.function.file, "line": line and line.line, **tree(imported)}
            for line, imported in stages.lines
        ],
    }
