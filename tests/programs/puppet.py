"""Evaluates each line of its input, and prints "= " and the answer as JSON. It ends with its input.

"busy" as the last argument keeps a second thread running, so that there is always something to sample.
"""

import fcntl
import json
import os
import resource
import signal
import subprocess  # noqa: F401
import sys
import threading
import time

MIB = 1 << 20
kept = []
deliveries = []
signal_pipe = []


def cpu():
    usage = resource.getrusage(resource.RUSAGE_SELF)
    return usage.ru_utime + usage.ru_stime


def spin(seconds):
    end = cpu() + seconds
    while cpu() < end:
        sum(range(2000))
    return cpu()


def in_thread(function, *arguments):
    thread = threading.Thread(target=function, args=arguments)
    thread.daemon = True
    thread.start()


def hold(mebibytes):
    kept.append(b"x" * (mebibytes * MIB))


def copy(mebibytes):
    with open("/dev/zero", "rb", 0) as source, open(os.devnull, "wb", 0) as sink:
        for _ in range(mebibytes):
            sink.write(source.read(MIB))


def figures():
    """What the kernel says of this process."""
    usage = resource.getrusage(resource.RUSAGE_SELF)
    found = {"pid": os.getpid(), "cpu": cpu(), "waits": usage.ru_nvcsw, "preemptions": usage.ru_nivcsw}
    for name in ("status", "io"):
        with open("/proc/self/" + name) as file:
            for words in map(str.split, file):
                if len(words) > 1 and words[1].isdigit():
                    found[words[0][:-1]] = int(words[1]) * (1024 if words[-1] == "kB" else 1)
    return found


def fork(function=signal.pause):
    pid = os.fork()
    if not pid:
        function()
        os._exit(0)
    return pid


def daemon():
    """The pid of an orphan in a session of its own. It lives for a minute, and holds no stream."""
    reading, writing = os.pipe()

    def live():
        os.write(writing, str(os.getpid()).encode())
        os.closerange(0, 3)
        time.sleep(60)

    os.waitpid(fork(lambda: (os.setsid(), fork(live))), 0)
    return int(os.read(reading, 20))


def catch(*numbers):
    """Counts by the wake-up descriptor, since Python may run one handler for two deliveries."""
    signal_pipe.extend(os.pipe())
    fcntl.fcntl(signal_pipe[1], fcntl.F_SETFL, os.O_NONBLOCK)
    signal.set_wakeup_fd(signal_pipe[1])
    for number in numbers:
        signal.signal(number, lambda *_: None)


def caught(number, times=1):
    """Every signal so far, once this one has come so many times."""
    while deliveries.count(number) < times:
        deliveries.extend(bytearray(os.read(signal_pipe[0], 100)))
    return deliveries


def answer(value):
    os.write(1, ("= " + json.dumps(value, default=str) + "\n").encode())


if __name__ == "__main__":
    if sys.argv[-1] == "busy":
        in_thread(spin, 60)
    answer(os.getpid())
    for line in iter(sys.stdin.readline, ""):
        answer(eval(line))
    os._exit(0)
