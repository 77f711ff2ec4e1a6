"""A thread that the usual threading module does not know. Prints ids and names. Runs on Python 2.7 too."""

import ctypes
import json
import os
import sys
import threading

GETTID = 186 if os.uname()[4] == "x86_64" else 178
libc = ctypes.CDLL(None)


def work(name):
    sum(range(2000000))
    sys.stdout.write(json.dumps({os.getpid(): "conductor", libc.syscall(GETTID): name}) + "\n")
    sys.stdout.flush()
    sys.stdin.read()
    os._exit(0)


def copy():
    del sys.modules["threading"]
    second = __import__("threading")
    sys.modules["threading"] = threading
    thread = second.Thread(target=lambda: work(second.current_thread().name), name="copied")
    thread.start()
    thread.join()


def eventlet():
    __import__("eventlet").monkey_patch()
    from eventlet import tpool

    tpool.set_num_threads(1)
    tpool.execute(lambda: work(tpool.threading.current_thread().name))


def gevent():
    from gevent import get_hub, monkey

    monkey.patch_all()
    pool = get_hub().threadpool
    pool.apply(work, (type(pool).__module__,))


threading.current_thread().name = "conductor"
sum(range(2000000))
globals()[sys.argv[1]]()
