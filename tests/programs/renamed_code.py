"""Runs code that differs from the last only in the characters of its name, far from the innermost frame.

Each is freed before the next is made, and the caller says which one is running. It prints how often the
code and its name were both at addresses that had been used before.
"""

import time
import types


def spin():
    end = time.process_time() + 0.03
    while time.process_time() < end:
        for _ in range(2000):
            pass


callee = spin
for _ in range(40):
    callee = eval("lambda: callee()", {"callee": callee})


def template():
    callee()


def make_and_run(ending):
    name = "x" * 120 + ending
    code = template.__code__.replace(co_name=name, co_qualname=name)
    addresses.append((id(code), id(name)))
    types.FunctionType(code, globals())()


def calls_odd():
    make_and_run("odd_")


def calls_even():
    make_and_run("even")


addresses = []
for _ in range(5):
    calls_odd()
    calls_even()
print(len(addresses) - len(set(addresses)))
