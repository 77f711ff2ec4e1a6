"""The agent remembers code objects by address, and must not follow what it remembers of a dead one."""

from pathlib import Path

import pytest

from support.calls import Counted
from support.heap import recorded
from support.interpreters import python

# A name this long has a mapping of its own, which goes when the code does.
SCRIPT = """\
def template():
    return bytes(300_000)
addresses = []
for turn in range(20):
    for repeats in 8_000_000, 1:
        code = template.__code__.replace(co_qualname="short" * repeats)
        addresses.append(id(code))
        eval(code)
        del code
assert len(set(addresses)) < len(addresses) / 2
"""


@pytest.mark.parametrize("version", ["3.11", "3.13"])
def test_new_code_where_code_was_whose_name_has_been_unmapped(version):
    Path("reuses.py").write_text(SCRIPT)
    heap = recorded("-calls", "-allocations", python(version), "-S", "reuses.py")
    assert Counted(heap.path).totals["short"].calls == 20
    assert heap.bytes("allocated", "short") == pytest.approx(20 * 300_000, rel=0.1)
