#!/usr/bin/env python3
"""Compares -coverage with coverage.py on the tests of more-itertools, and with gcov on Duktape.

It fetches the first with pip and the second with apt-get, into a temporary directory.
"""

import argparse
import json
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import coverage
from locations import PYPROF, WORKLOADS

PACKAGE = "more-itertools==10.8.0"
NATIVE_TOLERANCE = 0.001
"""Of the lines. docs/internals/tracing.md says where the two differ."""
SUITE = """
import random, unittest
random.seed(0)
assert unittest.main(None, argv=["", "discover", "-s", "tests", "-t", "."], exit=False).result.testsRun
"""
SCRIPT = r"""
function fib(n) { return n < 2 ? n : fib(n - 1) + fib(n - 2); }
var words = "the quick brown fox jumps over the lazy dog".split(/\s+/), seen = {}, errors = [];
words.forEach(function (word, i) { seen[word.toUpperCase()] = [i / 7, fib(i + 6).toString(16)]; });
["null.x", "1 +", "new Array(-1)", "decodeURI('%')"].forEach(function (text) {
    try { eval(text); } catch (error) { errors.push(error.name); } finally { errors.reverse(); }
});
var copy = CBOR.decode(CBOR.encode(JSON.parse(JSON.stringify(seen, null, 2))));
var bytes = new Uint8Array(new TextEncoder().encode(words.join("é")));
var proxy = new Proxy({}, {get: function (_, key) { return key.replace(/(.)(?=\1|o)/g, "<$1>"); }});
[Object.keys(copy).length, errors, Duktape.enc("base64", bytes), proxy.balloon, Math.PI.toExponential(9),
 new Date(Date.UTC(2001, 1, 3)).toISOString(), parseFloat("1e-7") * 3].join(" ");
"""


def run(folder: Path, *command: object) -> str:
    done = subprocess.run(list(map(str, command)), cwd=folder, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{command[0]} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def counted(folder: Path, *command: object) -> dict[tuple[str, int], int]:
    """By file name and line, from the LCOV file."""
    run(folder, PYPROF, "-coverage", "-o", "out", *command)
    counts, name = {}, ""
    for row in run(folder, PYPROF, "grind", "out.dtps", "--mode=coverage").splitlines():
        if row.startswith("SF:"):
            name = str(Path(row[3:]).relative_to(folder))
        elif row.startswith("DA:"):
            line, count = map(int, row[3:].split(","))
            counts[name, line] = count
    return counts


def compare_python(folder: Path, python: str) -> bool:
    pip = sys.executable, "-m", "pip"
    run(folder, *pip, "download", "--no-deps", "--no-binary=more-itertools", PACKAGE)
    run(folder, "tar", "--strip-components=1", "-xf", *folder.glob("more*.tar.gz"))
    with tempfile.TemporaryDirectory() as tools:
        run(folder, *pip, "--python", python, "install", "--target", tools, "coverage")
        (folder / "suite.py").write_text(SUITE)
        same = "env", "PYTHONHASHSEED=0", f"PYTHONPATH={tools}", "COVERAGE_CORE=ctrace", python
        run(folder, *same, "-m", "coverage", "run", "--source=.", "suite.py")
        ours = {key for key, count in counted(folder, *same, "suite.py").items() if count}
    (data := coverage.CoverageData(str(folder / ".coverage"))).read()
    theirs = {
        (str(Path(path).relative_to(folder)), line)
        for path in data.measured_files()
        for line in data.lines(path) or ()
        if line
    }
    for name, line in sorted(ours ^ theirs):
        print(f"{name}:{line} ran only for {'pyprof' if (name, line) in ours else 'coverage.py'}")
    print(f"Python: coverage.py has {len(theirs):,} executed lines, and {len(ours ^ theirs)} differ.")
    return ours == theirs


def fetch_duktape(folder: Path) -> list[str]:
    """The files to compile."""
    run(folder, "apt-get", "download", "duktape-dev")
    run(folder, "dpkg", "--extract", *folder.glob("duktape*.deb"), ".")
    for path in (folder / "usr/share/duktape").iterdir():
        lines = path.read_bytes().splitlines(keepends=True)
        (folder / path.name).write_bytes(b"".join(line for line in lines if not line.startswith(b"#line")))
    shutil.copy(WORKLOADS / "run_script.c", folder)
    return ["duktape.c", "run_script.c"]


def compare_native(folder: Path, verbose: bool) -> bool:
    sources = fetch_duktape(folder)
    flags = shlex.split(run(folder, PYPROF, "--coverage-flags"))
    run(folder, "gcc", "-O0", *flags, *sources, "-lm", "-o", "ours")
    run(folder, "gcc", "-O0", "--coverage", *sources, "-lm", "-o", "theirs")
    run(folder, "./theirs", SCRIPT)
    [file] = json.loads(run(folder, "gcov", "--json-format", "--stdout", "theirs-duktape.gcda"))["files"]
    theirs = Counter[int]()
    for each in file["lines"]:
        theirs[each["line_number"]] += each["count"]
    ours = {
        line: count for (name, line), count in counted(folder, "./ours", SCRIPT).items() if name == sources[0]
    }
    text, kinds = (folder / sources[0]).read_text().split("\n"), Counter[str]()
    for line in sorted(ours.keys() | theirs.keys()):
        if line not in ours or line not in theirs:
            kind = f"listed only by {'pyprof' if line in ours else 'gcov'}"
        elif bool(ours[line]) != bool(theirs[line]):
            kind = "ran for only one"
        else:
            kind = "equal counts" if ours[line] == theirs[line] else "ran for both, with other counts"
        kinds[kind] += 1
        if verbose and kind != "equal counts":
            print(f"{kind}\t{line}\t{ours.get(line)}\t{theirs.get(line)}\t{text[line - 1].strip()}")
    print(f"Native: gcov lists {len(theirs):,} lines, of which {len(+theirs):,} ran.")
    for kind, lines in kinds.most_common():
        print(f"{lines:8,}  {kind}")
    return kinds["ran for only one"] <= NATIVE_TOLERANCE * len(theirs)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", default=sys.executable)
    parser.add_argument("--only", choices=("python", "native"))
    parser.add_argument("--verbose", action="store_true", help="print each native line that differs")
    options, agree = parser.parse_args(), True
    if options.only != "native":
        with tempfile.TemporaryDirectory() as folder:
            agree &= compare_python(Path(folder).resolve(), options.python)
    if options.only != "python":
        with tempfile.TemporaryDirectory() as folder:
            agree &= compare_native(Path(folder).resolve(), options.verbose)
    return not agree


if __name__ == "__main__":
    sys.exit(main())
