"""Leaves Python as a stop can: a working thread has taken a signal, and the first thread waits on.
The argument names a scene."""

import ctypes
import hashlib
import os
import queue
import select
import signal
import socket
import struct
import sys
import threading
import time

never, _kept_open = os.pipe()
first = threading.get_ident()
errands = queue.SimpleQueue()


def is_first_asleep():
    with open(f"/proc/self/task/{os.getpid()}/stat") as stat:
        return stat.read().rpartition(")")[2].split()[0] == "S"


def work(seconds=0):
    end = time.monotonic() + seconds
    while True:
        hashlib.md5(bytes(1 << 23))
        if time.monotonic() >= end and is_first_asleep():
            return


def run_errands():
    while True:
        errand = None if errands.empty() else errands.get()
        work()
        if errand:
            errand()


def stray():
    signal.pthread_kill(threading.get_ident(), signal.SIGINT)


def interrupt():
    signal.pthread_kill(first, signal.SIGINT)


def await_interruption(wait, errand=stray):
    try:
        errands.put(errand)
        wait()
        time.sleep(1000)
    except KeyboardInterrupt:
        pass


def every_wait():
    lock = threading.Lock()
    lock.acquire()
    await_interruption(lambda: os.read(never, 1))
    await_interruption(lambda: time.sleep(1000))
    await_interruption(lambda: select.select([never], [], []))
    await_interruption(lambda: select.epoll().poll(1000))
    await_interruption(lambda: lock.acquire(timeout=1000))
    await_interruption(lock.acquire)
    return "ended"


def long_pause():
    await_interruption(signal.pause, lambda: (work(1), stray()))
    return "ended"


def epoll_after_an_ignored_signal():
    def errand():
        work(0.2)
        signal.pthread_kill(first, signal.SIGWINCH)
        work(0.2)
        stray()

    await_interruption(lambda: select.epoll().poll(1000), errand)
    return "ended"


def in_a_library():
    signal.signal(signal.SIGINT, lambda *_: None)
    usleep = ctypes.CDLL(None).usleep
    errands.put(stray)
    return "whole" if usleep(500_000) == 0 else "cut"


def pause_just_after_ctrl_c():
    """Python's flag for signals is still up in the first call of an `except`."""
    pause, sent = signal.pause, []
    signal.signal(signal.SIGUSR1, lambda *_: None)

    def errand():
        work(0.2)
        interrupt()
        work(0.5)
        sent.append(True)
        while True:
            signal.pthread_kill(first, signal.SIGUSR1)
            work()

    try:
        errands.put(errand)
        pause()
    except KeyboardInterrupt:
        pause()
    return "whole" if sent else "cut"


def timeout_just_after_ctrl_c():
    end, _other_end = socket.socketpair()
    end.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, struct.pack("ll", 1, 500_000))
    receive = end.recv
    try:
        try:
            errands.put(interrupt)
            time.sleep(1000)
        except KeyboardInterrupt:
            receive(1)
    except BlockingIOError:
        return "timed out"


signal.signal(signal.SIGINT, signal.default_int_handler)
threading.Thread(target=run_errands, daemon=True).start()
print(globals()[sys.argv[1]](), flush=True)
os._exit(0)
