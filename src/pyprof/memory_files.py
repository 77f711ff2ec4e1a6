"""Files in memory, and their seals. A Python that was built for an old glibc, as conda's is, lacks both."""

import ctypes
import os

F_ADD_SEALS, F_GET_SEALS = 1033, 1034
F_SEAL_SHRINK, F_SEAL_WRITE = 2, 8
_CLOSE_ON_EXEC = 1


def create(name: str) -> int:
    descriptor: int = ctypes.CDLL(None, use_errno=True).memfd_create(name.encode(), _CLOSE_ON_EXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor
