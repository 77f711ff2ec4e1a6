"""Makes bundles whose contents are known by construction."""

import contextlib
import io
from pathlib import Path

from pyprof.analysis.selection import Selection
from pyprof.bundle import directory
from pyprof.bundle.model import Frame, Function, Image, Kind, Manifest, Marker, Process, Role
from pyprof.bundle.writer import Writer
from pyprof.formats.catalog import export
from pyprof.instruments.catalog import open_bundle

SECOND_NS = 10**9
BOTH = ("timeprofiler", "activitymonitor")
CPYTHON = Image(1, "/usr/bin/python3.12", "aa", Role.INTERPRETER)
LIBC = Image(2, "/usr/lib/libc.so.6", "bb", Role.PLAIN)
LIBRARY = Image(3, "/app/libwork.so", "cc", Role.PLAIN)
EMBEDDER = Image(4, "/app/game", "dd", Role.EMBEDDER)
TRUNCATED = Frame(Function(Kind.MARKER, Marker.TRUNCATED))


def py(name, line=1, file="/app/app.py", first_line=1):
    return Frame(Function(Kind.PYTHON, name, file, first_line), line)


def native(name, image=LIBRARY, file=None, line=None):
    return Frame(Function(Kind.NATIVE, name, file, None, image), line)


class Builder:
    def __init__(self, path, writer):
        self.path, self.writer, self._threads = path, writer, {}
        for image in (CPYTHON, LIBC, LIBRARY, EMBEDDER):
            writer.put_image(image)
        self.process(0)

    def process(self, number, **fields):
        usual = Process(number, 100 + number, None, "app", ("app", "a b"), 0, SECOND_NS, 0, "native")
        self.writer.put_process(usual._replace(**fields))
        if number not in self._threads:
            self._threads[number] = self.writer.new_thread(number, 100 + number, "main").id

    def sample(self, count, *frames, process=0):
        self.writer.add_samples([(0, self._threads[process], self.writer.stack(frames))] * count)


@contextlib.contextmanager
def building(instruments=BOTH, name="app", finish=True, interval_ns=1_000_000):
    """A one-second recording in the current directory, with process 0 already in it."""
    manifest = Manifest("0.1.0", "2025-01-02T03:04:05+00:00", "launch", instruments)
    with (
        directory.create(Path(), name, False, manifest) as new,
        contextlib.closing(Writer(new.path, interval_ns)) as writer,
    ):
        yield Builder(new.path, writer)
        (writer.finish if finish else writer.commit)(SECOND_NS)


def exported_text(path, format, **selection):
    out = io.BytesIO()
    with open_bundle(path) as bundle:
        export(bundle, format, Selection(**selection), out)
    return out.getvalue().decode()
