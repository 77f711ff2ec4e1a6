"""Spins in greenlets whose creator's frames are stale, and waits in gevent's hub. For Python 2.7 too."""

import os
import sys

import greenlet


def spin():
    end = sum(os.times()[:2]) + 0.2
    while sum(os.times()[:2]) < end:
        for _ in range(20000):
            pass


def inside():
    kept = bytearray(32 << 20)
    spin()
    greenlet.getcurrent().parent.switch()
    resumed()
    return kept


def resumed():
    spin()


def creator(depth):
    if depth:
        return sorted([depth - 1], key=creator)
    child.switch()


def outside():
    spin()


def on_switch(event, greenlets):
    if greenlets[1] is greenlet.getcurrent() and greenlets[1].parent is None:
        spin()


if sys.argv[1:] == ["wait"]:
    import gevent

    gevent.spawn(gevent.sleep, 0.5).join()
elif sys.argv[1:] == ["trace"]:
    greenlet.settrace(on_switch)
    child = greenlet.greenlet(lambda: greenlet.getcurrent().parent.switch())
    creator(0)
    greenlet.settrace(None)
else:
    child = greenlet.greenlet(inside)
    creator(3)
    outside()
    child.switch()
