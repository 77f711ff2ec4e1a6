"""What keeps pyprof light must not cost it any truth. Nothing here is timed."""

import os
import subprocess
import sys

from support.running import pyprof, select

SAYS_ITS_MODULES = """
import sys
from pyprof.cli.main import main
try:
    main()
finally:
    print(*sys.modules)
"""
NEW_CODE = """
import time
def old():
    end = time.thread_time() + 0.0003
    while time.thread_time() < end: pass
for count in range(6000):
    exec(compile(f"def made_{count}(): old()\\nmade_{count}()", f"<made {count}>", "exec"))
"""
SLEEPS_AT_LAST = """
import time
end = time.monotonic() + 2
while time.monotonic() < end: pass
began = time.monotonic()
for _ in range(10): time.sleep(0.05)
print(time.monotonic() - began)
"""


def test_a_bare_launch_loads_only_what_it_needs():
    command = [sys.executable, "-c", SAYS_ITS_MODULES, sys.executable, "-c", "pass"]
    environment = {name: value for name, value in os.environ.items() if name != "DEBUGINFOD_URLS"}
    loaded = set(
        subprocess.run(command, capture_output=True, text=True, check=True, env=environment).stdout.split()
    )
    assert "pyprof.instruments.time.cpu_findings" in loaded
    unwanted = {"capstone", "click", "elftools", "logging", "multiprocessing", "rich.console", "statistics"}
    unwanted |= {f"pyprof.instruments.{name}" for name in ("mpi.summary", "spans.summary", "hangs.findings")}
    assert not loaded & (unwanted | {"pyprof.analysis.comparison", "pyprof.report"})


def test_code_keeps_its_name_when_there_is_more_than_pyprof_remembers():
    pyprof("-timeprofiler", "-I", "200us", "-o", "out", sys.executable, "-c", NEW_CODE)
    assert not select("SELECT message FROM warnings WHERE code = 'naming-failed'", "out.dtps")
    named = set(select("SELECT name, path FROM functions JOIN files ON files.id = file", "out.dtps"))
    made = [(name, path) for name, path in named if name.startswith("made_")]
    assert made
    assert all(path == f"<{name.replace('_', ' ')}>" for name, path in made)
    assert {name for name, _ in named if name.startswith("old")} == {"old"}


def test_sleeps_after_seconds_of_pure_work_are_recorded():
    slept_s = float(pyprof("-o", "out", sys.executable, "-c", SLEEPS_AT_LAST).stdout)
    [(recorded_ns,)] = select("SELECT sum(end_ns - start_ns) FROM waits WHERE reason = 'sleep'", "out.dtps")
    assert 0.4 <= recorded_ns / 1e9 <= slept_s + 0.1
