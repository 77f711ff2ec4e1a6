"""The program that turns one file's DWARF into an index, run by `indexing` in a process of its own.

Whatever the file does to the parser (SIGBUS, a stack overflow, endless allocation) ends only this process.
It imports nothing from pyprof. Arguments: the ELF file's descriptor, the index's descriptor, the memory
limit in bytes, pyprof's pid, then the module search path.
"""

import mmap
import os
import resource
import sys
import threading
import time

EXIT_OUT_OF_MEMORY = 3
EXIT_CANNOT_WRITE = 4

_WATCH_INTERVAL_S = 0.01


def main() -> None:
    source, output, limit_bytes, parent = map(int, sys.argv[1:5])
    sys.path[:] = sys.argv[5:]
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    from symbolic._lowlevel import ffi
    from symbolic.debuginfo import Archive

    mapping = mmap.mmap(source, 0, prot=mmap.PROT_READ)
    threading.Thread(target=_watch, args=(mapping, limit_bytes, parent), daemon=True).start()
    archive = Archive.from_bytes(ffi.from_buffer(mapping))
    index = next(archive.iter_objects()).make_symcache()
    try:
        with open(output, "wb") as file:
            index.dump_into(file)
    except OSError:
        os._exit(EXIT_CANNOT_WRITE)
    os._exit(0)


def _watch(mapping: mmap.mmap, limit_bytes: int, parent: int) -> None:
    statm = os.open("/proc/self/statm", os.O_RDONLY)
    while os.getppid() == parent:
        # The parser passes over the file about once, and the page cache still has what it comes back to.
        mapping.madvise(mmap.MADV_DONTNEED)
        if int(os.pread(statm, 256, 0).split()[1]) * mmap.PAGESIZE > limit_bytes:
            os._exit(EXIT_OUT_OF_MEMORY)
        time.sleep(_WATCH_INTERVAL_S)
    os._exit(1)


if __name__ == "__main__":
    main()
