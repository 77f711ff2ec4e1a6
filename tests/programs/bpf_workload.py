"""Work whose stacks are known, for any CPython. usage: bpf_workload.py SCENARIO [ARGUMENT...]

Each scenario prints JSON. Phases go by CPU time, so that a busy machine gives as many samples.
"""

import gc
import json
import mmap
import os
import sys
import threading
import time

clock = getattr(time, "process_time", None) or time.clock


def spin(seconds):
    end = clock() + seconds
    while clock() < end:
        for _ in range(2000):
            pass


class Made(object):
    def __init__(self, seconds):
        spin(seconds)


def generator(seconds):
    yield Made(seconds)


def recurse(depth, seconds):
    return recurse(depth - 1, seconds) if depth else list(generator(seconds))


def through_c(depth, seconds):
    return list(map(through_c, [depth - 1], [seconds])) if depth else spin(seconds)


def in_thread():
    recurse(50, 0.2)


def steady():
    recurse(50, 0.2)
    thread = threading.Thread(target=in_thread)
    thread.start()
    thread.join()


def deep(way, depth):
    sys.setrecursionlimit(10000)
    globals()[way](int(depth), 0.3)


def reborn():
    """Each function lives long enough for the program to know it. The next differs only in its name."""

    def make_and_run(*parts):
        space = {"spin": spin}
        name = "".join(parts)
        exec("def " + name + "(): spin(0.04)", space)
        addresses.append(id(space[name].__code__))
        space.pop(name)()
        gc.collect(0)

    def calls_odd():
        make_and_run("is_", "odd_")

    def calls_even():
        make_and_run("is_", "even")

    addresses = []
    for _ in range(7):
        calls_odd()
        calls_even()
    return len(addresses) - len(set(addresses))


def in_kernel():
    end = clock() + 1.2
    while clock() < end:
        os.urandom(1 << 21)


def touch(pages):
    memory = mmap.mmap(-1, pages * mmap.PAGESIZE)
    for page in range(pages):
        memory[page * mmap.PAGESIZE] = 1
    memory.close()


def faults():
    for _ in range(40):
        touch(500)
        time.sleep(0.005)
    return 40 * 500


def before_exec():
    spin(0.15)
    os.execv(sys.executable, [sys.executable, __file__, "after_exec"])


def after_exec():
    spin(0.15)


def left():
    spin(0.3)


def right():
    spin(0.3)


def twins():
    """Two processes on one CPU, with their stacks and their code at the same addresses."""
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    child = os.fork()
    if not child:
        right()
        os._exit(0)
    left()
    os.waitpid(child, 0)


def awaits_input():
    sys.stdout.write("ready\n")
    sys.stdout.flush()
    sys.stdin.read()
    steady()


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
