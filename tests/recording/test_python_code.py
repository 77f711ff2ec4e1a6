"""Python code keeps its own name, and is quoted only from the text that it was compiled from."""

import importlib.util
import json
import os
import sqlite3
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from support.interpreters import python
from support.optional import optional
from support.running import PYPROF, exported, pyprof, select, wait_until

SPIN = """import time
end = time.process_time() + 0.3
while time.process_time() < end:
    for _ in range(5000): pass
"""
HOT = "    for _ in range(5000): pass"
OTHER = "".join(f"something_else_{number} = None\n" for number in range(9))


def quoted(file, line, bundle="b.dtps"):
    """The text of a line that was sampled, or None."""
    query = (
        "SELECT DISTINCT text FROM locations JOIN functions ON functions.id = function "
        "JOIN files ON files.id = functions.file "
        "LEFT JOIN sources ON sources.file = files.id AND sources.line = locations.line "
        f"WHERE path GLOB '{file}' AND locations.line = {line}"
    )
    [(text,)] = select(query, bundle)
    return text or None


def record(version, script, *flags):
    Path("main.py").write_text(script)
    pyprof("-o", "b", *flags, python(version), "main.py")


@pytest.mark.parametrize("version", ["3.8", "3.11", "3.14"])
def test_a_relative_name_counts_from_the_folder_that_the_process_entered(version):
    Path("inner").mkdir()
    Path("inner/job.py").write_text(SPIN)
    Path("job.py").write_text("first = 1\n")
    record(version, "import os, runpy\nos.chdir('inner')\nrunpy.run_path('job.py')\n")
    assert quoted("job.py", 4) == HOT


def test_of_two_files_that_fit_a_relative_name_neither_is_quoted():
    Path("inner").mkdir()
    Path("inner/job.py").write_text(SPIN)
    Path("job.py").write_text(SPIN.replace("5000", "7000"))
    record("3.11", "import os, runpy\nos.chdir('inner')\nrunpy.run_path('job.py')\n")
    assert quoted("job.py", 4) is None


@pytest.mark.parametrize(
    ("version", "name"), [("3.8", "page.html"), ("3.11", "page.html"), ("3.12", "other.py")]
)
def test_generated_code_is_not_quoted_from_the_file_whose_name_it_borrows(version, name):
    Path(name).write_text(OTHER)
    record(version, f"import os\nexec(compile({SPIN!r}, os.path.abspath({name!r}), 'exec'))\n")
    assert quoted(f"*/{name}", 4) is None


def test_a_jinja_template_is_not_given_the_lines_of_the_code_that_was_made_from_it():
    optional(importlib.util.find_spec("jinja2"), "jinja2")
    Path("page.html").write_text(
        "{% block rows %}{% for _ in range(3) %}{{ spin() }}{% endfor %}{% endblock %}"
    )
    Path("main.py").write_text(
        "import jinja2\n"
        "page = jinja2.Environment(loader=jinja2.FileSystemLoader('.')).get_template('page.html')\n"
        f"page.render(spin=lambda: exec({SPIN.replace('0.3', '0.1')!r}, {{}}))\n"
    )
    pyprof("-o", "b", sys.executable, "main.py")
    query = (
        "SELECT DISTINCT name, first_line, line FROM locations JOIN functions ON functions.id = function "
        "JOIN files ON files.id = file WHERE path GLOB '*page.html' AND name != '<module>' ORDER BY name"
    )
    assert select(query, "b.dtps") == [("block_rows", None, None), ("root", None, None)]


def test_generated_code_is_not_quoted_from_the_file_that_made_it():
    record("3.11", f"text = {SPIN!r}\ncode = compile(text, __file__, 'exec')\nexec(code)\nprint()\n")
    assert quoted("*/main.py", 4) is None


def test_a_module_in_a_zip_file_is_quoted_from_there():
    with zipfile.ZipFile("app", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("__main__.py", SPIN)
    pyprof("-o", "b", sys.executable, "app")
    assert quoted("*app/__main__.py", 4) == HOT


@pytest.mark.parametrize("version", ["3.8", "3.11", "3.13t", "3.15"])
def test_code_that_is_in_linecache_is_quoted_from_there(version):
    name = "<" + "long " * 30 + ">"
    script = (
        f"import linecache\ntext = {SPIN!r} + '# \\u20ac'\n"
        f"linecache.cache[{name!r}] = (0, None, text.splitlines(True), {name!r})\n"
        f"exec(compile(text, {name!r}, 'exec'))\ninput()\n"
    )
    Path("main.py").write_text(script)
    with subprocess.Popen([PYPROF, "-o", "b", python(version), "main.py"], stdin=subprocess.PIPE) as recorder:
        wait_until(lambda: has_text(HOT))
        recorder.communicate(b"\n")
    assert quoted(name, 4) == HOT


def has_text(text):
    try:
        return (text,) in select("SELECT text FROM sources", "b.dtps")
    except sqlite3.Error:
        return False


@pytest.mark.slow
def test_a_cell_of_a_real_kernel_has_its_number_and_text(monkeypatch, tmp_path):
    from jupyter_client.manager import start_new_kernel

    spec = tmp_path / "kernels" / "profiled"
    spec.mkdir(parents=True)
    kernel = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    (spec / "kernel.json").write_text(
        json.dumps({"argv": [PYPROF, "-o", "b", *kernel], "display_name": "x", "language": "python"})
    )
    for variable in "JUPYTER_PATH", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR":
        monkeypatch.setenv(variable, str(tmp_path))
    manager, client = start_new_kernel(kernel_name="profiled", startup_timeout=120)
    try:
        for cell in "1", "2", SPIN:
            client.execute_interactive(cell, timeout=60)
        wait_until(lambda: has_text(HOT))
        assert quoted("Cell In[[]3]", 4) == HOT
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


NAMESAKES = """import collections, dataclasses
First, Second = (dataclasses.make_dataclass(name, ["x"]) for name in ("First", "Second"))
Pair = collections.namedtuple("Pair", "x y")
left, right = (lambda: len("")), (lambda: abs(0))
made = []
for body in "1", "[1] * 2":
    exec("def generated(): return " + body)
    made.append(generated)
for calls, call in enumerate([First, Second], 11):
    for _ in range(calls): call(0)
for calls, call in enumerate([right, left, *made], 13):
    for _ in range(calls): call()
for _ in range(17): Pair(1, 2)
"""


@pytest.mark.parametrize("version", ["3.11", "3.12", "3.14t", "3.15"])
def test_functions_with_one_name_and_line_stay_apart(version):
    record(version, NAMESAKES, "-calls")
    calls = {each["name"]: each["calls"] for each in exported("b.dtps")["processes"][0]["calls"]["functions"]}
    expected = [
        "First.__init__",
        "Second.__init__",
        "<lambda #2>",
        "<lambda #1>",
        "generated",
        "generated #2",
    ]
    assert [calls.get(name) for name in [*expected, "Pair.__new__"]] == list(range(11, 18))


@pytest.mark.parametrize("version", ["3.8", "3.13"])
def test_samples_of_two_lambdas_on_a_line_stay_apart(version):
    record(version, "f, g = (lambda n: sum(range(n))), (lambda n: sum(range(n + 1)))\nf(10**7), g(10**7)\n")
    query = "SELECT DISTINCT name FROM functions JOIN files ON files.id = file WHERE path GLOB '*main.py'"
    assert sum("lambda" in name for (name,) in select(query, "b.dtps")) == 2


@pytest.mark.slow
def test_a_frozen_program_is_told_from_the_library_that_it_carries():
    Path("frozen.py").write_text(SPIN + "import json\njson.dumps([list(range(300_000))], indent=1)\n")
    build = [sys.executable, "-m", "PyInstaller", "--log-level", "ERROR", "frozen.py"]
    subprocess.run(build, check=True, env={**os.environ, "PYINSTALLER_CONFIG_DIR": "cache"})
    pyprof("-o", "covered", "-coverage", "dist/frozen/frozen")
    assert select("SELECT path FROM coverage_listings", "covered.dtps") == [(os.path.abspath("frozen.py"),)]
    pyprof("-o", "b", "dist/frozen/frozen")
    assert quoted("frozen.py", 4) == HOT
    assert not select("SELECT path FROM files WHERE path GLOB 'json/*'", "b.dtps")
    Path("frozen.py").write_text(SPIN.replace("5000", "7000"))
    pyprof("-o", "edited", "dist/frozen/frozen")
    assert quoted("frozen.py", 4, "edited.dtps") is None
