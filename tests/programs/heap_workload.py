"""Allocates amounts that it prints, as sys.getsizeof gives them. The first argument names what it does.

It imports little, and late: an import is thousands of stacks when every allocation is recorded.
"""

import itertools
import sys
import time

kept, remembered = [], []


def churn(make, total_bytes):
    size = sys.getsizeof(make())
    for _ in itertools.repeat(None, total_bytes // size):
        make()
    return (total_bytes // size + 1) * size


def small(text=b"x", length=300):
    return text * length


def medium(text=b"x", length=3000):
    return text * length


def large(text=b"x", length=1000000):
    return text * length


def threaded(text=b"x", length=400):
    return text * length


def keep(text=b"x", length=200):
    return text * length


def tell(sizes):
    print(repr(sizes).replace("'", '"'))


def amounts(total_bytes):
    import threading

    sizes = {make.__name__: churn(make, total_bytes) for make in (small, medium, large)}
    thread = threading.Thread(target=lambda: sizes.update(threaded=churn(threaded, total_bytes)))
    thread.start()
    thread.join()
    size = sys.getsizeof(keep())
    kept.extend(keep() for _ in range(total_bytes // size))
    tell(dict(sizes, keep=len(kept) * size))


def exactly():
    sizes = {make.__name__: churn(make, 1 << 20) for make in (small, medium, large)}
    kept.extend(keep() for _ in range(1000))
    tell(dict(sizes, keep=1000 * sys.getsizeof(kept[0])))


def traced():
    import _tracemalloc as tracemalloc

    if not tracemalloc.is_tracing():
        tracemalloc.start()
    before = tracemalloc.get_traced_memory()[0]
    blocks = [small() for _ in range(1000)]
    assert tracemalloc.get_traced_memory()[0] - before >= 1000 * sys.getsizeof(blocks[0])
    tracemalloc.stop()
    del blocks
    kept.extend(keep() for _ in range(1000))
    tell({"small": 1000 * sys.getsizeof(b"x" * 300), "keep": 1000 * sys.getsizeof(kept[0])})


def remember(text=b"x", length=467):
    remembered.append(text * length)


def cached(text=b"x", length=467):
    return text * length


def batched(text=b"x", length=467):
    return text * length


def grow(seconds):
    """10 MB a second are remembered for good, by the clock, so that a busy machine changes nothing."""
    import collections

    cache, batch, began = collections.deque(maxlen=2000), [], time.monotonic()
    kept.append(cache)
    while (now := time.monotonic() - began) < seconds:
        while len(remembered) < 20000 * now:
            remember()
            cache.append(cached())
            batch.append(batched())
            if len(batch) == 5000:
                batch = []
        time.sleep(0.01)


def serve():
    print("ready", flush=True)
    for _ in sys.stdin:
        print(churn(small, 100 << 20), flush=True)


if sys.argv[1] == "_exit":
    import os

    kept.append(large())
    os._exit(0)
globals()[sys.argv[1]](*map(int, sys.argv[2:]))
