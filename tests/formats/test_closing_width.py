"""The closing lines leave words out, and cut none in half."""

from pyprof.bundle.model import Frame, Function, Kind, Marker, Notice
from pyprof.formats.caveats import caveats
from pyprof.formats.summary.summaries import Summaries
from pyprof.instruments.catalog import open_bundle
from pyprof.instruments.time.rows import Reason
from support import reports
from support.bundles import CPYTHON, building, native, py


def test_no_figure_is_cut_short():
    caller = py("load_all_of_the_training_data", 1234, "/app/training_pipeline.py")
    with building(("timeprofiler", "allthreadstates")) as made:
        made.process(1, parent=0)
        made.sample(300, caller, py("loads", 9, "/env/site-packages/serialisation/fast.py"))
        reports.put_wait(made, 0, 900, Reason.NETWORK, caller)
        made.sample(300, py("main"), native("builtin_sum", CPYTHON), process=1)
        made.sample(300, py("main"), native("solve"), process=1)
        made.sample(300, Frame(Function(Kind.MARKER, Marker.UNSAMPLED_KERNEL)), process=1)
    with open_bundle(made.path) as bundle:
        lines = Summaries(bundle).headline().splitlines()
    assert [line for line in lines if line.endswith("…") or len(line) > 100] == []
    assert any(line.endswith("not known 25.0%") for line in lines)


def test_workers_with_the_same_warning_share_it():
    with building() as made:
        for number in 1, 2:
            made.process(number, parent=0)
            made.writer.warn(Notice("not-sampled", f"app (pid {100 + number}) could not be sampled.", number))
    with open_bundle(made.path) as bundle:
        assert caveats(bundle) == ["Processes 1, 2: each could not be sampled."]
