import re
import time

import pytest

from pyprof.symbols.elf import ElfFile
from pyprof.symbols.excerpt import excerpt
from pyprof.symbols.indexing import Index
from support.consumers import output_of
from support.running import PROGRAMS


def built(build, *flags):
    program = build("grind_main.c", PROGRAMS / "grind_other.c", *flags)
    symbols = re.findall(r"(\w+) T (main|other)\n", output_of("nm", program).stdout)
    return program, {name: int(address, 16) for address, name in symbols}


def positions(elf, addresses):
    index = Index(elf, 1 << 30, in_background=False, among_ranks=False)
    try:
        while index.exit_status() is None:
            time.sleep(0.01)
        with index.opened() as look_up:
            return [look_up(address) for address in addresses]
    finally:
        index.close()


@pytest.mark.parametrize("flags", ["-gdwarf-4", "-gdwarf-5 -gz"])
def test_it_tells_the_same_of_its_units_and_lacks_the_others(build, flags, monkeypatch):
    monkeypatch.delenv("PYPROF_INDEX_CACHE", raising=False)
    program, at = built(build, *flags.split())
    wanted = [at["other"], at["other"] + 8]
    with program.open("rb") as file, excerpt(whole := ElfFile(file), wanted) as part:
        *found, of_main = positions(part, [*wanted, at["main"]])
        assert found == positions(whole, wanted)
    assert all(frames[0].file.endswith("grind_other.c") and frames[0].line for frames in found)
    assert not any(frame.line for frame in of_main)


def test_an_address_in_no_unit_needs_the_whole_file(build):
    program, at = built(build)
    with program.open("rb") as file, excerpt(whole := ElfFile(file), [at["other"], 1]) as part:
        assert part is whole


def test_units_that_refer_to_others_need_the_whole_file(build):
    program, at = built(build, "-O2", "-flto")
    with program.open("rb") as file, excerpt(whole := ElfFile(file), [at["main"]]) as part:
        assert part is whole
