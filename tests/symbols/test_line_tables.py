import argparse
import dataclasses
import sys
import types
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pyprof.symbols.line_tables import Code, fits, spans


def codes_in(code):
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from codes_in(constant)


def described(code):
    return Code(code.co_qualname, "", code.co_firstlineno, sys.version_info[1], code.co_linetable)


@pytest.mark.parametrize("module", [argparse, dataclasses])
def test_code_fits_its_own_text_and_not_one_that_has_moved(module):
    text = Path(module.__file__).read_bytes()
    lines = text.splitlines()
    for code in codes_in(compile(text, "", "exec")):
        positions = {each for each in code.co_positions() if each[0] and each[3]}
        assert spans(described(code)) == positions
        assert fits(described(code), lines), code
        assert not fits(described(code), [b""] + [b" " + line for line in lines]), code


@given(st.binary(), st.integers(0, 5), st.integers(0, 15), st.binary().map(bytes.splitlines))
def test_any_table_gets_an_answer(table, first_line, minor, lines):
    assert fits(Code("<module>", "", first_line, minor, table), lines) in (True, False)
