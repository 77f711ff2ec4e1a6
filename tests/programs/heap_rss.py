"""Builds an RSS of known parts, and prints the kernel's figure for it. Its first argument says which."""

import ctypes
import mmap
import os
import sys
import threading
import time

MB = 1 << 20
KEPT = []
PR_SET_DUMPABLE = 4


def untouched():
    return bytes(512 * MB)


def only_read():
    zeros = bytes(128 * MB)
    zeros[::4096]
    return zeros


def written():
    return b"x" * (40 * MB)


def small_objects():
    return [b"x" * size for size in [367] * (20 * MB // 400)]


def mapped_file():
    with open("data", "wb+") as file:
        file.truncate(30 * MB)
        view = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
    view[::4096]
    return view


def own_mapping():
    view = mmap.mmap(-1, 10 * MB)
    view[::4096] = bytes(10 * MB // 4096)
    return view


def parts():
    KEPT.extend([untouched(), only_read(), written(), small_objects(), mapped_file(), own_mapping()])


def small_and_untouched():
    return bytes(36 * MB)


def undumpable():
    """As a server's worker is, once it has given up root. It may not read its own page tables."""
    KEPT.extend([small_and_untouched(), written()])
    if not os.getuid():
        os.setuid(65534)
    ctypes.CDLL(None).prctl(PR_SET_DUMPABLE, 0)


def batch(size, count):
    return [b"x" * size for _ in range(count)]


def dense():
    return [b"x" * size for size in [100] * 100_000]


def age():
    with open("/proc/self/stat") as stat:
        started = int(stat.read().rsplit(")")[-1].split()[19]) / os.sysconf("SC_CLK_TCK")
    return time.clock_gettime(time.CLOCK_BOOTTIME) - started


def fragments(size, every=40):
    KEPT.append(dense())
    KEPT.append(batch(int(size), 80 * MB // (int(size) + 40))[:: int(every)])
    time.sleep(age() / 2)  # A batch that fills until the program ends is a growing line too.


def fragments_in_a_thread(size):
    thread = threading.Thread(target=fragments, args=(size,))
    thread.start()
    thread.join()


def small(fill):
    return fill(MB)


def large(fill):
    return fill(64 * MB)


def pool(path):
    fill = ctypes.CDLL(path).fill
    KEPT.extend([small(fill), large(fill)])


def dropped(fill):
    fill(8 * MB)


def resized(pyarrow):
    buffer = pyarrow.allocate_buffer(MB, resizable=True)
    buffer.resize(3 * MB)
    return buffer


def arrow():
    import pyarrow

    def fill(size):
        buffer = pyarrow.allocate_buffer(size)
        ctypes.memset(buffer.address, 1, size)
        return buffer

    KEPT.extend([small(fill), large(fill), dropped(fill), resized(pyarrow), pyarrow.allocate_buffer(0)])
    assert pyarrow.default_memory_pool().backend_name == os.environ["ARROW_DEFAULT_MEMORY_POOL"]
    assert pyarrow.total_allocated_bytes() == 68 * MB


globals()[sys.argv[1]](*sys.argv[2:])
with open("/proc/self/smaps_rollup") as status:
    print(int(status.read().split("Rss:")[1].split()[0]) * 1024, flush=True)
sys.stdin.readline()
