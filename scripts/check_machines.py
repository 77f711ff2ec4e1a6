"""Boots other kernels under emulation, checks each instrument in them, and prints the table of the docs.

    .venv/bin/python scripts/check_machines.py                    every machine
    .venv/bin/python scripts/check_machines.py short              what CI runs
    .venv/bin/python scripts/check_machines.py 6.1 --only=-leaks --only=remedies --only=tests
    .venv/bin/python scripts/check_machines.py --table            only print what earlier runs found

It needs Debian 12, with qemu-system-x86 and cpio. docs/internals/machines.md has the rest.
"""

import argparse
import compileall
import dataclasses
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

from machines import boot, table
from machines.inside.checks import MPI_PROGRAM, OLD_PYTHON
from machines.plans import BY_NAME, MACHINES, PROJECT, Machine

_PYTEST = (
    "-m",
    "pytest",
    "-q",
    "--disable-plugin-autoload",
    "-p",
    "no:cacheprovider",
    "-p",
    "pytest_timeout",
    "--tb=short",
)


def programs_of_the_host(machine: Machine, folder: Path) -> dict[str, Path]:
    """What some checks need beside pyprof. Without it they are not run."""
    found: dict[str, Path] = {}
    if machine.architecture != "amd64" or machine.checks:
        return found
    if (python := Path(os.environ.get("PYPROF_TEST_PYTHONS", ""), "python-3.10/bin/python")).exists():
        found[OLD_PYTHON] = python
    if compiler := shutil.which("mpicc.mpich"):
        subprocess.run(
            [compiler, PROJECT / "scripts/machines/barriers.c", "-o", folder / "barriers"], check=True
        )
        found[MPI_PROGRAM] = boot.RESULTS / "barriers"
    return found


def test_results(report: Path) -> list[table.Result]:
    """A skip is a failure: the tests were chosen to run there."""
    results = []
    for case in ElementTree.parse(report).iter("testcase"):
        troubles = [
            each.get("message", each.tag) for each in case if each.tag in ("failure", "error", "skipped")
        ]
        verdict = table.FAILED if troubles else table.PASSED
        results.append(table.Result("tests", case.attrib["name"], verdict, " ".join(troubles)))
    return results


def forget(folder: Path, parts: list[str]) -> None:
    """The earlier results of these parts, or of all. A guest repeats nothing that has passed."""
    kept = [each for each in table.read(folder) if parts and not {each.column, each.check} & set(parts)]
    shutil.rmtree(folder, ignore_errors=True)
    table.add(folder, kept)


def check(machine: Machine, parts: list[str], folder: Path) -> bool:
    folder.mkdir(parents=True, exist_ok=True)
    programs = programs_of_the_host(machine, folder)
    python = str(machine.python())
    lines = [
        "set -e",
        "[ ! -d /usr/lib/debug ] || mount -t tmpfs none /usr/lib/debug",  # Indexing it would double the time.
        *(f"export {name}={shlex.quote(str(path))}" for name, path in programs.items()),
        f"cd {shlex.quote(str(PROJECT / 'scripts'))}",
        shlex.join([python, "-m", "machines.inside", machine.name, *parts]),
    ]
    tests = [str(PROJECT / "tests" / test) for test in machine.tests if not parts or "tests" in parts]
    if tests:
        # This compiles them on the host.
        subprocess.run([sys.executable, *_PYTEST, "--collect-only", *tests], capture_output=True, check=True)
        lines += [
            "sysctl -q kernel.perf_event_paranoid=2 kernel.yama.ptrace_scope=0 kernel.kptr_restrict=0",
            shlex.join([python, *_PYTEST, f"--junitxml={boot.RESULTS}/tests.xml", *tests]) + " || [ $? = 1 ]",
        ]
    lines.append('[ "$(cat /proc/sys/kernel/tainted)" = 0 ] || { dmesg; exit 1; }')  # The kernel has warned.
    guest = machine.guest((programs[OLD_PYTHON].parents[1],) if OLD_PYTHON in programs else ())
    guest = dataclasses.replace(guest, kernel_arguments=(*guest.kernel_arguments, "pyprof.guest"))
    print(f"Booting {machine.name}. What pyprof says there goes to {folder}/log.", flush=True)
    if boot.run(guest, "\n".join(lines), folder):
        return False
    if tests:
        table.add(folder, test_results(folder / "tests.xml"))
    results = table.read(folder)
    return bool(results) and all(result.verdict != table.FAILED for result in results)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("machines", nargs="*", metavar="MACHINE", help=", ".join(BY_NAME))
    parser.add_argument("--only", action="append", default=[], help="a row of the table, remedies, or tests")
    parser.add_argument("--resume", action="store_true", help="keep the checks and remedies that have passed")
    parser.add_argument("--table", action="store_true", help="boot nothing")
    parser.add_argument("--results", type=Path, default=PROJECT / "build/machines", help="a folder for them")
    options = parser.parse_args()
    if unknown := set(options.machines) - set(BY_NAME):
        parser.error(f"no machine is called {unknown.pop()}")
    machines = [] if options.table else [BY_NAME[name] for name in options.machines] or MACHINES
    for source in ("src", "scripts/machines"):  # A guest cannot keep what it compiles.
        compileall.compile_dir(PROJECT / source, quiet=1)
    results = options.results.absolute()
    for machine in machines if not options.resume else ():
        forget(results / machine.name, options.only)
    failed = [each.name for each in machines if not check(each, options.only, results / each.name)]
    if not options.machines:
        print(table.markdown(results))
    if failed:
        print(f"Something failed on {', '.join(failed)}.", file=sys.stderr)
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
