"""-mpi: the agent times each MPI call. The summary of a whole job is here too."""

from pyprof.descriptor import Descriptor, Part

MPI = Descriptor(
    "mpi",
    "Each MPI call's count, bytes, peers and waits, by call site",
    recorder=Part(f"{__name__}.record.instrument:Mpi"),
    flags=("mpi_options",),
    in_bare_launch=True,
    in_bare_attach=False,
    needs_target=True,
    includes=("hangs",),
    tables=(
        *("mpi_processes", "mpi_totals", "mpi_peers", "mpi_sizes"),
        *("mpi_communicators", "mpi_calls", "mpi_current"),
    ),
    silent_without=("mpi_processes",),
    summary=Part(f"{__name__}.summary:Mpi", 10),
    job_summary=Part(f"{__name__}.job_summary:JobSummary"),
    findings=Part(f"{__name__}.findings:RULES", 110),
    json=Part(f"{__name__}.json:add", 90),
    chrome=Part(f"{__name__}.chrome:add", 40),
    compare=Part(f"{__name__}.analysis:compared"),
    page=Part(f"{__name__}.page:add", 30),
    page_tracks=Part(f"{__name__}.page:want_tracks"),
)
