"""pyprof itself under a Python that was built for an old glibc."""

import subprocess
import sys

import pytest

from support.running import count, folded

WITHOUT_NEWER_CALLS = """
import fcntl, os
for module, part in ((os, "memfd"), (os, "MFD_"), (os, "pidfd"), (fcntl, "SEAL")):
    for name in [name for name in dir(module) if part in name]:
        delattr(module, name)
from pyprof.cli.main import main
main()
"""
PROGRAM = """
import time
def work():
    while time.process_time() < 0.6:
        bytearray(100_000)
work()
"""


@pytest.mark.parametrize(
    ("flags", "metric"), [("-allocations", "allocated"), ("-timeprofiler --sampler py-spy", "cpu")]
)
def test_it_records_without_pythons_own_memfd_create(flags, metric):
    recorder = [sys.executable, "-c", WITHOUT_NEWER_CALLS, "-o", "out", *flags.split()]
    subprocess.run([*recorder, sys.executable, "-c", PROGRAM], check=True)
    assert count(folded("out.dtps", "--metric", metric), "work") > 0
