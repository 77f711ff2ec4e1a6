"""Records a workload whose stacks are known, and compares."""

import functools
import json
import subprocess
from collections import Counter

import pytest

from support.interpreters import python
from support.running import PROGRAMS, PYPROF, count, exported, folded, names, pyprof

MISSING, TRUNCATED = "[missing native frames]", "[truncated]"
WORKLOAD = PROGRAMS / "stacks_workload.py"
OPTIONS = ["-timeprofiler", "-T", "0", "-o", "stacks"]


class Recorded:
    def __init__(self, *arguments):
        self.run = pyprof(*OPTIONS, *arguments, stdin=subprocess.DEVNULL)
        self.stacks = folded("stacks.dtps")

    @functools.cached_property
    def document(self):
        return exported("stacks.dtps")

    @property
    def process(self):
        return self.document["processes"][0]

    @property
    def told(self):
        """What the workload printed."""
        return json.loads(self.run.stdout)

    def count(self, *wanted):
        return count(self.stacks, *wanted)

    def holding(self, name):
        """The stacks that hold a function, as names alone."""
        found = Counter()
        for stack, value in self.stacks.items():
            if name in (bare := tuple(names(stack))):
                found[bare] += value
        return found

    def assert_whole(self, *path, at_least=50):
        """Over 99% of the stacks that hold the path's last function hold all of it, and no marker."""
        stacks = self.holding(path[-1])
        whole = Counter({stack: n for stack, n in stacks.items() if not {MISSING, TRUNCATED} & set(stack)})
        assert stacks.total() >= at_least, (self.stacks.most_common(3), self.run.stderr)
        assert count(whole, *path) > 0.99 * stacks.total(), stacks.most_common(5)

    def assert_shares(self, seconds):
        """Each function's share of the samples is within 3 points of its share by the workload's clock.

        A phase of many intervals is counted to within one sample, so 10 rounds of 500 samples in all are
        off by 2 points at the very most, and by a third of a point as a rule.
        """
        counts = {name: self.count(name) for name in seconds}
        assert shares_of(counts) == pytest.approx(shares_of(seconds), abs=0.03), self.run.stderr


class Attached(Recorded):
    """Records a target that starts its work when its input ends, to the end of that work."""

    def __init__(self, target, **options):
        command = [PYPROF, *OPTIONS, "-a", str(target.pid)]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **options) as process:
            while (line := process.stderr.readline()) and not line.startswith("pyprof: recording"):
                pass
            target.stdin.close()
            self.run = subprocess.CompletedProcess(command, 0, stderr=line + process.stderr.read())
        assert process.returncode == 0, self.run.stderr
        self.stacks = folded("stacks.dtps")


def shares_of(amounts):
    return {name: amount / sum(amounts.values()) for name, amount in amounts.items()}


def scenario(*words, version="3.11", options=()):
    return Recorded(*options, python(version), WORKLOAD, *words)
