"""The recorders of a host's ranks index an image once between them."""

import os
import tempfile
from pathlib import Path

import psutil
import pytest

from pyprof.symbols import index_cache
from pyprof.symbols.elf import ElfFile
from pyprof.symbols.indexing import Index
from support.running import wait_until


@pytest.fixture
def new_index(library, monkeypatch):
    monkeypatch.delenv(index_cache.VARIABLE, raising=False)
    Path("tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", os.path.abspath("tmp"))
    with open(library, "rb") as file:
        elf = ElfFile(file)
        yield lambda: Index(elf, 1 << 30, in_background=False, among_ranks=True)


def assert_is_right(index, binutils, library):
    wait_until(lambda: index.exit_status() == 0)
    address = binutils.functions(library)["exported"][0]
    with index.opened() as look_up:
        assert look_up(address)[0][1:] == binutils.frames(library, [address])[0][0][1:]


def test_one_builds_and_the_last_removes_it(new_index, binutils, library):
    before = set(psutil.Process().children())
    indexes = [new_index() for _ in range(3)]
    assert len(set(psutil.Process().children()) - before) == 1
    for index in indexes:
        assert_is_right(index, binutils, library)
        assert len(os.listdir("tmp")) == 1
        index.close()
    assert os.listdir("tmp") == []


def test_another_takes_over_from_one_that_gives_up(new_index, binutils, library):
    first, second = new_index(), new_index()
    first.close()
    assert_is_right(second, binutils, library)
    second.close()
    assert os.listdir("tmp") == []


def test_a_file_that_others_may_write_is_left_alone(new_index, binutils, library):
    first = new_index()
    [planted] = Path("tmp").iterdir()
    first.close()
    planted.write_text("not an index")
    planted.chmod(0o777)
    index = new_index()
    assert_is_right(index, binutils, library)
    index.close()
    assert planted.read_text() == "not an index"
