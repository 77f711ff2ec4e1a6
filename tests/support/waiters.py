"""Records a scenario of programs/waiter.py."""

import json
import sys

from support.puppets import BUNDLE, rows
from support.running import PROGRAMS, pyprof

WAITER = PROGRAMS / "waiter.py"


def record_waiter(scenario, *options, python=sys.executable):
    """Writes out.dtps, and returns what the program told."""
    done = pyprof("-timeprofiler", "-T", 0, "-o", "out", *options, python, "-S", WAITER, scenario)
    return json.loads(done.stdout)


def under(function):
    """SQL for the ids of the stacks that hold a function."""
    return f"""WITH RECURSIVE below(id) AS (
        SELECT stacks.id FROM stacks JOIN locations l ON l.id = location JOIN functions f ON f.id = l.function
        WHERE f.name = '{function}' OR f.name GLOB '*.{function}'
        UNION SELECT stacks.id FROM stacks JOIN below ON parent = below.id) SELECT id FROM below"""


def waited(condition):
    """Seconds by reason."""
    query = f"SELECT reason, sum(end_ns - start_ns) ns FROM waits WHERE {condition} GROUP BY reason"
    return {row.reason: row.ns / 1e9 for row in rows(query)}


def ran(condition):
    """Seconds, by the samples."""
    [row] = rows(f"SELECT count(*) * (SELECT interval_ns FROM recording) ns FROM samples WHERE {condition}")
    return row.ns / 1e9


def warnings(bundle=BUNDLE):
    return {row.code: row.message for row in rows("SELECT * FROM warnings", bundle)}
