"""Runs the installed pyprof command, and reads what it wrote through its own exports."""

import contextlib
import json
import os
import re
import sqlite3
import subprocess
import sys
import sysconfig
import time
from collections import Counter
from pathlib import Path
from unittest import mock

import pytest

from pyprof.bundle.writer import blank_file
from pyprof.cli.main import main

PYPROF = str(Path(sysconfig.get_path("scripts")) / "pyprof")
PROGRAMS = Path(__file__).parent.parent / "programs"


def pyprof(*arguments, status=0, **options):
    """Runs pyprof in the current directory, and checks its exit status."""
    command = [PYPROF, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace", **options)
    assert done.returncode == status, done.stderr
    assert "pyprof/cli/main.py" not in done.stderr, done.stderr
    return done


def _export(*arguments):
    """The command, but in this process: starting one takes ten times as long as a small export."""
    with open(os.memfd_create("export"), encoding="utf-8", errors="replace") as out:
        words = ["pyprof", "export", *map(str, arguments), "-o", f"/dev/fd/{out.fileno()}"]
        with mock.patch.object(sys, "argv", words), pytest.raises(SystemExit) as ended:
            main()
        assert ended.value.code == 0
        out.seek(0)
        return out.read()


class NotMadeYet(sqlite3.OperationalError):
    pass


@contextlib.contextmanager
def reading(file):
    """A recorder can lose its CPU in the write that begins its file. SQLite takes a part of it for damage."""
    size = file.stat().st_size if file.exists() else 0
    try:
        with contextlib.closing(sqlite3.connect(f"{file.absolute().as_uri()}?mode=ro", uri=True)) as db:
            yield db
    except sqlite3.DatabaseError as error:
        if not size or (size < len(blank_file()) and "malformed" in str(error)):
            raise NotMadeYet(f"{file} has {size} bytes") from error
        raise


def select(sql, bundle, rank=0):
    """Tuples from one recorder's file, also while it is being written."""
    with reading(Path(bundle, f"recorder-{rank}.sqlite")) as db:
        return db.execute(sql).fetchall()


def exported(bundle):
    return json.loads(_export(bundle, "--format", "json"))


def folded(bundle, *options):
    """Each stack as a tuple of frames, outermost first, with its value."""
    stacks = Counter()
    for line in _export(bundle, "--format", "folded", *options).splitlines():
        frames, value = line.rsplit(" ", 1)
        stacks[tuple(frames.split(";"))] += int(value)
    return stacks


def flat(text):
    """Without the line breaks and the padding of a summary."""
    return " ".join(text.split())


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
