import contextlib
import math
import random
import re

import pytest

from pyprof.symbols.compilands import compilands
from pyprof.symbols.elf import ElfError, ElfFile
from support.consumers import output_of
from support.running import PROGRAMS


def program_and_units(build, *flags):
    program = build("grind_main.c", PROGRAMS / "grind_other.c", *flags)
    units = {"hot": "grind_main.c", "main": "grind_main.c", "other": "grind_other.c"}
    symbols = re.findall(r"(\w+) T (hot|main|other)\n", output_of("nm", program).stdout)
    assert len(symbols) == len(units)
    return program, {int(address, 16): str(PROGRAMS / units[name]) for address, name in symbols}


@pytest.mark.parametrize("flags", ["-gdwarf-3", "-gdwarf-4 -gz", "-gdwarf-5 -ffunction-sections", "-g3"])
def test_each_version_of_dwarf(build, flags):
    program, units = program_and_units(build, *flags.split())
    with program.open("rb") as file:
        assert compilands(ElfFile(file), [*units, 1], math.inf) == units
        assert compilands(ElfFile(file), units, deadline_s=0) == {}


def test_damaged_dwarf_loses_only_names(build):
    program, units = program_and_units(build)
    whole, dice = program.read_bytes(), random.Random(1)
    with program.open("rb") as file:
        sections = [ElfFile(file).sections[f".debug_{part}"] for part in ("aranges", "info", "abbrev")]
    for _ in range(300):
        damaged = bytearray(whole)
        for section in dice.choices(sections, k=3):
            damaged[section.offset + dice.randrange(min(section.size_bytes, 150))] = dice.randrange(256)
        program.write_bytes(damaged)
        with program.open("rb") as file, contextlib.suppress(ElfError):
            assert compilands(ElfFile(file), units, math.inf).keys() <= units.keys()
