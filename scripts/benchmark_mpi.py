#!/usr/bin/env python3
"""What -mpi adds to one MPI call and to a halo-exchange solver, against the bare run.

Run it on a quiet machine. Runs are interleaved, and each figure is a median. It needs an MPI with its
compiler, and mpi4py for that row.
"""

import argparse
import importlib.util
import os
import shutil
import statistics
import subprocess
import sys
import tempfile

from locations import PYPROF, WORKLOADS

RECORD = [PYPROF, "-mpi"]
ENVIRONMENT = os.environ | {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_ess_singleton_isolated": "1",
    "PYTHONDONTWRITEBYTECODE": "",
}
ROUNDS = {
    "`MPI_Sendrecv`": "blocking single",
    "`MPI_Irecv`, `MPI_Isend`, `MPI_Waitall`": "nonblocking single",
    "The same, under `MPI_THREAD_MULTIPLE`": "nonblocking multiple",
    "`MPI_Allreduce`": "allreduce single",
    "`MPI_Test`, in vain": "test single",
}


def medians(bare: list[str], profiled: list[str], runs: int, folder: str) -> list[list[float]]:
    """Of each number that the two commands print."""
    printed: list[list[list[float]]] = [[], []]
    for _ in range(runs):
        for rows, command in zip(printed, (bare, profiled), strict=True):
            done = subprocess.run(command, capture_output=True, check=True, env=ENVIRONMENT, cwd=folder)
            rows.append(list(map(float, done.stdout.split())))
    return [list(map(statistics.median, zip(*rows, strict=True))) for rows in printed]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--rounds", type=int, default=200_000, help="of each call")
    parser.add_argument("--steps", type=int, default=20_000, help="of the solver; 0 leaves it out")
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--suffix", default="", help="of mpicc and mpirun, such as Debian's .mpich")
    given = parser.parse_args()
    compiler, launcher = f"mpicc{given.suffix}", [f"mpirun{given.suffix}", "-n", str(given.ranks)]
    if not shutil.which(compiler):
        parser.error(f"{compiler} is not on PATH. Install an MPI with its compiler.")
    with tempfile.TemporaryDirectory() as folder:
        for name in ("mpi_loop", "mpi_jacobi"):
            subprocess.run(
                [compiler, "-O2", "-g", "-w", WORKLOADS / f"{name}.c", "-o", name], check=True, cwd=folder
            )
        loops = {name: ["./mpi_loop", *words.split()] for name, words in ROUNDS.items()}
        if importlib.util.find_spec("mpi4py") and not given.suffix:
            loops["`MPI_Sendrecv` from mpi4py"] = [sys.executable, str(WORKLOADS / "mpi_loop.py")]
        print("| Call | Bare | Added by `-mpi` |\n| --- | --- | --- |")
        for name, loop in loops.items():
            command = [*loop, str(given.rounds)]
            [bare_ns], [profiled_ns] = medians(command, [*RECORD, *command], given.runs, folder)
            print(f"| {name} | {bare_ns:.0f} ns | {profiled_ns - bare_ns:.0f} ns |", flush=True)
        if not given.steps:
            return
        solver = ["./mpi_jacobi", str(given.steps)]
        bare, profiled = medians([*launcher, *solver], [*launcher, *RECORD, *solver], given.runs, folder)
    seconds, recorder_seconds, resident_kb, private_kb = profiled
    print(
        f"\nThe solver, on {given.ranks} ranks, "
        f"with 6 calls in each step of {bare[0] / given.steps * 1e6:.0f} us: "
        f"{bare[0]:.2f} s bare, and {seconds / bare[0] - 1:+.1%} with -mpi.\n"
        f"A rank's recorder meanwhile: {recorder_seconds / seconds:.1%} of a core, "
        f"{resident_kb / 1024:.0f} MB resident, {private_kb / 1024:.0f} MB of that its own."
    )


if __name__ == "__main__":
    main()
