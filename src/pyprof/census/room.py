"""How much memory a census may take. If it ran the machine out, the kernel would kill the largest process."""

import contextlib
from collections.abc import Iterator

from pyprof import cgroups, proc


def room_bytes() -> int:
    """Half of what is free, in the machine and in each control group that pyprof is in."""
    available = proc.fields("/proc/meminfo").get(b"MemAvailable")
    return max(min(1024 * int(available[0]) if available else 1 << 32, *_free_in_groups(), 1 << 62), 0) // 2


def _free_in_groups() -> Iterator[int]:
    """Cached files do not count as used, since the kernel drops them first."""
    for folder, is_version_1 in cgroups.own("memory"):
        limit, used = ("memory.limit_in_bytes", "total_rss") if is_version_1 else ("memory.max", "anon")
        with contextlib.suppress(OSError, ValueError, KeyError):  # ValueError: it has no limit.
            counts = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
            yield int((folder / limit).read_text()) - int(counts[used])
