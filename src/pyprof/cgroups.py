"""The control groups whose limits hold for pyprof."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

_MOUNT = Path("/sys/fs/cgroup")


def own(controller: str) -> Iterator[tuple[Path, bool]]:
    """The folder of each, and whether it is of version 1. It may lack the controller's files."""
    lines = []
    with contextlib.suppress(OSError):
        lines = Path("/proc/self/cgroup").read_text(errors="surrogateescape").splitlines()
    for _, controllers, name in (line.split(":", 2) for line in lines):
        if controllers in ("", controller):
            group = Path(name.lstrip("/"))
            for each in group, *group.parents:
                yield _MOUNT / controllers / each, bool(controllers)
