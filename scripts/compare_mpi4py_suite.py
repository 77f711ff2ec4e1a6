#!/usr/bin/env python3
"""Runs mpi4py's own test suite with and without pyprof, and prints the tests whose outcomes differ.

It fetches the source archive of the installed mpi4py with pip. Ranks spin, so give each one a free core.
Words after -- go to the suite's main.py: `-- -i rma` takes some modules, and `-- -e spawn` leaves some out.
Even without pyprof, `spawn` can hang under Debian's Open MPI, and `util_sync` under its MPICH.
"""

import argparse
import importlib.metadata
import shutil
import signal
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).absolute().parent.parent
sys.path.insert(0, str(ROOT / "tests"))

from support import mpi as installed  # noqa: E402
from support.running import PYPROF, exported  # noqa: E402

MOST_SHOWN = 20
SPAWNING = {"OMPI_MCA_btl": "self,vader,tcp", "OMPI_MCA_btl_tcp_if_include": "lo"}
"""Open MPI reaches a process that it spawns only over TCP."""
MPIS = {
    "openmpi": installed.OPEN_MPI,
    "mpich": installed.MPICH,
    "openmpi-wheel": installed.OPEN_MPI_5,
    "mpich-wheel": installed.MPICH_5,
}


def fetch(folder: Path) -> Path:
    version = importlib.metadata.version("mpi4py")
    download = ["download", "--quiet", "--no-deps", "--no-binary=mpi4py", f"mpi4py=={version}"]
    subprocess.run([sys.executable, "-m", "pip", *download], cwd=folder, check=True)
    shutil.unpack_archive(folder / f"mpi4py-{version}.tar.gz", folder)
    return folder / f"mpi4py-{version}"


def outcomes(command: list[str], environment: dict[str, str], folder: Path, seconds: int) -> dict[str, str]:
    """By rank and test, and the job's exit status."""
    folder.mkdir()
    with open(folder / "log", "wb") as log:
        limited = ["timeout", "--kill-after=60", str(seconds), *command]
        status = subprocess.call(
            limited, env=environment, cwd=folder, stdin=subprocess.DEVNULL, stdout=log, stderr=log
        )
    found = {"the job": "timed out" if status in (124, -signal.SIGKILL) else f"exit status {status}"}
    for path in folder.glob("outcomes.*"):
        for line in path.read_text(encoding="utf-8").splitlines():
            test, outcome = line.rsplit(" ", 1)
            found[f"rank {path.suffix[1:]}: {test}"] = outcome
    return found


def compare(name: str, given: argparse.Namespace, folder: Path) -> bool:
    mpi = MPIS[name]
    suite = [
        sys.executable,
        str(ROOT / "scripts/workloads/mpi4py_suite.py"),
        str(given.source / "test"),
        *given.words,
    ]
    bare, profiled = (
        outcomes(
            [*mpi.launcher(given.ranks), *front, *suite],
            mpi.environment(**SPAWNING),
            folder / f"{name}-{how}",
            given.timeout,
        )
        for how, front in (("bare", []), ("profiled", [PYPROF, "-o", "job", *given.instruments.split()]))
    )
    different = [test for test in bare | profiled if bare.get(test) != profiled.get(test)]
    for test in different[:MOST_SHOWN]:
        print(
            f"{name}: {test}: {bare.get(test, 'not run')} bare, {profiled.get(test, 'not run')} with pyprof"
        )
    processes = exported(folder / f"{name}-profiled/job.dtps")["processes"]
    calls = Counter[str]()
    for process in processes:
        calls.update({call: row["calls"] for call, row in process.get("mpi", {}).items()})
    ending = bare.pop("the job")
    tally = ", ".join(f"{count:,} {outcome}" for outcome, count in Counter(bare.values()).most_common())
    print(
        f"{name}: {len(different)} differences. Bare: {tally or 'no test ran'}; {ending}. "
        f"pyprof counted {calls.total():,} calls of {len(calls)} functions.",
        flush=True,
    )
    return bool(bare and calls) and ending != "timed out" and not different


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mpi", action="append", choices=MPIS, help="default: Debian's openmpi and mpich")
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument(
        "--instruments", default="", help="such as --instruments=-mpi; default: a bare launch's"
    )
    parser.add_argument(
        "--source", type=lambda text: Path(text).absolute(), help="mpi4py's, if it is unpacked already"
    )
    parser.add_argument(
        "--keep", type=lambda text: Path(text).absolute(), help="a new folder for logs and bundles"
    )
    parser.add_argument("--timeout", type=int, default=1800, help="of each job, in seconds")
    parser.add_argument("words", nargs="*")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = given.keep or Path(scratch)
        folder.mkdir(exist_ok=True)
        given.source = given.source or fetch(folder)
        agreed = [compare(name, given, folder) for name in given.mpi or ("openmpi", "mpich")]
    sys.exit(not all(agreed))


if __name__ == "__main__":
    main()
