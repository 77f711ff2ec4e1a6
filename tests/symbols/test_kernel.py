from pathlib import Path

import pytest

from pyprof.symbols.kernel import KernelSymbols

LISTING = """\
ffffffffc0001000 t in_module.isra.0\t[module]
ffffffff81000000 T startup
ffffffff81000000 T _stext
ffffffff81000100 t second
ffffffff81000200 T _etext
ffffffff81000300 D data
"""


def test_only_code_is_named():
    Path("kallsyms").write_text(LISTING)
    name = KernelSymbols("kallsyms").name
    found = [name(0xFFFFFFFF81000000 + offset) for offset in (-1, 0, 0xFF, 0x100, 0x200, 0x301)]
    assert found == [None, "startup", "startup", "second", None, None]
    assert (name(0xFFFFFFFFC0001010), name(0xFFFFFFFFD0000000)) == ("in_module", None)


def test_hidden_addresses_give_no_names():
    Path("kallsyms").write_text("0000000000000000 T startup\n")
    assert KernelSymbols("kallsyms").name(1) is None
    assert KernelSymbols("missing").name(1) is None


def test_the_running_kernel():
    with open("/proc/kallsyms") as listing:
        address = next((int(row.split()[0], 16) for row in listing if row.endswith(" vfs_read\n")), 0)
    if not address:
        pytest.skip("the kernel hides its addresses from this user")
    assert KernelSymbols().name(address + 1) == "vfs_read"
