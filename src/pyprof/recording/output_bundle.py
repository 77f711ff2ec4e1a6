"""The bundle that a recorder writes in: its own, or the one that it shares with the other ranks."""

import contextlib
import shutil
from pathlib import Path

from pyprof.bundle import directory, housekeeping, joining, writer
from pyprof.bundle.model import Manifest
from pyprof.recording.plan import Plan


def opened(
    plan: Plan, basename: str, manifest: Manifest, saving: int = 0
) -> contextlib.AbstractContextManager[directory.NewBundle]:
    """`saving` counts the windows that are saved on demand, each as a bundle with a timestamp."""
    timestamp = plan.timestamp or saving > 0
    writer.blank_file()
    if plan.rank_info is None:
        return directory.create(plan.directory, basename, timestamp, manifest)

    def first() -> None:
        """Ranks write their summaries one by one, and may be killed first: none of the old must stay."""
        if not saving:
            with contextlib.suppress(OSError):
                housekeeping.replace_summaries(plan.directory, {})

    job = "/".join(filter(None, (plan.rank_info.job, plan.basename, f"window {saving}" if saving else None)))
    shared = manifest._replace(job=job)
    return joining.join(plan.directory, basename, timestamp, shared, plan.rank_info.rank, first)


def discard(plan: Plan, bundle: directory.NewBundle) -> None:
    """Undoes a recording that could not start, and leaves the other ranks their files."""
    if plan.rank_info is not None:
        joining.Seat(bundle.path, plan.rank_info.rank).give_up()
        with contextlib.suppress(OSError):
            for suffix in ("", "-wal", "-shm"):
                Path(f"{directory.recorder_path(bundle.path, plan.rank_info.rank)}{suffix}").unlink(
                    missing_ok=True
                )
            if directory.recorder_paths(bundle.path):
                return
    shutil.rmtree(bundle.path, ignore_errors=True)
    if bundle.moved_aside:
        with contextlib.suppress(OSError):
            bundle.moved_aside.rename(bundle.path)
