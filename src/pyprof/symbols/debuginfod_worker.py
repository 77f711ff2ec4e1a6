"""The program that fetches one debug file with elfutils' client, run by `debuginfod` in a process of its own.

The client reads DEBUGINFOD_URLS and its other variables itself, and keeps the cache that gdb uses too. This
imports nothing from pyprof. Arguments: the build id and pyprof's pid. It prints the file's path, or exits
with an errno.
"""

import ctypes
import errno
import os
import sys

_PROGRESS = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_long, ctypes.c_long)


def main() -> int:
    build_id, parent = sys.argv[1].encode(), int(sys.argv[2])
    os.nice(19)
    try:
        library = ctypes.CDLL("libdebuginfod.so.1")
    except OSError:
        return errno.ELIBACC
    library.debuginfod_begin.restype = ctypes.c_void_p
    if not (client := ctypes.c_void_p(library.debuginfod_begin())):
        return errno.ENOMEM
    # The client gives up, and removes what it has so far, when this returns true.
    is_orphan = _PROGRESS(lambda *_: os.getppid() != parent)
    library.debuginfod_set_progressfn(client, is_orphan)
    path = ctypes.c_char_p()
    result: int = library.debuginfod_find_debuginfo(client, build_id, 0, ctypes.byref(path))
    sys.stdout.buffer.write(path.value or b"")
    return max(-result, 0)


if __name__ == "__main__":
    sys.exit(main())
