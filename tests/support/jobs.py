"""Makes the bundles of MPI jobs, whose contents are known by construction."""

import contextlib
from pathlib import Path

from pyprof.bundle import directory
from pyprof.bundle.model import Manifest, Rank
from pyprof.bundle.writer import Writer
from support.bundles import BOTH, SECOND_NS, Builder


def empty_job(instruments=BOTH, name="job"):
    manifest = Manifest("0.1.0", "2025-01-02T03:04:05+00:00", "launch", instruments, job="one")
    with directory.create(Path(), name, False, manifest) as new:
        return new.path


@contextlib.contextmanager
def building_rank(bundle, rank, size, origin_ns=0, host="a", wall_ns=0, job="one", finish=True):
    """A rank's one-second file. `wall_ns` is the wall time at which the host's monotonic clock read 0."""
    with contextlib.closing(Writer(bundle, 1_000_000, origin_ns, rank=rank)) as writer:
        writer._db.execute("UPDATE recording SET host = ?, wall_origin_ns = ?", (host, wall_ns + origin_ns))
        made = Builder(bundle, writer)
        made.process(0, pid=1000 + rank)
        writer.add("ranks", [Rank(0, job, rank, size, False)])
        yield made
        (writer.finish if finish else writer.commit)(SECOND_NS)
