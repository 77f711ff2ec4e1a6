"""in_step.py SECONDS: a fifth of each millisecond is spent in one function, in step with the wall clock.

It prints the CPU seconds of both functions. It reads no CPU clock, since the scheduler often takes the CPU
away at that call. Time in which it saw the wall clock jump is what it did not run.
"""

import json
import sys
import time

PERIOD_NS = 1_000_000
JUMP_NS = 20_000
spent_ns = {"tick": 0, "tock": 0}


def work_while(name, from_ns, to_ns):
    last = time.monotonic_ns()
    while from_ns <= last % PERIOD_NS < to_ns:
        now = time.monotonic_ns()
        spent_ns[name] += now - last if now - last < JUMP_NS else 0
        last = now


def tick():
    work_while("tick", 0, PERIOD_NS // 5)


def tock():
    work_while("tock", PERIOD_NS // 5, PERIOD_NS)


while sum(spent_ns.values()) < 1e9 * float(sys.argv[1]):
    tick()
    tock()
print(json.dumps({name: each / 1e9 for name, each in spent_ns.items()}))
