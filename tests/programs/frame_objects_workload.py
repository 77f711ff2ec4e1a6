"""Workloads with known stacks, for any Python from 2.7. Each starts when its input ends.

Usage: frame_objects_workload.py SCENARIO [ARGUMENT...]
"""

import ctypes
import gc
import json
import os
import select
import socket
import struct
import sys
import threading
import time


def clock():
    return sum(os.times()[:2])


def repeat(seconds, work):
    """Seldom reads the CPU clock: that can end a time slice before the tick at which the timer samples."""
    end = clock() + float(seconds)
    while clock() < end:
        next_reading = time.time() + 0.02
        while time.time() < next_reading:
            for _ in range(200):
                work()


def spin():
    for _ in range(100):
        pass


# fmt: off
def east3(): return sum(range(8))
def east2(): return east3()
def east1(): return east2()
def west3(): return sum(range(8))
def west2(): return next(iter(west3, None))
def west1(): return west2()
# fmt: on


def both():
    east1()
    west1()


class Shop(object):
    def stock(self):
        while True:
            yield spin()

    @staticmethod
    def serve(items):
        def wrap():
            return next(items)

        return wrap()


def lines(base=7):
    first = base**3000  # first line
    # Line tables take a step of over 127 lines in several.
    exec(FAR, {"first": first, "base": base})


FAR = compile("\n" * 300 + "first + base**3000", "<far>", "exec")


def mixture(library):
    relay = ctypes.CDLL(library).relay_outer
    callback = ctypes.CFUNCTYPE(None)
    items = Shop().stock()

    def innermost():
        repeat(0.1, both)

    def middle():
        relay(callback(innermost))

    repeat(0.3, both)
    relay(callback(middle))
    repeat(0.1, lambda: Shop.serve(items))
    repeat(0.2, lines)


def by_sort(left):
    return sorted([left - 1], key=by_min) if left else repeat(0.3, both)


def by_min(left):
    return min([left - 1], key=by_sort)


def deep(depth):
    sys.setrecursionlimit(100000)
    threading.stack_size(256 << 20)
    thread = threading.Thread(target=by_sort, args=(int(depth),))
    thread.start()
    thread.join()


def catcher():
    while True:
        try:
            yield
        except KeyError:
            spin()


def throws():
    space = {"catcher": catcher}
    exec("def passer(): yield from catcher()", space)
    passer = space["passer"]()
    next(passer)

    def thrower():
        passer.throw(KeyError)

    repeat(0.2, thrower)


def traced():
    def tracer(frame, event, argument):
        return tracer

    sys.settrace(tracer)
    repeat(0.6, both)


def waits():
    def one():
        repeat(0.4, spin)

    def other():
        repeat(0.4, spin)

    def on_lock():
        held.acquire()

    def on_pipe():
        os.read(reader, 1)

    def collects():
        kept = [[] for _ in range(100000)]
        end = clock() + 0.1
        while clock() < end:
            gc.collect()
        return kept

    held = threading.Lock()
    held.acquire()
    reader, writer = os.pipe()
    threads = [threading.Thread(target=each) for each in (on_lock, on_pipe, one, other)]
    for thread in threads:
        thread.start()
    threads[2].join()
    threads[3].join()
    collects()
    held.release()
    os.write(writer, b"x")


def family():
    """The child's new thread gets the stack, and so the pthread_t, of one that the fork left behind."""

    def left_behind():
        started.set()
        time.sleep(1000)

    def in_new_thread():
        repeat(0.15, spin)

    def in_child():
        repeat(0.1, spin)
        thread = threading.Thread(target=in_new_thread)
        thread.start()
        thread.join()
        os.execl(sys.executable, sys.executable, "-S", __file__, "after_exec")

    started = threading.Event()
    thread = threading.Thread(target=left_behind)
    thread.daemon = True
    thread.start()
    started.wait()
    os.waitpid(os.fork() or in_child(), 0)


def after_exec():
    repeat(0.1, spin)


def in_background(work):
    thread = threading.Thread(target=work)
    thread.daemon = True
    thread.start()


def one_write(size):
    """One write(2) of far more than a pipe holds, while another thread keeps the sampler at work."""
    in_background(lambda: repeat(1000, spin))
    reader, writer = os.pipe()
    if not os.fork():
        os.close(writer)
        while os.read(reader, 65536):
            time.sleep(0.005)
        os._exit(0)
    written = os.write(writer, b"x" * int(size))
    os.close(writer)
    os.wait()
    return written


def timeouts():
    """Calls through ctypes, so that no Python tries again. Returns each call's result and errno."""
    in_background(lambda: repeat(1000, spin))
    libc = ctypes.CDLL(None, use_errno=True)
    buffer = ctypes.create_string_buffer(64)
    poller = select.epoll()
    near, _far = socket.socketpair()
    near.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, struct.pack("ll", 0, 30000))
    results = []
    for _ in range(5):
        ctypes.set_errno(0)
        results.append([libc.epoll_wait(poller.fileno(), buffer, 1, 30), ctypes.get_errno()])
        results.append([libc.recv(near.fileno(), buffer, 1, 0), ctypes.get_errno()])
    return results


if __name__ == "__main__":
    sys.stdout.write("ready\n")
    sys.stdout.flush()
    sys.stdin.read()
    told = globals()[sys.argv[1]](*sys.argv[2:])
    sys.stdout.write(json.dumps(told) + "\n")
    sys.stdout.flush()
    if threading.active_count() > 1:
        os._exit(0)  # 2.7 takes its modules apart under threads that still run.
