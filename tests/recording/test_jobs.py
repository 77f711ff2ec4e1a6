"""Jobs under real launchers. Most of their ranks never call MPI: the launcher's variables are enough."""

import contextlib
import os
import re
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from pyprof.bundle import directory, joining
from pyprof.bundle.model import Manifest
from pyprof.bundle.reader import Bundle
from pyprof.recording import launchers
from support.mpi import MPICH, each_mpi
from support.running import PYPROF, count, exported, folded, pyprof, wait_until

RANK = "${OMPI_COMM_WORLD_RANK:-$PMI_RANK}"
MEET = f'echo $$ > pid-{RANK}; until [ $(ls pid-* | wc -l) = "$0" ]; do sleep 0.05; done'
"""A barrier of $0 ranks. Each leaves its pid."""


def pids():
    return {int(path.name[4:]): int(path.read_text()) for path in Path().glob("pid-*")}


def ranks_of(path):
    with Bundle(path) as bundle:
        return {process.id: process.pid for process in bundle.ranks}


@each_mpi
def test_a_recorder_per_rank_makes_one_bundle_and_speaks_once(mpi):
    Path("pyprof_77.summary").write_text("of an earlier recording")
    Path("sh.dtps").mkdir()
    done = mpi.run(3, PYPROF, "-activitymonitor", "sh", "-c", MEET, 3)
    assert ranks_of("sh.dtps") == pids()
    assert sorted(os.listdir("sh.dtps")) == ["manifest.json", *(f"recorder-{n}.sqlite" for n in range(3))]
    assert len(list(Path().glob("*.dtps"))) == 2
    said = re.findall(r"^pyprof: (\w+)", done.stderr, re.MULTILINE)
    assert sorted(said) == ["kept", "recording", "wrote"]
    assert "an MPI job of 3 ranks, to sh.dtps until it ends" in done.stderr
    assert not Path("pyprof_77.summary").exists()
    for rank, pid in pids().items():
        text = Path(f"pyprof_{rank}.summary").read_text()
        assert text.startswith(f"pyprof summary: process {rank}, pid {pid}, sh\n")
        assert f"rank {rank} of 3" in text
    files = pyprof("--summary=all").stdout
    of_ranks = "pyprof summary: process ".join(files.split("pyprof summary: process ")[:4])
    assert pyprof("--summary=all", "sh.dtps").stdout.startswith(of_ranks)


@each_mpi
def test_one_recorder_of_the_launcher_finds_the_ranks(mpi):
    script = f"{MEET}; sleep 0.3"
    command = [*mpi.launcher(2), "sh", "-c", script, "2"]
    done = pyprof("-activitymonitor", "-o", "job", *command, env=mpi.environment(), stdin=subprocess.DEVNULL)
    assert "until it ends" in done.stderr
    assert ranks_of("job.dtps") == pids()
    assert "process 2, " in Path("pyprof_2.summary").read_text().partition("\n")[0]
    assert ", mpi" in Path("pyprof_2.summary").read_text().partition("\n")[0]


def test_two_hydra_jobs_at_once_in_one_directory_do_not_mix():
    def job(name):
        script = f"echo $$ > pid-{name}$PMI_RANK; {MEET.partition('; ')[2]}"
        MPICH.run(2, PYPROF, "-activitymonitor", "sh", "-c", script, 4)

    with ThreadPoolExecutor() as pool:
        list(pool.map(job, "12"))
    found = sorted(tuple(ranks_of(path).values()) for path in Path().glob("*.dtps"))
    assert found == sorted((pids()[base], pids()[base + 1]) for base in (10, 20))


@each_mpi
def test_some_ranks_alone_and_the_launchers_descriptors_stay(mpi):
    program = mpi.build("job_ring.c")
    others = [":", "-n", "1", PYPROF, "-timeprofiler", program, ":", "-n", "1", program]
    done = mpi.run(1, program, *others)
    assert "sum 3" in done.stdout
    assert list(ranks_of("job_ring.dtps")) == [1]
    assert done.stderr.count("pyprof: wrote") == 1


def test_a_mistake_is_told_once():
    for age in ("old", "new"):
        Path(f".pyprof-{age}.said").symlink_to("0")
    os.utime(".pyprof-old.said", (0, 0), follow_symlinks=False)
    done = MPICH.run(3, PYPROF, "./no-such-program", status=None, env={"TMPDIR": os.getcwd()})
    assert done.returncode and done.stderr.count("no such program") == 1
    assert {".pyprof-old.said", ".pyprof-new.said"} & set(os.listdir()) == {".pyprof-new.said"}


def test_killed_recorders_of_ranks_leave_no_temporary_file(start):
    Path("tmp").mkdir()
    Path("spin.c").write_text("int main(void) { for (;;) {} }")
    subprocess.run(["gcc", "-g", "spin.c", "-o", "spin"], check=True)
    variables = {**os.environ, **STEP, "TMPDIR": os.path.abspath("tmp")}
    variables.pop("PYPROF_INDEX_CACHE", None)
    recorders = [
        psutil.Process(start(PYPROF, "-timeprofiler", "./spin", env=variables | {"SLURM_PROCID": rank}).pid)
        for rank in "01"
    ]

    def index_of(recorder):
        for link in Path(f"/proc/{recorder.pid}/fd").iterdir():
            with contextlib.suppress(FileNotFoundError):
                if "urgent" in os.readlink(link):
                    return link.stat().st_ino

    wait_until(lambda: all(map(index_of, recorders)))
    assert len(set(map(index_of, recorders))) == 1
    for recorder in recorders:
        for process in [recorder, *recorder.children()]:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
    assert os.listdir("tmp") == []


def test_thirty_two_ranks_that_start_together_make_one_bundle():
    manifest = Manifest("0.1.0", directory.local_time(), "launch", (), job="new")
    with directory.create(Path(), "app", False, Manifest("0.1.0", "2020-01-01T00:00:00", "launch", ())):
        pass
    firsts, conclusions = [], []

    def rank(number):
        with joining.join(Path(), "app", False, manifest, number, lambda: firsts.append(number)) as bundle:
            seat = joining.Seat(bundle.path, number)
            seat.take()
            directory.recorder_path(bundle.path, number).touch()
            joining.wait_for_ranks(bundle.path, 32, 60)
            seat.leave(False, conclusions.append)

    with ThreadPoolExecutor(32) as pool:
        list(pool.map(rank, range(32)))
    assert (len(firsts), conclusions) == (1, [True])
    assert sorted(os.listdir()) == ["app.20200101-000000.dtps", "app.dtps"]
    assert len(os.listdir("app.dtps")) == 33


def test_a_bundle_that_another_host_writes_is_left_alone():
    with directory.create(Path(), "app", False, Manifest("0.1.0", directory.local_time(), "launch", ())):
        Path("app.dtps/writing").mkdir()
    Path("app.dtps/writing/recording.3.far.example").touch()
    Path("app.dtps/recorder-3.sqlite-wal").touch()
    assert directory.is_being_written(Path("app.dtps"))
    os.utime("app.dtps/recorder-3.sqlite-wal", (0, 0))
    assert not directory.is_being_written(Path("app.dtps"))


SHELL = {"SLURM_JOB_ID": "7", "SLURM_STEP_ID": "0", "SLURM_STEP_NUM_TASKS": "1", "SLURM_PTY_PORT": "1"}
STEP = {"SLURM_JOB_ID": "7", "SLURM_STEP_ID": "0", "SLURM_PROCID": "5", "SLURM_STEP_NUM_TASKS": "8"}


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, None),
        (STEP, (5, 8)),
        ({**STEP, "PMIX_RANK": "5", "PMIX_NAMESPACE": "slurm.pmix.7.0"}, (5, 8)),
        ({**STEP, "OMPI_COMM_WORLD_RANK": "1", "OMPI_COMM_WORLD_SIZE": "2"}, (1, 2)),
        ({"PMIX_RANK": "3", "PMIX_NAMESPACE": "a"}, (3, None)),
        ({"SLURM_JOB_ID": "7", "SLURM_PROCID": "0", "SLURM_NTASKS": "8"}, None),
        ({**STEP, "SLURM_STEP_ID": "4294967290"}, None),
        ({**STEP, "SLURM_PTY_PORT": "1"}, None),
        ({**SHELL, "PMI_RANK": "0", "PMI_SIZE": "1", "PMI_JOBID": "7.0"}, None),
        ({**SHELL, "PMIX_RANK": "0", "PMIX_NAMESPACE": "slurm.pmix.7.0"}, None),
        ({**SHELL, "PMI_RANK": "1", "PMI_SIZE": "2", "PMI_JOBID": "7.0", "MPI_LOCALNRANKS": "2"}, (1, 2)),
        ({"PMI_RANK": "x", "PMI_SIZE": "2"}, None),
    ],
)
def test_the_variables_of_each_launcher(start, variables, expected):
    place = launchers.rank_info_of(start("/bin/sh", "-c", "echo; read x", ready=True, env=variables).pid)
    assert (place and (place.rank, place.size)) == expected


def test_slurms_steps_and_intel_mpis_runs_are_different_jobs(start):
    def job(**more):
        return launchers.rank_info_of(
            start("/bin/sh", "-c", "echo; read x", ready=True, env=STEP | more).pid
        ).job

    assert job() == job(SLURM_PROCID="6") != job(SLURM_STEP_ID="1")
    intel = {"PMI_RANK": "0", "PMI_SIZE": "4", "MPI_LOCALNRANKS": "2", "I_MPI_HYDRA_UUID": "a"}
    assert job(**intel) == job(**intel | {"PMI_RANK": "3"}) != job(**intel | {"I_MPI_HYDRA_UUID": "b"})


@pytest.mark.timed
def test_a_bound_rank_has_small_rings_elsewhere_and_is_still_sampled_there():
    if len(cpus := sorted(os.sched_getaffinity(0))) < 2:
        pytest.skip("there is only one CPU")
    script = f"""
import os, time
print(open(f"/proc/{{os.getppid()}}/maps").read())
os.sched_setaffinity(0, [{cpus[1]}])
def elsewhere():
    end = time.process_time() + 0.2
    while time.process_time() < end:
        sum(range(1000))
elsewhere()
"""
    bind = ["taskset", "-c", str(cpus[0])]
    done = MPICH.run(1, *bind, PYPROF, "-timeprofiler", "-o", "job", "/usr/bin/python3", "-c", script)
    rings = re.findall(r"(\w+)-(\w+) .*\[perf_event\]", done.stdout)
    if not rings:
        pytest.skip("perf events are not allowed")
    assert sum(int(end, 16) - int(start, 16) > 1 << 20 for start, end in rings) == 1
    [rank] = exported("job.dtps")["processes"]
    assert count(folded("job.dtps"), "elsewhere") + rank["dropped_samples"] > 150
    assert count(folded("job.dtps"), "elsewhere") > 50


def test_each_window_that_is_saved_is_one_bundle(start):
    script = "trap '' USR1; echo $PPID; until [ -e end ]; do sleep 0.05; done"
    command = [*MPICH.launcher(2), PYPROF, "-timeprofiler", "-window", "5", "-o", "job", "sh", "-c", script]
    job = start(*command, env=MPICH.environment(TMPDIR=os.getcwd()))
    for recorder in [int(job.stdout.readline()) for _ in range(2)]:
        os.kill(recorder, signal.SIGUSR1)
    wait_until(lambda: len(list(Path().glob("job.*.dtps/recorder-?.sqlite"))) == 2)
    Path("end").touch()
    assert job.wait() == 0
    [saved] = Path().glob("job.*.dtps")
    assert ranks_of(saved) == ranks_of("job.dtps") != {}
