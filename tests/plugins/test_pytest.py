"""`pytest --pyprof` on a suite whose slow parts are planted."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from support.running import count, exported, folded

SUITE = """\
import asyncio, time
import pytest

def crunch(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end: sum(range(3000))

@pytest.fixture(params=["small", "large"])
def table(request):
    if request.param == "large": crunch(0.3)
    yield
    if request.param == "large": time.sleep(0.2)

def test_rows(table): pass

@pytest.mark.parametrize("seconds", [0, 0.4])
def test_naps(seconds, greeting):
    time.sleep(seconds)

async def fetch():
    await asyncio.sleep(0.3)

def test_awaits(): asyncio.run(fetch())

def test_fails(): assert False
"""
CONFTEST = """\
import pytest
def pytest_addoption(parser): parser.addoption("--greeting")
@pytest.fixture
def greeting(request): return request.config.getoption("greeting")
"""


def run(*words, status=1):
    Path("my tests").mkdir()
    Path("my tests/test_shop.py").write_text(SUITE)
    Path("my tests/conftest.py").write_text(CONFTEST)
    done = subprocess.run([sys.executable, "-m", "pytest", *words], capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


@pytest.mark.parametrize("workers", ["0", "2"])
def test_the_slowest_tests_and_fixtures_get_their_causes(workers):
    text = run("-n", workers, "--greeting=hello", "--pyprof", "my tests")
    assert "1 failed, 5 passed" in text
    for name, cause in [
        ("test_shop.py::test_naps[0.4]", "sleeping in test_naps (test_shop.py:18): time.sleep(seconds)"),
        ("test_shop.py::test_awaits", "awaiting in fetch (test_shop.py:21)"),
        ("fixture table[large]", "computing in crunch (test_shop.py:6)"),
        ("fixture table[large] (teardown)", "sleeping in table (test_shop.py:12)"),
    ]:
        assert re.search(rf"{re.escape(name)}(, .*)?\n +\d+% {re.escape(cause)}", text), text
    spans = exported("pytest.dtps")["spans"]
    assert sum(each["count"] for name, each in spans.items() if "::test_" in name) == 6
    assert "fixture seconds[0]" not in spans
    assert count(folded("pytest.dtps", "--span", "fixture table[large]"), "crunch") > 100


def test_instruments_can_be_added():
    run("--pyprof=Allocations", "--pyprof-dir", "out", "my tests", "-k", "rows", status=0)
    assert {"allocations", "timeprofiler"} <= set(exported("out/pytest.dtps")["instruments"])


def test_a_mistaken_instrument_is_refused_before_any_test_runs():
    text = run("--pyprof=alocations", "my tests", status=4)
    assert "there is no instrument 'alocations'" in text
    assert "passed" not in text


def test_without_the_flag_only_the_options_are_loaded():
    Path("test_modules.py").write_text(
        "import sys\ndef test(): print('loaded:', *sorted(name for name in sys.modules if 'pyprof.' in name))"
    )
    text = run("-s", "test_modules.py", status=0)
    assert "loaded: pyprof._spans pyprof.plugins pyprof.plugins.pytest_option\n" in text
    assert not list(Path().glob("*.dtps"))
