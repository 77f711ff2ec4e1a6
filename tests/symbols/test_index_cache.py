"""PYPROF_INDEX_CACHE saves the indexing, and never changes an answer."""

import shutil
from pathlib import Path

import pytest

from pyprof.symbols import index_worker
from pyprof.symbols.index_cache import VARIABLE


@pytest.fixture
def cache(monkeypatch):
    monkeypatch.setenv(VARIABLE, "a cache")
    return Path("a cache")


@pytest.fixture
def first_frame(recorder, binutils, library):
    """Of the library's function, as a new recording would name it."""
    recorders = []

    def first_frame(name="exported"):
        recorders.append(another := type(recorder)(Path(f"bundle {len(recorders)}")))
        location = another.locate(another.image(library), binutils.functions(library)[name][0])
        another.namer.finish()
        return another.frames(location)[0]

    yield first_frame
    for each in recorders:
        each.namer.close()
        each.writer.close()


def test_a_kept_index_needs_no_worker_unless_others_may_write_there(cache, first_frame, monkeypatch):
    indexed = first_frame()
    assert indexed[2] and len(list(cache.iterdir())) == 1
    monkeypatch.setattr(index_worker, "__file__", "/no/worker.py")
    assert first_frame() == indexed
    cache.chmod(0o770)
    assert first_frame() == ("exported", None, None)


def test_a_file_that_is_written_over_is_indexed_again(cache, first_frame, library, build):
    first_frame()
    shutil.copyfile(build("symbols_library.c", "-shared", "-fPIC", "-DEXPORTED=imported"), library)
    assert first_frame("imported")[2]
    assert len(list(cache.iterdir())) == 2


def test_a_damaged_entry_is_replaced(cache, first_frame):
    indexed = first_frame()
    [entry] = cache.iterdir()
    entry.write_bytes(b"")
    assert first_frame() == indexed
    assert entry.stat().st_size
