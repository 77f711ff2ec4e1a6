import pytest
from hypothesis import given
from hypothesis import strategies as st

from pyprof.symbols.names import MAX_NAME_CHARACTERS, readable


@pytest.mark.parametrize(
    "symbol",
    [
        "_ZNK2ns6Widget4spinEl",
        "_ZN12_GLOBAL__N_13fooEv",
        "_ZNKR1A1fEv",
        "_ZN1AC2Ev",
        "_ZNK1AclEv",
        "_ZN1AaNEi",
    ],
)
def test_cpp_names_agree_with_cxxfilt(binutils, symbol):
    assert readable(f"{symbol}.isra.0.cold") == binutils.run("c++filt", "--no-params", symbol).strip()


@pytest.mark.parametrize(
    ("symbol", "name"),
    [
        ("work.constprop.0.isra.0", "work"),
        ("work.part.12.lto_priv.0", "work"),
        ("work.llvm.8273645", "work"),
        ("work._omp_fn.0", "work._omp_fn.0"),
        ("main.coldStart", "main.coldStart"),
        ("memcpy@@GLIBC_2.14", "memcpy"),
        ("__GI__IO_puts", "_IO_puts"),
        ("draw__Fi", "draw__Fi"),
        ("_Reset", "_Reset"),
        ("_ZN3std2io4Read11read_to_end17hb85a0f6802e14499E.llvm.123", "std::io::Read::read_to_end"),
    ],
)
def test_suffixes(symbol, name):
    assert readable(symbol) == name


DOUBLING = "_Z1fI1AIiiE" + "".join(f"S0_IS{n}_S{n}_E" for n in "123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ") + "Evv"


@pytest.mark.parametrize(
    "symbol",
    [
        DOUBLING,
        "_Z1f" + "SaI" * 60,
        "_Z1fI" + "P" * 16000 + "iEvv",
        "_RINvC1a1f" + "R" * 16000 + "uE",
        "_Z\udcff",
    ],
    ids=["doubling", "backtracking", "deep C++", "deep Rust", "not UTF-8"],
)
def test_hostile_symbols_stay_short(symbol):
    assert 0 < len(readable(symbol)) <= MAX_NAME_CHARACTERS


@given(st.sampled_from(["_Z", "_ZN", "_R", "_RNv"]), st.text("0123_ABCEIKLNPRSTXabcfilpv.@$", max_size=60))
def test_any_symbol_has_a_name(prefix, rest):
    assert readable(prefix + rest)
