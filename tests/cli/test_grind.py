import csv
import io
import re
import shutil
import sys
from collections import Counter
from decimal import Decimal
from pathlib import Path

import pytest

from pyprof.analysis.blocks import basic_blocks
from pyprof.bundle.model import Image, Role
from pyprof.bundle.reader import Bundle
from support.bundles import building, native, py
from support.consumers import annotated, output_of
from support.running import PROGRAMS, pyprof
from support.shop import MS_NS, SHOWN, shop


def level(name, *words):
    return pyprof("grind", "--mode=Sample", f"--aggregation-level={name}", *words)


def table(name, *words):
    return list(csv.DictReader(io.StringIO(level(name, *words).stdout)))


def heat_by(column, rows):
    heat = Counter()
    for row in rows:
        heat[row[column]] += Decimal(row["Heat"])
    return heat


def test_functions_of_several_traces():
    shop("a"), shop("b")
    level("FUNCTION", "*.dtps", "--output-file=out.csv")
    quoted = SHOWN.replace('"', '""')
    assert Path("out.csv").read_bytes().decode() == (
        "Function,Heat\r\nCart.total,0.100000000\r\nload,0.050000000\r\ncrunch,0.040000000\r\n"
        f'"\'{quoted}",0.010000000\r\n'
    )


def test_one_python_file():
    assert table("compiland", shop(), "--image=app.py") == [
        {"Compiland": "/app/app.py", "Heat": "0.075000000"}
    ]


def test_lines():
    text = level("line", shop(), "--process=0").stdout
    assert "positions: line\n" in text
    assert f"\n21 {50 * MS_NS}\n" in text
    assert annotated(text) == {
        "PROGRAM TOTALS": 95 * MS_NS,
        "/app/app.py:Cart.total": 50 * MS_NS,
        "/app/app.py:load": 25 * MS_NS,
        "/app/work.c:crunch": 20 * MS_NS,
    }


def test_the_call_graph_counts_recursion_once():
    with building() as builder:
        builder.sample(4, py("main", 1), py("a", 2), py("b", 3), py("a", 4), py("leaf", 5, "/app/other.py"))
        builder.sample(1, py("main", 6), py("b", 7))
    text = pyprof("grind", builder.path, "--mode=profile").stdout
    assert annotated(text) == {"PROGRAM TOTALS": 5, "/app/other.py:leaf": 4, "/app/app.py:b": 1}
    assert annotated(text, "--inclusive=yes") == {
        "PROGRAM TOTALS": 5,
        "/app/app.py:main": 5,
        "/app/app.py:b": 5,
        "/app/app.py:a": 4,
        "/app/other.py:leaf": 4,
    }


def test_thread_parts():
    """callgrind_annotate tells parts apart only if it gets one at a time."""
    text = pyprof("grind", shop(), "--mode=profile", "--thread-parts").stdout
    head, *parts = re.split("(?m)^(?=pid:)", text)
    found = {
        re.match(r"pid: (\d+)\n.*\nthread: (\d+)", part).groups(): annotated(head + part) for part in parts
    }
    assert {costs.pop("PROGRAM TOTALS") for costs in found.values()} == {100}
    assert {ids: sum(costs.values()) for ids, costs in found.items()} == {
        ("100", "100"): 70,
        ("100", "200"): 25,
        ("101", "101"): 5,
    }
    assert found["101", "101"][f"/app/(1) odd.py:{SHOWN}"] == 5


def test_builds_are_summed_wherever_they_are_and_never_mixed():
    traces = [
        ("a", "/a/lib.so", "aaaaaa", "x"),
        ("b", "/b/lib.so", "aaaaaa", "x"),
        ("c", "/a/lib.so", "cccccc", "y"),
    ]
    for name, path, build_id, source in traces:
        with building(name=name, interval_ns=2 * MS_NS if name == "b" else MS_NS) as builder:
            builder.writer.put_image(image := Image(9, path, build_id, Role.PLAIN))
            builder.writer.put_source("/app/app.py", 1, source)
            builder.sample(10, native("work", image))
            builder.sample(1, py("step"))
    done = level("function", "?.dtps")
    assert done.stdout.splitlines()[1:] == [
        "work [build aaaaaa],0.030000000",
        "work [build cccccc],0.010000000",
        "step [version 1],0.003000000",
        "step [version 2],0.001000000",
    ]
    assert "2 builds of /a/lib.so" in done.stderr
    assert table("function", "?.dtps", "--image=cccccc") == [{"Function": "work", "Heat": "0.010000000"}]
    assert "build cccccc" in pyprof("grind", "?.dtps", "--mode=sample", "--image=lib.so", status=1).stderr
    done = pyprof("grind", "?.dtps", "--mode=profile")
    assert annotated(done.stdout)["???:work [build aaaaaa]"] == 20
    assert "different intervals" in done.stderr


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("--mode=sample", 2, "TRACE is missing"),
        ("shop.dtps", 2, "--mode is missing"),
        ("shop.dtps --mode=sampel", 2, "Did you mean sample?"),
        ("shop.dtps --mode=sample", 2, "--image=PATH"),
        ("shop.dtps --mode=sample --thread-parts", 2, "only with --mode=profile"),
        ("shop.dtps --mode=sample --image=app.py", 1, "no Python bytecode"),
        ("shop.dtps --mode=sample --image=libwork.so", 1, "no machine code"),
        ("shop.dtps --mode=sample --image=other.so", 1, "/app/libwork.so"),
        ("polls.dtps --mode=profile", 1, "-timeprofiler"),
        ("x*.dtps --mode=profile", 1, "nothing matches"),
        ("none.dtps --mode=profile --output-file=no/file", 1, "cannot write"),
    ],
)
def test_mistakes(words, status, message):
    shop()
    with building(("activitymonitor",), "polls"):
        Path("out").write_text("precious")
    assert message in pyprof("grind", "--output-file=out", *words.split(), status=status).stderr
    assert Path("out").read_text() == "precious"


@pytest.mark.parametrize(
    ("machine", "code", "starts"),
    [
        # xor; L: call; dec; jne L; notrack jmp rax; ret
        ("x86_64", "31c0 e800010000 ffcf 75f7 3effe0 c3", [0, 2, 11, 14]),
        # nop; L: bl; tbnz w0, #3, L; b.eq E; nop; E: ret
        ("aarch64", "1f2003d5 40000094 e0ff1f37 40000054 1f2003d5 c0035fd6", [0, 4, 12, 16, 20]),
    ],
)
def test_blocks_of_known_code(machine, code, starts):
    blocks, is_whole = basic_blocks(machine, 0x1000, bytes.fromhex(code))
    assert ([block.start - 0x1000 for block in blocks], is_whole) == (starts, True)


@pytest.mark.counts_samples
@pytest.mark.parametrize(
    "flags", [["-pie"], ["-no-pie", "-gdwarf-4", "-gz"]], ids=["pie", "compressed-dwarf-4"]
)
def test_a_real_program(build, flags):
    program = build("grind_main.c", PROGRAMS / "grind_other.c", *flags)
    symbols = re.findall(r"(\w+) (\w+) T hot\n", output_of("nm", "-S", program).stdout)
    [(start, size)] = [(int(start, 16), int(size, 16)) for start, size in symbols]
    listing = output_of("objdump", "--disassemble=hot", "--no-show-raw-insn", program).stdout
    targets = {int(target, 16) for target in re.findall(r"\s(\w+) <hot\+0x", listing)}
    shutil.copy(program, "moved")
    pyprof("-timeprofiler", "-o", "a", program)
    pyprof("-timeprofiler", "-o", "b", "./moved")
    program.unlink()
    Path("moved").unlink()

    words = "?.dtps", "--image=grind_main"
    blocks, functions = table("basic-block", *words), heat_by("Function", table("function", *words))
    assert heat_by("Function", blocks) == functions
    of_hot = [
        (int(row["RVA"], 16), int(row["Size"]), row["Heat"]) for row in blocks if row["Function"] == "hot"
    ]
    assert [at for at, _, _ in of_hot] + [start + size] == [start] + [at + size for at, size, _ in of_hot]
    assert targets and targets <= {at for at, _, _ in of_hot}
    assert "0.000000000" in [heat for _, _, heat in of_hot]
    # The program spins on its own CPU clock. The margin is for samples that a loaded machine drops.
    assert float(functions["hot"] / functions.total()) == pytest.approx(0.75, abs=0.08)

    compilands = heat_by("Compiland", table("compiland", *words))
    assert compilands == heat_by("Compiland", blocks)
    in_other = sum(heat for name, heat in functions.items() if name.startswith(("from_header", "other")))
    assert compilands[str(PROGRAMS / "grind_other.c")] == in_other > 0
    assert annotated(level("line", *words).stdout)[f"{PROGRAMS}/grind_inline.h:hot"] > 0


def test_a_stripped_program(build):
    program = build("grind_main.c", PROGRAMS / "grind_other.c")
    [(start, size)] = re.findall(r"0*(\w+) (\w+) T hot\n", output_of("nm", "-S", program).stdout)
    output_of("strip", program)
    pyprof("-timeprofiler", "-o", "a", program)
    rows = table("basic-block", "a.dtps", "--image", program)
    of_hot = [row for row in rows if row["Function"] == f"grind_main+0x{start}"]
    assert sum(int(row["Size"]) for row in of_hot) == int(size, 16)
    assert {row["Compiland"] for row in rows} == {f"[{program}]"}


def test_the_interpreter_has_all_the_heat_of_a_python_loop():
    """The loop has no globals and allocates nothing, so most of its time is in the evaluation itself."""
    loop = "import time\ndef loop(turns):\n while time.process_time() < 0.3:\n  for _ in turns: pass\n"
    loop += "loop([0] * 99999)"
    pyprof("-timeprofiler", "-o", "a", sys.executable, "-c", loop)
    with Bundle("a.dtps") as bundle:
        images = {frame.function.image for frames in bundle.stacks.locations.values() for frame in frames}
    [interpreter] = [image for image in images if image and image.role is Role.INTERPRETER]
    functions = heat_by("Function", table("function", "a.dtps", "--image", interpreter.path))
    assert functions["_PyEval_EvalFrameDefault"] > functions.total() / 4
