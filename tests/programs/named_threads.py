"""Threads that work until they are told to stop. Prints each one's id and name. Runs on Python 2.7 too."""

import ctypes
import json
import os
import sys
import threading
import time

if "gevent" in sys.argv:
    from gevent import monkey

    monkey.patch_all()

GETTID = 186 if os.uname()[4] == "x86_64" else 178
libc = ctypes.CDLL(None)
names = {}


def work(later_name=None):
    sum(range(500000))
    if later_name:
        threading.current_thread().name = later_name
    names[libc.syscall(GETTID)] = threading.current_thread().name
    while True:
        sum(range(100000))
        time.sleep(0.01)


class Loader(threading.Thread):
    def run(self):
        vars(self)
        work()


def main():
    threads = [
        threading.Thread(target=work, name="a name of more than fifteen bytes"),
        threading.Thread(target=work, name="before", args=("after",)),
        Loader(name=b"charg\xc3\xa9 \xf0\x9f\x93\xa6" if str is bytes else "charg\xe9 \U0001f4e6"),
    ]
    for thread in threads:
        thread.daemon = True
        thread.start()
    while len(names) < (1 if "gevent" in sys.argv else 3):
        time.sleep(0.01)
    names[os.getpid()] = threading.current_thread().name
    sys.stdout.write(json.dumps(names) + "\n")
    sys.stdout.flush()
    sum(range(2000000))
    sys.stdin.read()
    os._exit(0)


if "fork" in sys.argv and os.fork():
    os.wait()
else:
    threading.current_thread().name = "conductor"
    main()
