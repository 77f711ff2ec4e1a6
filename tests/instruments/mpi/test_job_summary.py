"""A job's summaries and exports, from bundles whose contents are known by construction."""

import json
import re

from pyprof.bundle import parallel
from pyprof.formats.summary.summaries import Summaries
from pyprof.instruments.catalog import open_bundle
from support.bundles import building, exported_text, py
from support.jobs import MS, Call, building_rank, empty_job, job_of, put_calls
from support.running import flat, pyprof


def summary(path, process=0):
    with open_bundle(path) as bundle:
        text = Summaries(bundle).text(bundle.find_process(str(process)))
    assert max(map(len, text.splitlines())) <= 100
    return text


def ring(rank, size, late):
    return [
        Call("Send", 1, 2, peer=(rank + 1) % size, bytes=4096, line=20),
        Call("Recv", 2, 5, peer=(rank - 1) % size, bytes=4096, line=21),
        Call("Barrier", 600 if rank == late else 100, 601, sequence=1, line=30),
    ]


def late_job(size, late):
    job = empty_job(("mpi", "timeprofiler"))
    for rank in range(size):
        with building_rank(job, rank, size, host=f"node{rank % 2}") as made:
            made.process(0, pid=1000 + rank // 2)
            put_calls(made, size, ring(rank, size, late))
            for name, times_ms in (
                ("setup", range(5, 100)),
                ("dawdle", range(100, 600) if rank == late else ()),
            ):
                stack = made.writer.stack([py("main"), py(name, 44, "/app/solver.py")])
                made.writer.add_samples([(at * MS, 1, stack) for at in times_ms])
    return job


def test_the_job_is_at_the_top_of_the_first_ranks_summary_only():
    job = late_job(3, late=2)
    text = summary(job)
    assert re.findall(r"^[A-Z]{3}[A-Z ]*?(?=  )", text, re.MULTILINE) == [
        "MPI JOB",
        "YOUR CODE",
        "MPI",
        "TIME PROFILER",
    ]
    assert "MPI JOB" not in summary(job, 1)
    for expected in (
        "3 ranks on 2 hosts, Some MPI 1.0",
        "Running time 2.97 s over all ranks, with 1.01 s (34.2%) in MPI over 9 calls.",
        "Sent 12.0 KiB in 3 messages.",
        "Rank 2 kept 2 ranks waiting for 500 ms (1.00 s summed over them), most in MPI_Barrier at solve "
        "(solver.py:30). Meanwhile it ran dawdle (solver.py:44) 100%.",
        "Outside MPI 485 ms rank 0 652 ms 985 ms rank 2 1.51",
        "rank 0 . 4.00 KiB . rank 1 . . 4.00 KiB rank 2 4.00 KiB . .",
        "98.8% 1.00 s 3 501 ms rank 0 MPI_Barrier solver.py:30 0.9% 9.00 ms 3 12.0 KiB 3.00 ms",
        "Message sizes: 4-8 KiB 100%",
    ):
        assert expected in flat(text)


def test_a_ranks_own_section():
    text = flat(summary(late_job(3, late=2), 1))
    for expected in (
        "rank 1 of 3 on node1",
        "Running time 990 ms, with 505 ms (51.0%) in MPI over 3 calls.",
        "Sends 1 4,096 1.00 ms 1.00 ms Receives 1 4,096 3.00 ms 3.00 ms Barriers 1 501 ms 501 ms",
        "rank 0 4.00 KiB in 1 message rank 2 4.00 KiB in 1 message",
        "0 sends to self, 0 receives from self, 0 contiguous sends",
        "501 ms 1 501 ms MPI_Barrier solve solver.py:30 3.00 ms 1 3.00 ms MPI_Recv solve solver.py:21",
    ):
        assert expected in text


def test_no_communication_and_no_mpi():
    assert "\n  No communication\n" in summary(job_of([[], []]), 1)
    with building(("mpi", "timeprofiler"), name="plain") as made:
        pass
    assert "MPI" not in summary(made.path)
    assert "mpi" not in json.loads(exported_text(made.path, "json"))["processes"][0]


def test_a_large_jobs_summary_fits_a_screen():
    job = late_job(70, late=41)
    text = summary(job)
    block = re.split(r"\n(?:FINDINGS|YOUR CODE)", text[text.index("MPI JOB") :])[0]
    assert len(block.splitlines()) <= 32
    assert "Rank 41 kept 69 ranks waiting for 500 ms" in block
    assert "Heaviest of 70 pairs" in block
    with open_bundle(job) as bundle:
        summaries = Summaries(bundle)
        assert len(summaries.with_files()) == 70
        assert "Rank 0 alone:" in summaries.headline()


def test_a_hung_job():
    barrier = [Call("Barrier", 100, None, sequence=1, line=30)]
    ranks = [barrier, [], barrier, barrier, [Call("Recv", 400, None, peer=1)], None]
    job = job_of(ranks, finalized=False)
    text = flat(summary(job))
    for expected in (
        "5 of 6 ranks",
        "Ranks 0, 2-3 were last seen in MPI_Barrier at solve (solver.py:30), for up to 900 ms. "
        "Ranks 1, 4 never reached it. Nothing is known of rank 5.",
        "Rank 4 was last seen in MPI_Recv from rank 1 (tag 7) at solve (solver.py:10), for 600 ms.",
        "Rank 1 was last seen outside MPI",
        "81.8% 2.70 s 3 900 ms rank 0 MPI_Barrier solver.py:30",
        "Barriers 1 900 ms 900 ms",
    ):
        assert expected in text
    assert json.loads(exported_text(job, "json"))["mpi_job"]["unfinished_calls"][0] == {
        "call": "MPI_Barrier",
        "ranks": [0, 2, 3],
        "never_reached_by": [1, 4],
    }
    events = json.loads(exported_text(job, "chrome"))["traceEvents"]
    assert sorted(event["dur"] for event in events if event.get("cat") == "MPI") == [600_000, *[900_000] * 3]


def test_with_no_exit_statuses_the_first_rank_to_end_is_named():
    job = empty_job(("mpi",))
    for rank, end_ms in enumerate((700, 600, 701)):
        with building_rank(job, rank, 3) as made:
            made.process(0, pid=1000 + rank, end_ns=end_ms * MS, exit_status=None)
            put_calls(made, 3, [], finalized=False)
    assert "Rank 1 was the first to end, without MPI_Finalize." in flat(summary(job))


def test_a_comparison_has_the_time_in_mpi():
    before = job_of([[Call("Barrier", 100, 300, sequence=1)]] * 2, ("mpi", "timeprofiler")).rename(
        "before.dtps"
    )
    after = job_of([[Call("Barrier", 100, 400, sequence=1)]] * 2, ("mpi", "timeprofiler"))
    assert "Time in MPI 400 ms 600 ms +200 ms +50.0%" in flat(pyprof("compare", before, after).stdout)


def test_the_exports():
    job = late_job(2, late=1)
    document = json.loads(exported_text(job, "json"))
    first = document["processes"][0]
    assert (first["rank"], first["host"]) == (0, "node0")
    assert first["mpi"]["MPI_Send"] == {"calls": 1, "bytes": 4096, "seconds": 0.001, "longest_seconds": 0.001}
    assert document["mpi_job"]["waited_for"] == [
        {"rank": 1, "seconds": 0.5, "summed_seconds": 0.5, "waiting_ranks": 1, "call": "MPI_Barrier"}
    ]
    assert document["mpi_job"]["call_sites"][0] == {
        "call": "MPI_Barrier",
        "function": "solve",
        "file": "/app/solver.py",
        "line": 30,
        "calls": 2,
        "bytes": 0,
        "seconds": 0.502,
        "longest_seconds": 0.501,
        "ranks": 2,
        "slowest_rank": 0,
        "slowest_seconds": 0.501,
    }
    events = json.loads(exported_text(job, "chrome"))["traceEvents"]
    names = {event["pid"]: event["args"]["name"] for event in events if event["name"] == "process_name"}
    barriers = [event for event in events if event["name"] == "MPI_Barrier"]
    assert {names[event["pid"]]: event["dur"] for event in barriers} == {
        "rank 0: app": 501_000,
        "rank 1: app": 1000,
    }
    assert barriers[0]["args"]["site"] == "solve (/app/solver.py:30)"


def test_files_that_are_read_by_several_workers_give_the_same_summary(monkeypatch):
    job = late_job(9, late=4)
    (job / "recorder-9.sqlite").touch()
    alone = summary(job)
    monkeypatch.setattr(parallel, "_FILES_PER_WORKER", 4)
    monkeypatch.setattr(parallel.threading, "active_count", lambda: 1)
    assert summary(job) == alone
    assert "recorder-9.sqlite" in alone
