"""Debug information that is not in the program's own .symtab, .eh_frame and DWARF."""

import contextlib
import http.server
import lzma
import os
import platform
import shutil
import subprocess
import threading
from pathlib import Path

import pytest

from pyprof.symbols import debuginfod
from pyprof.symbols.elf import SHF_COMPRESSED, ElfFile
from support.optional import tool
from support.running import PROGRAMS, count, folded, pyprof, select

SOURCE = PROGRAMS / "inlined_spin.c"


def line_of(mark):
    return next(number for number, text in enumerate(SOURCE.read_text().splitlines(), 1) if mark in text)


def run(*command):
    subprocess.run(list(map(str, command)), check=True)


def hottest(program, **options):
    pyprof("-o", "b", program, **options)
    return folded("b.dtps").most_common(1)[0][0][-2:]


def warnings():
    return {code for (code,) in select("SELECT code FROM warnings WHERE code LIKE 'debug%'", "b.dtps")}


WHOLE = (f"spin ({SOURCE}:{line_of('/* call')})", f"stir ({SOURCE}:{line_of('/* hot')})")


@pytest.fixture
def shared_by_dwz(build):
    programs = [shutil.copy(build(SOURCE.name), name) for name in ("first", "second")]
    run(tool("dwz"), "-m", "common.debug", "-M", os.path.abspath("common.debug"), *programs)
    assert b".gnu_debugaltlink" in Path("first").read_bytes()


def test_dwz_has_moved_the_names_to_a_shared_file(shared_by_dwz):
    assert (hottest("./first"), warnings()) == (WHOLE, set())
    os.unlink("common.debug")
    hottest("./first")
    assert warnings() == {"debug-info-incomplete"}


@pytest.mark.parametrize("version", [4, 5])
def test_split_dwarf(version):
    run("gcc", "-O2", f"-gdwarf-{version}", "-gsplit-dwarf", SOURCE, "-o", "app")
    assert (hottest("./app"), warnings()) == (WHOLE, set())
    for file in Path().glob("*.dwo"):
        file.unlink()
    assert hottest("./app")[-1] == f"spin ({SOURCE}:{line_of('/* hot')})"
    assert warnings() == {"debug-info-incomplete"}


@pytest.mark.parametrize("is_damaged", [False, True])
def test_symbols_in_gnu_debugdata(build, recorder, binutils, is_damaged):
    program = build(SOURCE.name)
    run("objcopy", "--only-keep-debug", program, "mini")
    run("strip", "--strip-debug", "mini")
    Path("mini.xz").write_bytes(lzma.compress(Path("mini").read_bytes())[is_damaged:])
    run("objcopy", "--strip-all", "--add-section", ".gnu_debugdata=mini.xz", program, "app")
    address = next(at.start for name, at in binutils.functions(program).items() if name.startswith("spin"))
    name = recorder.name(recorder.image(Path("app").absolute()), address)
    assert (name, recorder.warnings()) == (
        (f"app+{address:#x}", {"image-damaged"}) if is_damaged else ("spin", set())
    )


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the program is x86-64 assembly")
@pytest.mark.parametrize("compression", ["none", "zlib-gabi", "zlib-gnu", "zstd"])
def test_debug_frame_unwinds(build, compression):
    program = build("debug_frame_only.c", "-fno-asynchronous-unwind-tables")
    if compression == "zstd" and "zstd" not in subprocess.getoutput("objcopy --help"):
        pytest.skip("objcopy cannot compress with zstd")
    run("objcopy", f"--compress-debug-sections={compression}", program, "packed")
    with open("packed", "rb") as file:
        sections = ElfFile(file).sections
    is_packed = ".zdebug_frame" in sections or bool(sections[".debug_frame"].flags & SHF_COMPRESSED)
    assert is_packed == (compression != "none")
    pyprof("-o", "b", "./packed")
    stacks = folded("b.dtps")
    assert count(stacks, "_start", "main", "middle", "hidden_frame") == count(stacks, "hidden_frame") > 20


@pytest.mark.parametrize(("at", "damage"), [(8, (2**40).to_bytes(8, "little")), (8, b"\x10"), (30, bytes(8))])
def test_a_damaged_compressed_debug_frame_costs_only_callers(build, at, damage):
    program = build("debug_frame_only.c", "-fno-asynchronous-unwind-tables")
    run("objcopy", "--compress-debug-sections=zlib-gabi", program, "packed")
    with open("packed", "r+b") as file:
        os.pwrite(file.fileno(), damage, ElfFile(file).sections[".debug_frame"].offset + at)
    pyprof("-o", "b", "./packed")
    assert count(folded("b.dtps"), "hidden_frame") > 20


def test_a_program_goes_by_the_link_that_started_it(build):
    run("strip", build(SOURCE.name), "-o", "store-check")
    os.symlink("store-check", "store-server")
    assert hottest("./store-server")[-1].startswith("store-server+0x")


@contextlib.contextmanager
def serving(files, monkeypatch, hold=None):
    """A debuginfod server on loopback, for files by build id."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            if hold:
                hold.wait()
            data = files.get(self.path.removeprefix("/buildid/").removesuffix("/debuginfo"))
            self.send_response(200 if data else 404)
            self.send_header("Content-Length", str(len(data or b"")))
            self.end_headers()
            self.wfile.write(data or b"")

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        monkeypatch.setenv("DEBUGINFOD_URLS", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("DEBUGINFOD_CACHE_PATH", os.path.abspath("cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        try:
            yield
        finally:
            server.shutdown()


def test_debuginfod_gives_a_debug_file_and_the_one_that_it_shares(shared_by_dwz, binutils, monkeypatch):
    files = {binutils.build_id(name): Path(name).read_bytes() for name in ("first", "common.debug")}
    run("strip", "first")
    os.unlink("common.debug")
    with serving(files, monkeypatch):
        assert (hottest("./first"), warnings()) == (WHOLE, set())


def test_another_builds_file_from_a_server_is_not_used(build, binutils, monkeypatch):
    run("strip", build(SOURCE.name), "-o", "app")
    other = build(SOURCE.name, "-O1", output="other").read_bytes()
    with serving({binutils.build_id("app"): other}, monkeypatch):
        assert hottest("./app")[-1].startswith("app+0x")
    assert warnings() == {"debuginfod-failed"}


def test_a_server_that_never_answers_holds_nothing_up(build, binutils, monkeypatch, request):
    run("strip", build(SOURCE.name), "-o", "app")
    monkeypatch.setattr(debuginfod, "FINISH_LIMIT_S", 0.2)
    with serving({}, monkeypatch, hold := threading.Event()):
        recorder = request.getfixturevalue("recorder")
        assert recorder.name(recorder.image(Path("app").absolute()), 0x1100) == "app+0x1100"
        recorder.namer.drain()
        recorder.namer.finish()
        hold.set()
    assert recorder.warnings() == {"debuginfod-failed"}


def test_split_dwarf_for_an_ordinary_user(nobody):
    run("gcc", "-O2", "-g", "-gsplit-dwarf", shutil.copy(SOURCE, "."), "-o", "app")
    nobody.pyprof("-o", "b", "./app")
    assert count(folded("b.dtps"), "spin", "stir") and not warnings()


@pytest.mark.skipif(os.geteuid() != 0, reason="only root has rights that its target lacks")
def test_root_does_not_read_a_dwo_file_for_a_target_that_may_not(nobody):
    run("gcc", "-O2", "-g", "-gsplit-dwarf", shutil.copy(SOURCE, "."), "-o", "app")
    next(Path().glob("*.dwo")).chmod(0o600)
    pyprof("-o", "b", *nobody.prefix, "./app")
    assert not count(folded("b.dtps"), "stir") and warnings() == {"debug-info-incomplete"}
