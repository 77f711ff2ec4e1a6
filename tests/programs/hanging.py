"""Programs that hang, and programs that only look so. Run one by its name, on any Python from 2.7.

Each prints "ready" once nothing is left to do but wait. A comment `# at NAME` marks where a thread waits.
"""

import contextlib
import ctypes
import fcntl
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time

first, second, third = threading.Lock(), threading.Lock(), threading.Lock()
arrived = []


def ready():
    os.write(1, b"ready\n")


def meet(count):
    """Returns once so many threads have come. The first of them then says that the program is ready."""
    arrived.append(threading.current_thread())
    while len(arrived) < count:
        time.sleep(0.001)
    if arrived[0] is threading.current_thread():
        ready()


def start(name, function, *arguments):
    thread = threading.Thread(target=function, args=arguments, name=name)
    thread.start()
    return thread


def nest(outer, inner, count=2):
    with outer:
        meet(count)
        with inner:  # at nest
            pass


def two_locks():
    def backwards():
        with second:
            meet(2)
            first.acquire()  # at backwards

    start("left", nest, first, second)
    start("right", backwards).join()


def three_locks():
    """With a thread that runs on, and one that is only stuck behind the cycle."""
    for name, outer, inner in ("a", first, second), ("b", second, third), ("c", third, first):
        start(name, nest, outer, inner, 4)
    start("behind", nest, threading.Lock(), first, 4)
    time.sleep(1000)


def rlocks():
    one, two = threading.RLock(), threading.RLock()
    start("left", nest, one, two)
    start("right", nest, two, one)
    time.sleep(1000)


def conditions():
    one, two = threading.Condition(threading.Lock()), threading.Condition()
    start("left", nest, one, two)
    start("right", nest, two, one)
    time.sleep(1000)


class Account:
    def __init__(self):
        self.lock = threading.Lock()

    def pay(self, other):
        self.lock.acquire()
        try:
            meet(2)
            other.lock.acquire()  # at pay
        finally:
            self.lock.release()


def by_hand():
    one, two = Account(), Account()
    start("left", one.pay, two)
    start("right", two.pay, one)
    time.sleep(1000)


@contextlib.contextmanager
def locked(lock):
    with lock:  # at locked
        yield


def context_managers():
    start("left", nest, locked(first), locked(second))
    start("right", nest, locked(second), locked(first))
    time.sleep(1000)


class Guard(object):
    def __init__(self):
        self.inner = threading.Lock()

    def __enter__(self):
        self.inner.acquire()  # at Guard

    def __exit__(self, *_):
        self.inner.release()


def wrappers():
    one, two = Guard(), Guard()
    start("left", nest, one, two)
    start("right", nest, two, one)
    time.sleep(1000)


def same_lock_twice():
    start("left", nest, first, first, 1)
    time.sleep(1000)


def join_with_lock():
    with first:
        start("left", nest, second, first, 1).join()  # at join_with_lock


def nested_futures():
    from concurrent.futures import ThreadPoolExecutor

    def outer():
        inner = pool.submit(int)
        ready()
        return inner.result()  # at outer

    pool = ThreadPoolExecutor(1, "left")
    pool.submit(outer).result()  # at nested_futures


def holder_ended():
    lock = threading.RLock()
    start("gone", lock.acquire).join()
    ready()
    lock.acquire()  # at holder_ended


def fork_with_lock():
    start("holder", lambda: (first.acquire(), arrived.append(1), time.sleep(1000)))
    while not arrived:
        time.sleep(0.001)
    if not os.fork():
        start("idler", threading.Event().wait)
        ready()
        first.acquire()  # at fork_with_lock
    os.wait()


def gil():
    """PyDLL keeps the GIL during a call, and CDLL must take it back after one."""
    mutex = ctypes.create_string_buffer(64)
    plain, keeping = ctypes.CDLL(None), ctypes.PyDLL(None)

    def lock_and_sleep():
        plain.pthread_mutex_lock(mutex)
        arrived.append(1)
        while True:
            time.sleep(0.001)  # at lock_and_sleep

    start("left", lock_and_sleep)
    while not arrived:
        time.sleep(0.001)
    ready()
    keeping.pthread_mutex_lock(mutex)  # at gil


NOISY = "import os, sys; os.write(int(sys.argv[1]), b'ready\\n'); sys.stderr.write('.' * 500000)"


def noisy_child():
    told = os.dup(1)
    getattr(os, "set_inheritable", max)(told, True)
    command = [sys.executable, "-S", "-c", NOISY, str(told)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, close_fds=False)


def unread_stderr():
    start("heartbeat", time.sleep, 1000)
    child = noisy_child()
    child.stdout.read()  # at unread_stderr


def wait_before_reading():
    noisy_child().wait()  # at wait_before_reading


def lock_files(lock):
    """Each process locks a file, tells the other, and locks the other's."""
    (from_child, to_parent), (from_parent, to_child) = os.pipe(), os.pipe()
    is_parent = os.fork()
    with open("ab"[not is_parent], "w") as mine, open("ba"[not is_parent], "w") as theirs:
        fcntl.flock(mine, fcntl.LOCK_EX) if is_parent else lock(mine, fcntl.LOCK_EX)
        os.write(to_child if is_parent else to_parent, b".")
        os.read(from_child if is_parent else from_parent, 1)
        if is_parent:
            ready()
        (lock if is_parent else fcntl.flock)(theirs, fcntl.LOCK_EX)  # at lock_files


def flocks():
    lock_files(fcntl.flock)


def flock_and_lockf():
    """The kernel refuses a cycle that is all of lockf."""
    lock_files(fcntl.lockf)


def forking():
    return multiprocessing.get_context("fork") if sys.version_info[0] > 2 else multiprocessing


def process_locks():
    def cross(outer, inner, mine, theirs, then):
        with outer:
            mine.set()
            theirs.wait()
            then()
            with inner:  # at cross
                pass

    one, two, here, there = forking().Lock(), forking().Lock(), forking().Event(), forking().Event()
    forking().Process(target=cross, args=(one, two, here, there, int)).start()
    cross(two, one, there, here, ready)


def both_receive():
    mine, theirs = forking().Pipe()
    forking().Process(target=lambda: (mine.close(), ready(), theirs.recv())).start()  # at child_receives
    theirs.close()
    mine.recv()  # at both_receive


def run_with_file_lock():
    script = "import fcntl; print('ready', file=open(9, 'w', 1)); fcntl.flock(open('a'), fcntl.LOCK_EX)"
    os.dup2(1, 9)
    with open("a", "w") as locked_file:
        fcntl.flock(locked_file, fcntl.LOCK_EX)
        subprocess.run([sys.executable, "-c", script], capture_output=True, pass_fds=[9])  # at run


def die(_):
    ready()
    os.kill(os.getpid(), signal.SIGKILL)


def lost_job():
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # A pool can hang again as it cleans up.
    forking().Pool(2).map(die, [0])  # at lost_job


def lost_job_and_join():
    pool = forking().Pool(2)
    pool.apply_async(die, [0])
    pool.close()
    pool.join()  # at lost_job_and_join


def dead_producer():
    queue = forking().Queue()
    forking().Process(target=die, args=(0,)).start()
    queue.get()  # at dead_producer


def idle_pools():
    from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

    pools = forking().Pool(2), ProcessPoolExecutor(2, forking()), ThreadPoolExecutor(3)
    for pool in pools:
        list(pool.map(abs, range(6)))
    ready()
    threading.Event().wait()


def idle_workers():
    """The main thread joins workers that wait for work, one of them inside the `with` of its condition."""
    condition = threading.Condition(threading.Lock())

    def work():
        with condition:
            condition.wait()

    threads = [start("worker", work) for _ in range(3)]
    ready()
    threads[0].join()


def slow_job():
    forking().Pool(2).map(sleep_when_ready, [1000])


def sleep_when_ready(seconds):
    ready()
    time.sleep(seconds)


def slow_holder():
    def hold():
        with first:
            meet(2)
            time.sleep(1000)

    start("holder", hold)
    nest(second, first)


def timeout():
    def patient():
        with second:
            meet(2)
            first.acquire(timeout=1000)

    start("left", nest, first, second)
    start("right", patient).join()


def left_the_with():
    """The thread that waits was inside the lock's `with` before, and the holder's frames do not show."""

    def hold():
        take = first.acquire
        take()
        meet(2)
        time.sleep(1000)

    with first:
        pass
    start("holder", hold)
    meet(2)
    with first:
        pass


def self_pipe():
    reading, writing = os.pipe()
    signal.signal(signal.SIGTERM, lambda *_: os.write(writing, b"."))
    ready()
    os.read(reading, 1)


def slow_reader():
    def drain():
        time.sleep(1000)
        child.stderr.read()

    child = noisy_child()
    start("reader", drain)
    child.stdout.read()


if __name__ == "__main__":
    globals()[sys.argv[1]]()
