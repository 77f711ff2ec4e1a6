"""Greenlets that wait at known places, until the input ends. Any version of greenlet."""

import gc
import sys

import greenlet

main = greenlet.getcurrent()


def pause():
    main.switch()


def through_c(_):
    pause()


def handler():
    list(map(through_c, [0]))


def first_then_second():
    pause()
    second()


def second():
    pause()


class Worker(greenlet.greenlet):
    pass


def started(function, kind=greenlet.greenlet):
    made = kind(function)
    made.switch()
    return made


def step():
    print(flush=True)
    sys.stdin.readline()


old = [started(handler) for _ in range(3)]
gc.collect()
gc.freeze()
ballast = [[n] for n in range(int(sys.argv[1]))]
moving = started(first_then_second, Worker)
unstarted = greenlet.greenlet(second)
step()
# These are in the oldest generation before anyone can have seen them.
burst = [started(second) for _ in range(200)]
gc.collect()
moving.switch()
unstarted.switch()
old.pop().switch()
step()
