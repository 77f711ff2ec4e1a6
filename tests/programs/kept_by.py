"""Three lines grow for some seconds, each kept by something far from it."""

import sys
import time

SEEN = {}
BALLAST = [bytes(1000) for _ in range(10_000)]


class Audit:
    def __init__(self):
        self.entries = []


def parse(number):
    return [str(number) * 20 for _ in range(40)]


def describe(number):
    return b"%4000d" % number


def pack(number):
    return bytearray(4000 + number % 2)


def serve(audit, seconds):
    backlog, number, end = [], 0, time.monotonic() + seconds
    while time.monotonic() < end:
        time.sleep(0.002)
        number += 1
        SEEN[number] = parse(number)
        audit.entries.append(describe(number))
        backlog.append(pack(number))


audit = Audit()
print("ready", flush=True)
serve(audit, float(sys.argv[1]))
