#!/usr/bin/env python3
"""Runs parts of CPython's test suite under cProfile and -calls at once, and compares the counts.

Both see the same run, so what depends on chance is the same for both. Choose suites that start no threads,
which cProfile does not tell apart. It also miscounts at the recursion limit, and where Python reports a
return with no call, as it does in test_generators and test_asyncgen.
"""

import argparse
import ast
import json
import re
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from locations import PYPROF

SUITES = ["test_coroutines", "test_contextlib", "test_difflib", "test_re", "test_fractions", "test_heapq"]

# pyprof counts a fork's child from zero. One child runs the suite; what the other calls is taken away.
TARGET = """
import cProfile, os, sys, unittest
suite = unittest.defaultTestLoader.loadTestsFromNames(["test." + name for name in sys.argv[1:]])
if unittest.defaultTestLoader.errors:
    sys.exit("A suite did not load. Check its name, and that this Python has its test package.")
result, profile = unittest.TestResult(), cProfile.Profile()
for name in "idle", "busy":
    if os.fork():
        os.wait()
        continue
    profile.enable()
    if name == "busy":
        suite.run(result)
    profile.disable()
    rows = [
        (code, None, None, calls) if type(code) is str else
        (code.co_qualname, code.co_filename, code.co_firstlineno, calls)
        for code, calls, *_ in profile.getstats()
    ]
    os.write(os.open(name, os.O_WRONLY | os.O_CREAT), repr((os.getpid(), result.testsRun, rows)).encode())
    os._exit(0)
"""

Key = tuple[str, str | None, int | None]


def key_of(name: str, file: str | None, line: int | None) -> Key:
    """The two spell a built-in's owner differently, so it goes by its last name.

    So does generated code, which only pyprof names by its class. Only pyprof numbers namesakes.
    """
    name = re.sub(r" #\d+\+?", "", name)
    if file == "<string>":
        name = name.rpartition(".")[2].replace("__new__", "<lambda>")
    if file is None and (last := re.search(r"(?<=method ')\w+|\w+(?= of | at )|\w+(?=>?$)", name)):
        name = last[0]
    return name, file, line


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", default=sys.executable)
    parser.add_argument("suites", nargs="*", default=SUITES)
    options = parser.parse_args()
    theirs, ours = Counter[Key](), Counter[Key]()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "target.py").write_text(TARGET)
        record = [PYPROF, "-calls", "-o", "out", options.python, "target.py", *options.suites]
        if (done := subprocess.run(record, cwd=folder, capture_output=True, text=True)).returncode:
            sys.exit(done.stderr)
        export = [PYPROF, "export", "out.dtps", "--format", "json"]
        processes = {
            each["pid"]: each for each in json.loads(subprocess.check_output(export, cwd=folder))["processes"]
        }
        for child, sign in ("idle", -1), ("busy", 1):
            pid, tests, rows = ast.literal_eval(Path(folder, child).read_text())
            for name, file, line, calls in rows:
                theirs[key_of(name, file, line)] += sign * calls
            for each in processes[pid]["calls"]["functions"]:
                ours[key_of(each["name"], each["file"], each["line"])] += sign * each["calls"]
    different = sorted((key for key in theirs.keys() | ours.keys() if theirs[key] != ours[key]), key=str)
    for key in different:
        print(*filter(None, key), f"cProfile {theirs[key]:,}, pyprof {ours[key]:,}")
    print(f"{tests:,} tests, {theirs.total():,} calls of {len(theirs):,} functions: {len(different)} differ")
    return bool(different)


if __name__ == "__main__":
    sys.exit(main())
