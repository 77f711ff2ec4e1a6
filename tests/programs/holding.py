"""Keeps memory in many ways. Prints each holder's bytes by sys.getsizeof, and the collector's counts."""

import array
import collections
import ctypes
import functools
import gc
import io
import json
import os
import queue
import sys
import threading
import weakref

MIB = 1 << 20
built = {}


def blobs(count=200):
    return [b"secret %5d" % number * 400 for number in range(count)]


def deep_size(value, seen):
    """The collector does not list a dict's keys if they are all strings."""
    total, waiting = 0, [value]
    while waiting:
        if id(value := waiting.pop()) not in seen and not callable(value):
            seen.add(id(value))
            total += sys.getsizeof(value)
            waiting += [*gc.get_referents(value), *(value if isinstance(value, dict) else ())]
    return total


def note(path, value, size_bytes=None):
    built[path] = size_bytes or deep_size(value, set())
    return value


class Session:
    _cache = note("holding.Session._cache", {f"secret {number}": float(number) for number in range(8000)})


class Service:
    def __init__(self):
        self.name = "service"
        self.log = note("holding.service.log", collections.deque(blobs()))
        self.seen = note("holding.service.seen", set(range(10**6, 10**6 + 10_000)))


class Slotted:
    __slots__ = ("__weakref__", "rows")


class Link:
    def __init__(self, following, payload):
        self.following, self.payload = following, payload


class Plain:
    pass


class Text(str):
    pass


service = Service()
slotted = Slotted()
slotted.rows = note("holding.slotted.rows", tuple(blobs()))
weak = weakref.ref(slotted)
with_dict = Plain()
vars(with_dict)["table"] = note("holding.with_dict.table", collections.OrderedDict.fromkeys(range(999, 9999)))
text = Text("t")
text.extra = note("holding.text.extra", ["\N{SNOWMAN}" * 1000 + str(number) for number in range(300)])
GROUPS = note("holding.GROUPS", collections.defaultdict(list, enumerate(map(blobs, [50] * 4))))
NUMBERS = note("holding.NUMBERS", array.array("d", bytes(MIB)))
BUFFER = note("holding.BUFFER", bytearray(b"x" * MIB), MIB)
STREAM = note("holding.STREAM", io.BytesIO(b"x" * MIB), MIB)
FOREIGN = note("holding.FOREIGN", (ctypes.c_char * MIB)(), MIB)
BIG = note("holding.BIG", 1 << 8 * MIB)
LOCAL = threading.local()
LOCAL.rows = note("holding.LOCAL", blobs())
JOBS = note("holding.JOBS", queue.SimpleQueue(), deep_size(blobs(), set()))
for blob in blobs():
    JOBS.put(blob)
CYCLE = blobs()
CYCLE.append(CYCLE)
note("holding.CYCLE", CYCLE)
CHAIN = None
for blob in blobs():
    CHAIN = Link(CHAIN, blob)
del blob
note("holding.CHAIN", None, deep_size(blobs(), set()))
BY_NAME = blobs(400)
BY_AGE = BY_NAME[::-1]
shared_bytes = sum(map(sys.getsizeof, BY_AGE))


@functools.cache
def fetch(number):
    return b"%5d" % number * 1000


note("holding.fetch", None, sum(sys.getsizeof(fetch(number)) for number in range(200)))


def make_counter():
    history = note("holding.counter.__closure__.history", blobs())
    return lambda: history


def with_default(memo=note("holding.with_default.__defaults__", blobs())):  # noqa: B008
    pass


def produce():
    pending = note("holding.produce.<locals>.pending", blobs())
    yield
    del pending


def work(started):
    batch = note("holding.work.<locals>.batch", blobs())
    started.set()
    threading.Event().wait()
    del batch


def fail():
    request = note("holding.LAST_ERROR", blobs())
    raise ValueError(len(request))


counter = make_counter()
next(producer := produce())
try:
    fail()
except ValueError as error:
    LAST_ERROR = error
threading.Thread(target=work, args=(started := threading.Event(),), daemon=True).start()
started.wait()
ctypes.pythonapi.Py_IncRef(ctypes.py_object(note("<C code or an unfinished expression>", blobs(4000))))
gc.collect()
gc.disable()
garbage = note("<garbage, not yet collected>", blobs())
garbage.append(garbage)
del garbage


def tracked():
    found = gc.get_objects()
    counts = {}
    for each in found:
        counts[type(each).__name__] = counts.get(type(each).__name__, 0) + 1
    return counts


def report():
    return json.dumps({"built": built, "shared": shared_bytes, "tracked": tracked()})


report()  # So that the second makes nothing that lasts.
os.write(1, f"ready {report()}\n".encode())
os.read(0, 1)
