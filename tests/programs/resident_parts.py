"""Fills each part of the RSS with a known amount, prints "ready", and waits."""

import mmap
import os
import sys
import tempfile
import threading

MIB = 1 << 20
kept = []


def punch_holes(size_bytes, total_bytes):
    """One block in eight survives."""
    blocks = [b"x" * (size_bytes - sys.getsizeof(b"")) for _ in range(total_bytes // size_bytes)]
    kept.extend(blocks[7::8])


def touched(memory):
    for at in range(0, len(memory), mmap.PAGESIZE):
        memory[at] = 1
    return memory


thread = threading.Thread(target=punch_holes, args=(8184, 32 * MIB))  # In a heap of the thread's own.
thread.start()
thread.join()
punch_holes(8184, 32 * MIB)
punch_holes(256, 48 * MIB)
kept.append(b"x" * (40 * MIB))
# The allocator of a free-threaded build writes the zeros itself.
kept.append(mmap.mmap(-1, 1024 * MIB, mmap.MAP_PRIVATE) if "t" in sys.abiflags else bytes(1024 * MIB))
kept[-1].find(b"x", 0, 64 * MIB)  # Reading maps the page of zeros.
kept.append(touched(mmap.mmap(-1, 30 * MIB, mmap.MAP_PRIVATE)))
kept.append(touched(mmap.mmap(-1, 10 * MIB)))
with tempfile.TemporaryFile(dir=".") as file:
    file.truncate(20 * MIB)
    kept.append(touched(mmap.mmap(file.fileno(), 0)))
print("ready", flush=True)
os.read(0, 1)
