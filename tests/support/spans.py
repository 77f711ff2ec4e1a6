"""Programs that use the span API, each in a process of its own, and what they leave."""

import functools
import json
import pickle
import subprocess
import sys
import textwrap
from pathlib import Path

from support.running import pyprof, select

_PRELUDE = """\
import os, sys, threading, time
import pyprof
def spin(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        for _ in range(2000): pass
"""


def script(source, name="app.py"):
    """The command that runs it."""
    Path(name).write_text(_PRELUDE + textwrap.dedent(source), encoding="utf-8")
    return [sys.executable, name]


def run(source, **options):
    done = subprocess.run(script(source), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done


def snapshot_after(source):
    """The snapshot that a program has at its end, and its stderr."""
    saving = "\nimport pickle\nwith open('snapshot', 'wb') as file: pickle.dump(pyprof.snapshot(), file)"
    done = run(textwrap.dedent(source) + saving)
    return pickle.loads(Path("snapshot").read_bytes()), done.stderr


def shape(snapshot):
    return [(event.name, event.kind + " open" * event.open) for event in snapshot.events]


def query(sql, bundle="run.dtps"):
    return select(sql, bundle)


def trace_events(text):
    """Without the metadata. It refuses what Python's parser accepts and JSON does not."""

    def refuse(word):
        raise ValueError(word)

    return [event for event in json.loads(text, parse_constant=refuse)["traceEvents"] if event["ph"] != "M"]


@functools.cache
def include_flag():
    return "-I" + pyprof("--include-dir").stdout.removesuffix("\n")
