"""Python workloads whose true stacks are known from how they are built.

Usage: stacks_workload.py SCENARIO [ARGUMENT...]

Each spins on its own CPU clock, and prints what it knows as one line of JSON.
"""

import ctypes
import gc
import json
import mmap
import os
import sys
import threading
import time

clock = time.thread_time


def burn(seconds):
    end = clock() + seconds
    while clock() < end:
        for _ in range(2000):
            pass


def timed(rounds, **phases):
    """Runs the phases in turn, and returns the CPU seconds of each."""
    spent = dict.fromkeys(phases, 0.0)
    for _ in range(rounds):
        for name, phase in phases.items():
            began = clock()
            phase()
            spent[name] += clock() - began
    return spent


def define(name, body, file="<made>"):
    """A function with any name at all."""
    space = {"burn": burn}
    exec(compile(f"def made():\n    {body}", file, "exec"), space)
    made = space.pop("made")
    made.__code__ = made.__code__.replace(co_name=name, co_qualname=name)
    return made


# fmt: off
def east3(): return sum(range(8))
def east2(): return east3()
def east1(): return east2()
def west3(): return sum(range(8))
def west2(): return next(iter(west3, None))
def west1(): return west2()
def light(): burn(0.01)
def medium(): burn(0.03)
def heavy(): burn(0.06)
# fmt: on


def chains(seconds="1"):
    end = clock() + float(seconds)
    while clock() < end:
        for _ in range(500):
            east1()
            west1()
    return time.process_time()


def shares():
    return timed(10, light=light, medium=medium, heavy=heavy)


def lines():
    spent = [0.0, 0.0]
    for _ in range(10):
        began = clock()
        _ = 7**60000 * 3**60000  # first line
        between = clock()
        _ = 7**180000  # second line
        spent = [spent[0] + between - began, spent[1] + clock() - between]
    return spent


def kernel():
    def calls():
        for _ in range(8):
            os.getrandom(1 << 20)

    def faults():
        with mmap.mmap(-1, 24 << 20) as memory:
            memory[::4096] = bytes(6 << 10)

    return timed(8, calls=calls, faults=faults, medium=medium)


def drivers():
    def generator():
        while True:
            yield burn((yield))

    class Pause:
        def __await__(self):
            return (yield)

    async def inner():
        burn(await Pause())

    async def coroutine():
        while True:
            await inner()
            await Pause()

    shared = [generator(), coroutine()]
    for each in shared:
        each.send(None)

    def drive(seconds):
        for each in shared:
            each.send(seconds)
            each.send(None)

    def rare():
        drive(0.01)

    def often():
        drive(0.03)

    return timed(10, rare=rare, often=often)


def churn():
    """Enters and leaves the interpreter's loop in every way, as often as it can."""

    def leaf():
        yield from range(20)

    def relay():
        yield from leaf()

    class Box:
        def __init__(self, value):
            self.value = value

        def __lt__(self, other):
            return self.value < other.value

        @property
        def doubled(self):
            return 2 * self.value

    def fail():
        raise KeyError

    def generators():
        for _ in range(300):
            sum(value for value in relay())

    def callbacks():
        for _ in range(100):
            sorted(map(Box, range(20)), key=lambda box: Box(-box.doubled))

    def exceptions():
        for _ in range(3000):
            try:
                fail()
            except KeyError:
                pass

    def imports():
        for name in ["argparse", "textwrap", "calendar"]:
            __import__(name)
            del sys.modules[name]

    end = clock() + 1.5
    while clock() < end:
        timed(1, generators=generators, callbacks=callbacks, exceptions=exceptions, imports=imports)


def sandwich(library):
    relay = ctypes.CDLL(library).relay_outer
    callback = ctypes.CFUNCTYPE(None)

    def innermost():
        burn(0.002)

    def middle():
        relay(callback(innermost))

    def outermost():
        relay(callback(middle))

    while clock() < 0.3:
        outermost()


def deep(depth, way="directly"):
    def directly(left):
        return directly(left - 1) if left else burn(0.3)

    def through_c(left):
        return next(map(through_c, [left - 1])) if left else burn(0.3)

    sys.setrecursionlimit(100000)
    {"directly": directly, "through_c": through_c}[way](int(depth))


def threads():
    def run(name, seconds):
        began = clock()
        define(name, f"burn({seconds})")()
        spent[name] = clock() - began

    spent = {}
    workers = [threading.Thread(target=run, args=(f"worker{n}", 0.1 * n)) for n in (1, 2, 3)]
    for worker in workers:
        worker.start()
    while any(worker.is_alive() for worker in workers):
        brief = threading.Thread(target=burn, args=(0.001,))
        brief.start()
        brief.join()
    return spent


def sleepers():
    def before_sleep():
        burn(0.01)

    def napping():
        time.sleep(0.05)

    threading.Thread(target=lambda: define("idle", "__import__('time').sleep(99)")(), daemon=True).start()
    return timed(10, before_sleep=before_sleep, napping=napping, medium=medium)


def reads_its_clock():
    """The scheduler looks at a time slice whenever a thread reads its CPU clock, and often ends it there."""

    def read_clock():
        return time.thread_time()

    def count():
        for _ in range(5000):
            pass

    began = time.thread_time()
    for _ in range(20_000):
        read_clock()
    one_reading = (time.thread_time() - began) / 20_000
    readings = 20_000
    while read_clock() < began + 1:
        count()
        readings += 1
    return readings * one_reading


def named(names):
    for name in json.loads(names):
        define(name, "burn(0.04)", f"/no/{name}.py")()


def reborn():
    """Each function is freed before the next is made, and the caller says which one is running."""

    def make_and_run(name):
        space = {"burn": burn}
        exec(f"def {name}(): burn(0.003)", space)
        addresses.append(id(space[name].__code__))
        space.pop(name)()
        gc.collect(0)  # a free-threaded build frees code no other way

    def calls_odd():
        make_and_run("".join(["is_", "odd_"]))

    def calls_even():
        make_and_run("".join(["is_", "even"]))

    addresses = []
    timed(80, odd=calls_odd, even=calls_even)
    return len(addresses) - len(set(addresses))


def forks():
    def in_child():
        burn(0.2)
        os._exit(0)

    def in_parent():
        burn(0.2)

    child = os.fork() or in_child()
    in_parent()
    os.waitpid(child, 0)
    return child


def subinterpreter():
    interpreters = __import__("_interpreters" if sys.version_info >= (3, 13) else "_xxsubinterpreters")
    script = """if True:
        import time
        def inside():
            end = time.thread_time() + 0.3
            while time.thread_time() < end: sum(range(2000))
        inside()"""

    def outside():
        interpreters.run_string(other, script)

    other = interpreters.create()
    outside()
    interpreters.destroy(other)


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
