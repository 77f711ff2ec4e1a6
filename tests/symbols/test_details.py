"""Files, lines and inlined frames from DWARF."""

import os
import shutil
import time
from pathlib import Path

import psutil
import pytest

from pyprof.bundle.model import Role
from pyprof.symbols import details
from support.running import PROGRAMS, wait_until

SOURCE = PROGRAMS / "symbols_library.c"


def line_with(text):
    return next(number for number, line in enumerate(SOURCE.read_text().splitlines(), 1) if text in line)


INLINED = [(name, str(SOURCE), line_with(f"in {name} ")) for name in ("exported", "middle", "inner")]


@pytest.fixture
def inlined_address(binutils):
    def inlined_address(path):
        span = binutils.functions(path)["exported"]
        return span[binutils.frames(path, span).index(INLINED)]

    return inlined_address


def finished(recorder, path, address, **options):
    location = recorder.locate(recorder.image(path, **options), address)
    recorder.namer.finish()
    return recorder.frames(location)


def split_off_debug_file(binutils, library, place):
    place.parent.mkdir(exist_ok=True)
    binutils.run("objcopy", "--only-keep-debug", "--compress-debug-sections=zlib", library, place)
    binutils.run("objcopy", "--strip-all", f"--add-gnu-debuglink={place}", library)


@pytest.mark.parametrize("flags", ["-shared -fPIC", "-no-pie", "-gdwarf-4", "-gz=zlib", "-gz=zlib-gnu"])
def test_every_address_of_a_function_agrees_with_addr2line(recorder, binutils, build, flags):
    program = build("symbols_library.c", *flags.split())
    span = binutils.functions(program)["exported"]
    image = recorder.image(program)
    locations = [recorder.locate(image, address) for address in span]
    recorder.namer.finish()
    frames = [recorder.frames(location) for location in locations]
    binutils.run("objcopy", "--decompress-debug-sections", program, "plain")
    assert frames == binutils.frames("plain", span)
    assert INLINED in frames
    assert recorder.warnings() == set()


def test_detail_and_source_arrive_during_the_recording(recorder, library, inlined_address):
    image, address = recorder.image(library), inlined_address(library)
    early = recorder.locate(image, address)
    wait_until(lambda: recorder.namer.drain() or recorder.frames(early) == INLINED, seconds=150)
    late = recorder.locate(image, address)
    recorder.namer.drain()
    recorder.sources.drain()
    assert recorder.frames(late) == INLINED
    assert recorder.embedded()[INLINED[-1][1:]] == "    sink += getpid(); /* in inner */"


def test_cpp_names(recorder, binutils, build):
    program = build("symbols_widget.cpp")
    image = recorder.image(program)
    spans = [span for name, span in binutils.functions(program).items() if "2ns" in name]
    locations = [recorder.locate(image, address) for span in spans for address in span]
    recorder.namer.finish()
    chains = {tuple(frame[0] for frame in recorder.frames(location)) for location in locations}
    assert chains == {("ns::Widget::spin",), ("ns::Widget::spin", "ns::Widget::nudge"), ("ns::turn<int>",)}


def test_code_without_dwarf_gets_no_line_from_its_neighbour(recorder, binutils, build):
    Path("plain.c").write_text("int plain(int value) { return value * 3; }\n")
    binutils.run("gcc", "-c", "plain.c")
    program = build("symbols_library.c", "plain.o")
    assert finished(recorder, program, binutils.functions(program)["plain"][1]) == [("plain", None, None)]


@pytest.mark.parametrize(("build_id", "folder"), [("sha1", "."), ("none", ".debug")])
def test_a_debug_link_is_followed(recorder, binutils, build, inlined_address, tmp_path, build_id, folder):
    program = build("symbols_library.c", f"-Wl,--build-id={build_id}")
    address = inlined_address(program)
    split_off_debug_file(binutils, program, tmp_path / folder / "known.debug")
    assert finished(recorder, program, address) == INLINED


@pytest.mark.parametrize("build_id", ["sha1", "none"])
def test_the_debug_file_of_another_build_is_refused(recorder, binutils, build, tmp_path, build_id):
    program = build("symbols_library.c", f"-Wl,--build-id={build_id}", output="known")
    other = build("symbols_library.c", f"-Wl,--build-id={build_id}", "-DEXPORTED=imported", output="other")
    address = binutils.functions(program)["exported"][0]
    split_off_debug_file(binutils, program, tmp_path / "known.debug")
    binutils.run("objcopy", "--only-keep-debug", other, "known.debug")
    assert finished(recorder, program, address) == [(f"known+{address:#x}", None, None)]
    assert recorder.warnings() == {"debug-file-mismatch"}


def test_libc_by_build_id_even_when_it_cannot_be_opened(recorder, binutils, libc):
    build_id = binutils.build_id(libc)
    debug_file = Path(f"/usr/lib/debug/.build-id/{build_id[:2]}/{build_id[2:]}.debug")
    if not debug_file.exists():
        pytest.skip("this machine has no debug file for libc")
    address = binutils.functions(debug_file)["_int_malloc"][0]
    name, file, line = finished(recorder, libc, address, descriptor=None)[0]
    assert (name, Path(file).name, line) == (
        "_int_malloc",
        "malloc.c",
        binutils.frames(libc, [address])[0][0][2],
    )


def test_damaged_dwarf_leaves_the_name(recorder, binutils, library, inlined_address):
    address = inlined_address(library)
    Path("noise").write_bytes(b"\xff" * 500)
    binutils.run("objcopy", "--update-section", ".debug_abbrev=noise", library)
    assert finished(recorder, library, address) == [("exported", None, None)]
    assert recorder.warnings() == {"debug-info-damaged"}


def test_a_file_cut_while_it_is_indexed_leaves_the_name(recorder, library, inlined_address):
    location = recorder.locate(recorder.image(library), inlined_address(library))
    recorder.namer.drain()
    os.truncate(library, 5000)
    recorder.namer.finish()
    assert recorder.frames(location) == [("exported", None, None)]
    assert recorder.warnings() == {"image-changed"}


def test_what_outgrows_the_budget_waits_for_the_end(recorder, library, inlined_address, monkeypatch):
    monkeypatch.setattr(details, "BACKGROUND_MEMORY_BYTES", 1)
    time.sleep(details._YOUNG_S)  # A younger recording starts no worker for so few addresses.
    others = set(psutil.Process().children())
    location = recorder.locate(recorder.image(library), inlined_address(library))
    wait_until(lambda: recorder.namer.drain() or set(psutil.Process().children()) <= others, seconds=150)
    assert recorder.frames(location) == [("exported", None, None)]
    recorder.namer.finish()
    assert recorder.frames(location) == INLINED


def test_an_interpreter_is_known_by_function_only(recorder, library, inlined_address):
    frames = finished(recorder, library, inlined_address(library), role=Role.INTERPRETER)
    assert frames == [("exported", None, None)]


def test_a_source_newer_than_its_image_is_left_out(recorder, binutils, tmp_path):
    source = shutil.copy(SOURCE, tmp_path)
    binutils.run("gcc", "-g", source, "-o", "known")
    os.utime(source, ns=(0, os.stat("known").st_mtime_ns + 1))
    assert finished(recorder, "known", binutils.functions("known")["aliased"][0])[0][1] == source
    assert recorder.embedded() == {}
    assert recorder.warnings() == {"source-changed"}
