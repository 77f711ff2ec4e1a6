"""Names from symbol tables, which are written at once."""

import ctypes
import os
import platform
import re
import resource
import shutil
import subprocess
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from pyprof.bundle.model import Image, Role
from pyprof.symbols import namer
from support.optional import tool
from support.running import PROGRAMS


def in_memory(data):
    descriptor = os.memfd_create("image")
    os.write(descriptor, data)
    return descriptor


def mappings(name):
    """(start, size, file offset) of this process's readable mappings of a file."""
    rows = [row.split() for row in Path("/proc/self/maps").read_text().splitlines() if row.endswith(name)]
    spans = [
        (*(int(end, 16) for end in row[0].split("-")), int(row[2], 16)) for row in rows if row[1][0] == "r"
    ]
    return [(start, end - start, offset) for start, end, offset in spans]


def test_a_name_is_in_the_bundle_before_any_drain(recorder, binutils, library):
    location = recorder.locate(recorder.image(library), binutils.functions(library)["exported"][-1])
    assert recorder.frames(location) == [("exported", None, None)]


def test_clones_count_as_their_function(recorder, binutils, library):
    image = recorder.image(library)
    clones = {name: span for name, span in binutils.functions(library).items() if "." in name}
    assert any(name.startswith("hidden.") for name in clones)
    for symbol, span in clones.items():
        assert recorder.name(image, span[0]) == symbol.split(".")[0]


def test_a_stripped_function_does_not_borrow_its_neighbours_name(recorder, binutils, library):
    functions = binutils.functions(library)
    binutils.run("strip", library)
    image = recorder.image(library)
    start = functions["after_aliased"][0]
    assert recorder.name(image, functions["aliased"][-1]) == "aliased"
    assert recorder.name(image, start + 2, start) == f"libknown.so+{start:#x}"
    assert recorder.name(image, start + 2) == f"libknown.so+{start + 2:#x}"
    assert recorder.warnings() == set()


def test_libc_functions_have_their_public_names(recorder, binutils, libc):
    functions = {name.split("@")[0]: span for name, span in binutils.functions(libc, "-D").items()}
    image = recorder.image(libc)
    for name in "malloc", "free", "read", "nanosleep", "pthread_mutex_lock", "qsort":
        assert recorder.name(image, functions[name][1]) == name


@pytest.mark.skipif(platform.machine() != "x86_64", reason="this machine is not x86-64")
@pytest.mark.parametrize("flags", [[], ["-fcf-protection", "-Wl,-z,ibtplt"]])
def test_plt_stubs_are_named_as_by_objdump(recorder, binutils, build, flags):
    program = build("symbols_library.c", *flags)
    stubs = re.findall(r"^([0-9a-f]+) <(\w+@plt)>:", binutils.run("objdump", "-d", program), re.MULTILINE)
    image = recorder.image(program)
    assert "getpid@plt" in dict(stubs).values()
    assert [(at, recorder.name(image, int(at, 16) + 1)) for at, _ in stubs] == stubs


@pytest.mark.parametrize("flags", [[], ["-no-pie", "-Wl,-z,force-bti,-z,pac-plt"]])
def test_plt_stubs_of_aarch64_are_named_as_by_objdump(recorder, flags):
    gcc, objdump, program = tool("aarch64-linux-gnu-gcc"), tool("aarch64-linux-gnu-objdump"), Path("program")
    subprocess.run(
        [gcc, PROGRAMS / "symbols_library.c", *flags, "-o", program], check=True, capture_output=True
    )
    listing = subprocess.check_output([objdump, "-d", program], text=True)
    stubs = re.findall(r"^([0-9a-f]+) <(\w+@plt)>:", listing, re.MULTILINE)
    image = recorder.image(program.absolute())
    assert "getpid@plt" in dict(stubs).values()
    for within in (1, 13):
        assert [(at, recorder.name(image, int(at, 16) + within)) for at, _ in stubs] == stubs


@pytest.mark.parametrize("mangling", [[], ["-Csymbol-mangling-version=v0"]])
def test_rust_names(recorder, binutils, mangling):
    if not shutil.which("rustc"):
        pytest.skip("this machine has no rustc")
    binutils.run("rustc", "-O", *mangling, PROGRAMS / "symbols_crate.rs", "-o", "crate")
    (span,) = (span for name, span in binutils.functions("crate").items() if "engine4spin" in name)
    assert recorder.name(recorder.image("crate"), span[0]) == "symbols_crate::engine::spin"


def test_a_deleted_file_keeps_its_names(recorder, binutils, library):
    address = binutils.functions(library)["exported"][0]
    image = recorder.image(library)
    library.unlink()
    assert recorder.name(image, address) == "exported"


@pytest.mark.parametrize("hash_style", ["gnu", "sysv"])
def test_segments_copied_from_memory_give_the_dynamic_symbols(recorder, binutils, build, hash_style):
    library = build("symbols_library.c", "-shared", "-fPIC", f"-Wl,--hash-style={hash_style}")
    ctypes.CDLL(str(library))
    descriptor = os.memfd_create("image")
    for start, size, offset in mappings(str(library)):
        os.pwrite(descriptor, ctypes.string_at(start, size), offset)
    image = recorder.image(library, descriptor)
    functions = binutils.functions(library, "-D")
    for name in "exported", "aliased", "main":
        assert recorder.name(image, functions[name][0]) == name
    assert recorder.warnings() == set()


def test_the_vdso(recorder, binutils):
    ((start, size, _),) = mappings("[vdso]")
    Path("vdso").write_bytes(ctypes.string_at(start, size))
    span = next(span for name, span in binutils.functions("vdso", "-D").items() if "clock_gettime" in name)
    image = recorder.image("[vdso]", in_memory(Path("vdso").read_bytes()))
    assert recorder.name(image, span[0]).endswith("clock_gettime")


def test_an_unreadable_image_is_named_by_address(recorder):
    assert recorder.name(recorder.image("/gone/libx.so (deleted)", None), 0x1234, 0x1200) == "libx.so+0x1200"
    assert recorder.warnings() == {"image-unreadable"}


@pytest.mark.parametrize("build_id", ["sha1", "none"])
@pytest.mark.parametrize("already_read", [False, True])
def test_an_overwritten_file_gives_no_names_of_the_new_build(
    recorder, binutils, build, build_id, already_read
):
    flags = ["-shared", "-fPIC", f"-Wl,--build-id={build_id}"]
    library = build("symbols_library.c", *flags, output="lib.so")
    other = build("symbols_library.c", *flags, "-DEXPORTED=imported", output="other.so")
    address = binutils.functions(library)["exported"][0]
    image = recorder.image(library)
    if already_read:
        assert recorder.name(image, address) == "exported"
    shutil.copyfile(other, library)
    location = recorder.locate(image, address)
    recorder.namer.finish()
    assert recorder.frames(location) == [(f"lib.so+{address:#x}", None, None)]
    assert recorder.warnings() == {"image-changed"}


def test_a_cut_file_keeps_its_dynamic_symbols(recorder, binutils, library):
    address = binutils.functions(library)["exported"][0]
    image = recorder.image(library)
    os.truncate(library, library.stat().st_size - 100)
    assert recorder.name(image, address) == "exported"
    assert recorder.warnings() == {"image-damaged"}


@settings(max_examples=300, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(damage=st.lists(st.tuples(st.integers(-3000, 1500), st.binary(min_size=1, max_size=8)), max_size=20))
def test_any_damage_to_the_headers_and_tables_still_gives_a_name(recorder, library, damage):
    data = bytearray(library.read_bytes())
    for offset, noise in damage:
        data[offset % len(data) : offset % len(data) + len(noise)] = noise
    recorder.namer.add_image(Image(1, "lib.so", None, Role.PLAIN), in_memory(data), None)
    assert all(recorder.name(1, address, address) for address in range(0x1000, 0x1200, 16))


def test_more_images_than_descriptors(recorder, binutils, library, monkeypatch):
    monkeypatch.setattr(resource, "getrlimit", lambda _: (24, 24))
    monkeypatch.setattr(namer, "TABLES_MEMORY_BYTES", 0)
    address = binutils.functions(library)["exported"][0]
    before = len(os.listdir("/proc/self/fd"))
    images = [recorder.image(library) for _ in range(20)]
    assert [recorder.name(image, address) for image in images] == ["exported"] * 20
    assert len(os.listdir("/proc/self/fd")) - before <= 12
    recorder.namer.close()
    assert len(os.listdir("/proc/self/fd")) <= before
