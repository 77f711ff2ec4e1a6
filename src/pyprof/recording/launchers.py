"""What an MPI launcher tells a process about its place in the job, before MPI_Init and without a message."""

import contextlib
import hashlib
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from pyprof import proc
from pyprof.bundle.model import MOST_RANKS
from pyprof.recording.plan import RankInfo

_LAUNCHER = re.compile(r"(?:mpirun|mpiexec|orterun|prterun|oshrun|srun|jsrun|aprun|ibrun)(?:[._-].*)?")
_VARIABLES = (
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("PMI_ID", "PMI_SIZE"),
    ("PMIX_RANK", "SLURM_STEP_NUM_TASKS"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)
"""A rank and the size. Slurm comes last: mpirun inside an allocation passes its variables on."""
_JOB_VARIABLES = {
    "OMPI": ("PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid", "OMPI_MCA_orte_precondition_transports"),
    "PMI": ("PMI_JOBID", "PALS_APID"),
    "HYDRA": ("I_MPI_HYDRA_UUID",),
    "PMIX": ("PMIX_NAMESPACE",),
    "SLURM": ("SLURM_JOB_ID", "SLURM_STEP_ID"),
}
_HYDRA_VARIABLE = "MPI_LOCALNRANKS"
"""Hydra sets it, and passes on the PMI_JOBID of any Slurm step that it was started in."""
_FIRST_SPECIAL_STEP = 0xFFFFFFF0
"""From here on, Slurm's step ids are those of batch scripts and interactive shells."""
_MOST_ANCESTORS = 64


def is_launcher(command: Sequence[str]) -> bool:
    name = os.path.basename(command[0])
    return _LAUNCHER.fullmatch(name) is not None and not name.endswith(".py")


def rank_info_of(pid: int) -> RankInfo | None:
    """None for a process that no launcher started, or whose variables cannot be read."""
    variables = _variables(pid)
    for rank_name, size_name in _VARIABLES:
        rank, size = _number(variables, rank_name), _number(variables, size_name)
        if rank is not None and rank < MOST_RANKS:
            family = rank_name.partition("_")[0]
            if _is_from_slurm(family, variables) and not _is_parallel_step(variables):
                return None
            if family == "PMI" and _HYDRA_VARIABLE in variables:
                family = "HYDRA"
            facts = [variables.get(name, "") for name in _JOB_VARIABLES[family]]
            if not any(facts):
                facts = _launcher_of(pid, rank_name, variables)
            job = hashlib.sha256(repr((family, size, facts)).encode()).hexdigest()[:16]
            return RankInfo(job, rank, size if size and rank < size <= MOST_RANKS else None)
    return None


def _is_from_slurm(family: str, variables: Mapping[str, str]) -> bool:
    """With MpiDefault set, Slurm gives PMI's or PMIx's variables to every step, a shell too."""
    step = f"{variables.get('SLURM_JOB_ID')}.{variables.get('SLURM_STEP_ID')}"
    if family == "PMI":
        return variables.get("PMI_JOBID") == step and _HYDRA_VARIABLE not in variables
    return family == "SLURM" or (family == "PMIX" and variables.get("PMIX_NAMESPACE") == f"slurm.pmix.{step}")


def _is_parallel_step(variables: Mapping[str, str]) -> bool:
    """A batch script, and a shell from `srun --pty`, have SLURM_PROCID too."""
    step, tasks = _number(variables, "SLURM_STEP_ID"), _number(variables, "SLURM_STEP_NUM_TASKS")
    is_ordinary = step is not None and step < _FIRST_SPECIAL_STEP and "SLURM_PTY_PORT" not in variables
    return is_ordinary and (tasks or 0) > 1


def _launcher_of(pid: int, rank_name: str, variables: Mapping[str, str]) -> list[str]:
    """MPICH's variables hold no job id, but its proxy on every host is told the address of one mpiexec.

    Where no such proxy is in sight, the launcher's process stands for a job that is all on this host.
    """
    for ancestor, started in _ancestors(pid):
        words = _words(ancestor, "cmdline")
        if "--control-port" in words[:-1] and "hydra" in words[0]:
            return [
                words[words.index(flag) + 1] for flag in ("--control-port", "--pgid") if flag in words[:-1]
            ]
        if _variables(ancestor).get(rank_name) != variables[rank_name]:
            if variables.get("MPI_LOCALNRANKS", "") == variables.get("PMI_SIZE"):
                return [str(ancestor), started]
            break
    return [variables.get("SLURM_JOB_ID", "")]


def _ancestors(pid: int) -> Iterator[tuple[int, str]]:
    """Each one's pid and start time, the parent first."""
    with contextlib.suppress(OSError):
        fields = proc.stat(f"/proc/{pid}")
        for _ in range(_MOST_ANCESTORS):
            if not fields or not (fields := proc.stat(f"/proc/{(pid := int(fields[1]))}")):
                return
            yield pid, fields[19].decode()


def _variables(pid: int) -> dict[str, str]:
    entries = (entry.partition("=") for entry in _words(pid, "environ"))
    return {name: value for name, _, value in entries}


def _words(pid: int, file: str) -> list[str]:
    try:
        return os.fsdecode(Path(f"/proc/{pid}/{file}").read_bytes()).split("\0")
    except OSError:
        return []


def _number(variables: Mapping[str, str], name: str) -> int | None:
    text = variables.get(name, "").strip()
    return int(text) if text.isascii() and text.isdecimal() and len(text) < 20 else None
