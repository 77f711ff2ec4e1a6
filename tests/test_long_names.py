import subprocess
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from pyprof import layout
from support.optional import tool
from support.running import pyprof

MAP = "std::_Hashtable<int, std::pair<const int, shop::{}>, std::allocator<int>, std::hash<int>>::{}"
CHAIN = (
    "<core::iter::adapters::map::Map<core::slice::iter::Iter<u64>, app::parsing::{}::{{closure#0}}> "
    "as core::iter::traits::iterator::Iterator>::fold"
)


def test_rows_keep_the_function_and_what_differs():
    wanted = {
        MAP.format("Order", "find"): ("Order", "::find"),
        MAP.format("Invoice", "find"): ("Invoice", "::find"),
        MAP.format("Order", "rehash"): ("_Hashtable", "::rehash"),
        CHAIN.format("headers"): ("headers", "::fold"),
        CHAIN.format("bodies"): ("bodies", "::fold"),
    }
    rows = layout.table("<<", [(name, "x" * 48) for name in wanted])
    for row, parts in zip(rows, wanted.values(), strict=True):
        assert len(row) <= layout.WIDTH and all(part in row for part in parts), row


def test_a_line_of_source_loses_its_end():
    assert layout.clipped("auto found = std::find(first, last, wanted);", 20) == "auto found = std::f…"


PARTS = st.sampled_from(["a::", "Long_" * 6, "<", ">", ", ", "f", "::", "{{closure}}", "operator<", "(", "B"])


@given(st.sets(st.lists(PARTS, max_size=30).map(lambda parts: "n::" + "".join(parts))), st.integers(12, 60))
def test_different_names_fit_and_stay_different(texts, width):
    names = list(filter(layout.long_names.is_scoped, texts))
    short = layout.clipped_apart(names, width)
    assert len(set(short.values())) == len(names)
    assert all(len(text) <= width for text in short.values())


def test_findings_and_tables_tell_two_instances_of_a_template_apart():
    Path("twins.cpp").write_text(
        "#include <ctime>\n#include <map>\n#include <string>\n"
        "struct Apples; struct Pears;\n"
        "template <class Index, class Fruit> struct WarehouseWithAnIndexOfItsOwn {\n"
        "  static void weigh(clock_t end) {\n"
        "    while (clock() < end) for (volatile int i = 0; i < 99999;) i = i + 1;\n"
        "  }\n"
        "};\n"
        "using Index = std::map<std::string, std::string>;\n"
        "int main() {\n"
        "  WarehouseWithAnIndexOfItsOwn<Index, Apples>::weigh(CLOCKS_PER_SEC / 5);\n"
        "  WarehouseWithAnIndexOfItsOwn<Index, Pears>::weigh(CLOCKS_PER_SEC / 3);\n"
        "}\n"
    )
    subprocess.run([tool("g++"), "-g", "twins.cpp", "-o", "twins"], check=True)
    said = pyprof("./twins").stderr + pyprof("summary", "twins.dtps").stdout
    rows = [line for line in said.splitlines() if "::weigh" in line and "%" in line]
    assert len(rows) >= 8 and all("Apples" in row or "Pears" in row for row in rows), said
