"""Answers each line with a digest that a thread or a fork works out, and churns its heap all the while."""

import hashlib
import os
import random
import sys
import threading

CACHE = {}


def churn():
    dice = random.Random(1)
    while True:
        CACHE[dice.randrange(3000)] = [{"text": str(dice.random()) * dice.randrange(40)} for _ in range(5)]
        CACHE.pop(dice.randrange(3000), None)


def answer(number):
    rows = [(index, str(index * number)) for index in range(2000)]
    os.write(1, hashlib.sha256(repr(rows).encode()).hexdigest().encode() + b"\n")


sys.setswitchinterval(0.001)
threading.Thread(target=churn, daemon=True).start()
print("ready", flush=True)
for number in map(int, sys.stdin):
    if number % 2:
        answer(number)
    elif child := os.fork():
        os.waitpid(child, 0)
    else:
        answer(number)
        os._exit(0)
