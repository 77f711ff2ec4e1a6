"""In gVisor itself, with no network. Files that are written there vanish with it."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from support.optional import tool
from support.puppets import needs
from support.running import PYPROF, flat

pytestmark = pytest.mark.slow

COMMAND = shlex.quote(PYPROF)
# It goes on until the bundle has a sample of it, and fails if it finds a child that it did not make.
PROGRAM = """
import os, sqlite3, sys

def spin():
    for _ in range(3_000_000):
        pass

try:
    os.waitpid(-1, os.WNOHANG)
    sys.exit("it has a child")
except ChildProcessError:
    pass
bundle = sqlite3.connect("file:out.dtps/recorder-0.sqlite?mode=ro", uri=True)
while not bundle.execute("SELECT 1 FROM functions WHERE name = 'spin'").fetchall():
    spin()
sys.exit(3)
"""


def in_gvisor(script):
    sandbox = needs(
        tool("runsc"), f"--root={Path('state').absolute()}", "--network=none", "--ignore-cgroups", "do"
    )
    command = [*sandbox, "sh", "-c", f"cd {shlex.quote(str(Path.cwd()))}; exec 2>&1; {script}"]
    return flat(subprocess.run(command, stdout=subprocess.PIPE, text=True, timeout=150).stdout)


def test_a_bare_launch_has_python_frames_and_says_what_it_lacks():
    Path("app.py").write_text(PROGRAM)
    launch = f"{COMMAND} -o out {shlex.quote(sys.executable)} -S app.py; echo status $?"
    said = in_gvisor(f"{launch}; {COMMAND} export out.dtps --format folded")
    assert "gVisor has no perf events, so py-spy takes the samples" in said
    assert re.search(r" status 3 .*<module> \(\S*app.py:\d+\);spin \(", said)
    assert "failed" not in said


def test_what_cannot_work_is_refused_with_the_cause_before_the_program_runs():
    said = in_gvisor(f"{COMMAND} -allocations echo ran; {COMMAND} -timeprofiler --trigger timer echo ran")
    assert said.count("this is gVisor, which") == said.count("--runtime runc") == 2
    assert "cut system calls short" in said
    assert " ran " not in f" {said} "
