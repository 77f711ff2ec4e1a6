import os
import sqlite3
import subprocess
from pathlib import Path

import pytest

from pyprof.bundle.model import Image, Role
from pyprof.bundle.writer import Writer
from pyprof.symbols.namer import Namer
from pyprof.symbols.sources import Sources
from pyprof.symbols.view import ProcessView


def output_of(*command):
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, check=True).stdout


class Binutils:
    """The second opinion."""

    run = staticmethod(output_of)

    def functions(self, path, *flags):
        """Each symbol's addresses."""
        rows = map(str.split, output_of("nm", "-S", "--defined-only", *flags, path).splitlines())
        sized = [row for row in rows if len(row) == 4 and row[2] in "tTW"]
        return {name: range(int(at, 16), int(at, 16) + int(size, 16)) for at, size, _, name in sized}

    def build_id(self, path):
        return (output_of("readelf", "-n", path).partition("Build ID: ")[2].split() or [None])[0]

    def frames(self, path, addresses):
        """For each address, (function, file, line) with the outermost first."""
        found = []
        for block in ("\n" + output_of("addr2line", "-afie", path, *map(hex, addresses))).split("\n0x")[1:]:
            lines = block.splitlines()[1:]
            places = [place.split(" ")[0].rsplit(":", 1) for place in lines[1::2]]
            found.append([(n, f, int(at)) for n, (f, at) in zip(lines[::2], places, strict=True)][::-1])
        return found


class Recorder:
    """A namer and a bundle, read back through SQL."""

    def __init__(self, directory):
        directory.mkdir()
        self.directory = directory
        self.writer = Writer(directory, 1_000_000)
        self.sources = Sources(self.writer)
        self.namer = Namer(self.writer, self.sources)
        self.view = ProcessView.of(os.getpid())
        self._last_id = 0

    def image(self, path, descriptor=-1, role=Role.PLAIN):
        self._last_id += 2
        build_id = Binutils().build_id(path) if Path(path).exists() else None
        descriptor = os.open(path, os.O_RDONLY) if descriptor == -1 else descriptor
        self.namer.add_image(Image(self._last_id, str(path), build_id, role), descriptor, self.view)
        return self._last_id

    def name(self, image, address, function_start=None):
        self._last_id += 2
        return self.namer.add_location(self._last_id, image, address, function_start).name

    def locate(self, image, address):
        self.name(image, address)
        return self._last_id

    def frames(self, location):
        return self._query(
            "SELECT name, path, line FROM locations JOIN functions ON functions.id = function"
            f" LEFT JOIN files ON files.id = file WHERE locations.id = {location} ORDER BY depth"
        )

    def embedded(self):
        rows = self._query("SELECT path, line, text FROM sources JOIN files ON files.id = file")
        return {(path, line): text for path, line, text in rows}

    def warnings(self):
        return {code for (code,) in self._query("SELECT code FROM warnings")}

    def _query(self, query):
        self.writer.commit(0)
        database = sqlite3.connect(next(self.directory.glob("*.sqlite")))
        try:
            return database.execute(query).fetchall()
        finally:
            database.close()


@pytest.fixture(autouse=True)
def without_index_cache(monkeypatch):
    monkeypatch.delenv("PYPROF_INDEX_CACHE")


@pytest.fixture
def binutils():
    return Binutils()


@pytest.fixture
def recorder(tmp_path):
    recorder = Recorder(tmp_path / "bundle")
    yield recorder
    recorder.namer.close()
    recorder.writer.close()


@pytest.fixture
def library(build):
    return build("symbols_library.c", "-shared", "-fPIC", output="libknown.so")


@pytest.fixture
def libc():
    return next(
        row.split()[-1] for row in Path("/proc/self/maps").read_text().splitlines() if "/libc.so" in row
    )
