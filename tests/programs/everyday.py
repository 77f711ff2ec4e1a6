"""Gives every instrument something to see: everyday.py [serve]

With `serve`, there or in $EVERYDAY, it goes on until it is ended.
"""

import asyncio
import os
import sys
import time

import pyprof

SERVES = "serve" in (*sys.argv, os.environ.get("EVERYDAY"))
kept = []


def total(numbers):
    return sum(number * number for number in numbers)


def work():
    until = time.thread_time() + 0.01
    while time.thread_time() < until:
        total(range(300))


def remember():
    kept.append(b"x" * 2_000_000)
    del kept[:-20]


def turn():
    with pyprof.scope("load"):
        work()
        remember()
        os.getpgrp()


async def main():
    turns = 0
    while turns < 10 or SERVES:
        turn()
        turns += 1
        if turns == 1:
            print("ready", flush=True)
        await asyncio.sleep(0.1 if SERVES else 0.01)


if __name__ == "__main__":
    asyncio.run(main())
