"""Threads that wait for known things. Prints, as JSON, what the kernel and its own clocks say of them."""

import gc
import json
import os
import select
import socket
import subprocess
import sys
import threading
import time

told = {}


def clocks():
    with open("/proc/thread-self/schedstat") as file:
        return time.monotonic(), time.thread_time(), int(file.read().split()[1]) / 1e9


def measured(function, *arguments):
    before = clocks()
    function(*arguments)
    wall, running, runnable = (after - then for after, then in zip(clocks(), before, strict=True))
    told[function.__name__] = {
        "wall": wall,
        "running": running,
        "runnable": runnable,
        "asleep": wall - running - runnable,
        "tid": threading.get_native_id(),
    }


def spin(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        for _ in range(3000):
            pass


def in_threads(*functions):
    threads = [threading.Thread(target=measured, args=[function]) for function in functions]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def reasons():
    """One thread waits for each thing in turn, for a different time."""
    lock, (near, far), (reading, writing) = threading.Lock(), socket.socketpair(), os.pipe()
    os.mkfifo("fifo")
    lock.acquire()

    def on_lock():
        lock.acquire()

    def on_network():
        near.recv(1)

    def on_selected():
        select.select([near], [], [], 0.15)

    def on_pipe():
        os.read(reading, 1)

    def on_file():
        os.close(os.open("fifo", os.O_RDONLY))

    def on_sleep():
        time.sleep(0.5)

    def on_child():
        subprocess.run(["sleep", "0.3"])

    for function, seconds, release in [
        (on_lock, 0.4, lock.release),
        (on_network, 0.3, lambda: far.send(b"x")),
        (on_pipe, 0.2, lambda: os.write(writing, b"x")),
        (on_file, 0.25, lambda: os.open("fifo", os.O_WRONLY)),
    ]:
        threading.Timer(seconds, release).start()
        measured(function)
    for function in (on_selected, on_sleep, on_child):
        measured(function)


def gil():
    def one():
        spin(0.5)

    def other():
        spin(0.5)

    in_threads(one, other)


def crowded():
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    child = os.fork()
    measured(spin, 0.4)
    if not child:
        os._exit(0)
    os.wait()


def sleepers():
    started, done = threading.Barrier(201), threading.Event()

    def doze():
        started.wait()
        done.wait()

    for _ in range(200):
        threading.Thread(target=doze).start()
    started.wait()
    time.sleep(0.3)
    told["from"] = time.monotonic_ns()
    measured(spin, 0.5)
    told["until"] = time.monotonic_ns()
    done.set()


def garbage():
    def collect():
        end = time.thread_time() + 0.3
        while time.thread_time() < end:
            gc.collect()

    told["kept"] = [[] for _ in range(100_000)]
    measured(collect)
    measured(spin, 0.3)
    del told["kept"]


def nap():
    def on_sleep():
        time.sleep(1.5)

    measured(spin, 0.5)
    measured(on_sleep)


def brood():
    for _ in range(100):
        for _ in range(2):
            if not os.fork():
                spin(0.01)
                os._exit(0)
        os.wait(), os.wait()


def mixed():
    def key(item):
        spin(0.3)

    sorted([0], key=key)


def in_kernel():
    end = time.thread_time() + 0.4
    with open("/dev/zero", "rb", 0) as zero:
        while time.thread_time() < end:
            zero.read(1 << 20)
    spin(0.1)


globals()[sys.argv[1]]()
print(json.dumps(told))
