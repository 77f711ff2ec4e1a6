"""The recorders of a host's ranks index an image once between them."""

import os
import sys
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


def test_one_builds_it_for_all_and_it_has_no_name(new_index, binutils, library):
    before = set(psutil.Process().children())
    indexes = [new_index() for _ in range(3)]
    assert len(set(psutil.Process().children()) - before) == 1
    for index in indexes:
        assert_is_right(index, binutils, library)
        assert os.listdir("tmp") == []
        index.close()


def test_another_takes_over_from_one_that_gives_up(new_index, binutils, library):
    first, second = new_index(), new_index()
    first.close()
    assert_is_right(second, binutils, library)
    second.close()
    assert os.listdir("tmp") == []


SQUATTER = """
import os, socket, sys
planted = open(sys.argv[1], "w+")
print("not an index", file=planted, flush=True)
os.chmod(sys.argv[1], 0o700)
os.seteuid(65534)
beacon = socket.socket(socket.AF_UNIX)
beacon.bind("\\0" + sys.argv[1])
beacon.listen()
print(flush=True)
sys.stdin.read()
"""


def test_another_users_offer_is_not_taken(new_index, binutils, library, start):
    if os.geteuid():
        pytest.skip("only root can be another user")
    first = new_index()
    [address] = [each.laddr for each in psutil.Process().net_connections("unix") if "pyprof" in each.laddr]
    first.close()
    start(sys.executable, "-c", SQUATTER, address[1:], ready=True)
    index = new_index()
    assert_is_right(index, binutils, library)
    index.close()
    assert Path(address[1:]).read_text() == "not an index\n"
