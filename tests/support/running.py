"""Runs the installed pyprof command, and reads what it wrote through its own exports."""

import json
import re
import subprocess
import sysconfig
import time
from collections import Counter
from pathlib import Path

PYPROF = str(Path(sysconfig.get_path("scripts")) / "pyprof")
PROGRAMS = Path(__file__).parent.parent / "programs"


def pyprof(*arguments, status=0, **options):
    """Runs pyprof in the current directory, and checks its exit status."""
    command = [PYPROF, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace", **options)
    assert done.returncode == status, done.stderr
    assert "pyprof/cli/main.py" not in done.stderr, done.stderr
    return done


def exported(bundle):
    return json.loads(pyprof("export", bundle, "--format", "json").stdout)


def folded(bundle, *options):
    """Each stack as a tuple of frames, outermost first, with its value."""
    stacks = Counter()
    for line in pyprof("export", bundle, "--format", "folded", *options).stdout.splitlines():
        frames, value = line.rsplit(" ", 1)
        stacks[tuple(frames.split(";"))] += int(value)
    return stacks


def names(stack):
    return [re.sub(r" \([^()]*:\d+\)$", "", frame) for frame in stack]


def count(stacks, *wanted):
    """The value of the stacks that hold these functions, in this order."""

    def holds(stack):
        remaining = iter(names(stack))
        return all(name in remaining for name in wanted)

    return sum(value for stack, value in stacks.items() if holds(stack))


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)
    return result
