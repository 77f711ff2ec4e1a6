"""Blocks are those that each interpreter's own `dis` gives."""

import pickle
import subprocess
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pyprof.bytecode.blocks import basic_blocks, despecialised, is_whole
from pyprof.bytecode.opcodes import VERSIONS, opcodes
from support.interpreters import python
from support.running import PROGRAMS


@pytest.mark.parametrize("name", ["3.11", "3.12", "3.13", "3.14", "3.15"])
def test_blocks_and_opcodes_agree_with_dis(name):
    subprocess.run([python(name), PROGRAMS / "bytecode_by_dis.py", "facts"], check=True)
    version, known, codes = pickle.loads(Path("facts").read_bytes())
    assert {number: opcodes(version)[number][1:] for number in known} == known
    assert sum(in_memory != plain for _, in_memory, plain, _, _ in codes) > 20
    for function, in_memory, plain, exception_table, blocks in codes:
        assert despecialised(in_memory, version) == plain, function
        assert is_whole(in_memory, version), function
        assert basic_blocks(plain, exception_table, version) == blocks, function
        assert basic_blocks(in_memory, exception_table, version) == blocks, function


@given(st.binary(max_size=200), st.binary(max_size=40), st.sampled_from(sorted(VERSIONS)))
def test_blocks_tile_any_bytes(bytecode, exception_table, version):
    blocks = basic_blocks(bytecode, exception_table, version)
    assert [at for block in blocks for at in range(block.start, block.end)] == list(range(len(bytecode)))
    assert basic_blocks(despecialised(bytecode, version), exception_table, version) == blocks
