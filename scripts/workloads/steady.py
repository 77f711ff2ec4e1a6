"""Does checked work in rounds until its input ends, and notes the time of each in the file that it is given.

It prints its pid first, and "ok" last. Whatever goes wrong is on stderr. steady.c does the same in C.
"""

import ctypes
import os
import select
import signal
import sys
import threading
import time
import zlib

import pyprof

BLOCK_BYTES = 1 << 20
libc = ctypes.CDLL(None, use_errno=True)
signals = []


def step():
    with pyprof.scope("step"):
        block = bytearray(BLOCK_BYTES)
        assert zlib.adler32(block) == (BLOCK_BYTES % 65521) << 16 | 1
        assert sum(range(20000)) == 19999 * 10000
        os.getppid()


def run_child():
    if not (pid := os.fork()):
        os.execv("/bin/sh", ["sh", "-c", "exit 7"])
    assert os.waitpid(pid, 0)[1] == 7 << 8


def run_thread():
    thread = threading.Thread(target=sum, args=[range(20000)])
    thread.start()
    thread.join()


def main():
    log = os.open(sys.argv[1], os.O_WRONLY | os.O_APPEND)
    signal.signal(signal.SIGUSR1, lambda *_: signals.append(1))
    poll, event = select.epoll(), ctypes.create_string_buffer(16)
    poll.register(0, select.EPOLLIN)
    print(os.getpid(), flush=True)
    rounds = ready = 0
    while ready <= 0:
        step()
        os.write(log, time.monotonic_ns().to_bytes(8, sys.byteorder))
        rounds += 1
        signal.raise_signal(signal.SIGUSR1)
        assert len(signals) == rounds
        if rounds % 20 == 0:
            (run_child if rounds % 40 else run_thread)()
        if (ready := libc.epoll_wait(poll.fileno(), event, 1, 15)) < 0:
            print(f"epoll_wait: {os.strerror(ctypes.get_errno())}", file=sys.stderr)
    run_thread()
    run_child()
    print("ok")


main()
