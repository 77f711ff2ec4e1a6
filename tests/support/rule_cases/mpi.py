"""The rules on MPI jobs."""

from support.jobs import Call, job_of
from support.rule_cases.registry import case


@case(
    "late-rank",
    None,
    [(0, 0, 0, 300)] * 3,
    [[(0, 0, 0, 20)] * 3, [(300, 0, 0), (0, 300, 0), (0, 0, 300)]],
    "Rank 3 holds up the others",
)
def _(rounds):
    """Each round has how late each rank comes to a barrier."""
    return job_of(
        [
            [
                Call("Barrier", 310 * at + late[rank], 310 * at + max(late) + 1, sequence=at + 1)
                for at, late in enumerate(rounds)
            ]
            for rank in range(len(rounds[0]))
        ]
    )


@case("in-mpi", None, 495, [200], "Ranks spend 50% of their time in MPI")
def _(end):
    return job_of([[Call("Allreduce", 0, end, sequence=1)]] * 2)


@case("aborted", None, [Call("Abort", 500, None)], [[]], "Rank 1 ended the job with MPI_Abort")
def _(calls):
    return job_of([[], calls], finalized=not calls)


@case("stuck", None, None, [900], "At the end, 1 rank had not come back from MPI_Barrier")
def _(end):
    other = [Call("Barrier", 100, end, sequence=1)] if end else []
    return job_of([[Call("Barrier", 100, end, sequence=1)], other], finalized=bool(end))
