"""The parts of a process's RSS, for `pyprof heap` and for -allocations."""

from enum import Enum


class Part(Enum):
    """Each resident byte is in one. The value is what the user reads."""

    PYTHON = "in use, in Python's arenas"
    MALLOC = "in use, in malloc's arenas"
    MAPPED = "in use, in the program's own mappings"
    IN_POOL = "in use, in a library's pool"
    PYTHON_SLACK = "free, in Python's arenas"
    MALLOC_SLACK = "free, in malloc's arenas"
    POOL_SLACK = "free, in a library's pool"
    EARLIER = "from before the recording, in use or free"
    POOLS = "libraries' pools and other private mappings"
    STACKS = "stacks"
    CODE = "code and data of libraries"
    FILES = "mapped files"
    SHARED = "shared memory"
    PROFILER = "pyprof's own records"

    @property
    def key(self) -> str:
        """In JSON and in the bundle."""
        return self.name.lower()


NEED_HOOKS = (Part.MAPPED, Part.IN_POOL, Part.POOL_SLACK, Part.EARLIER, Part.PROFILER)
"""Only a recording tells these apart."""
