# -*- coding: utf-8 -*-
"""Sleeps in frames with variables of many kinds, after printing their reprs. It runs on 2.7 too."""
# fmt: off

import collections
import json
import os
import sys
import threading


class Plain(object):
    def __repr__(self):
        os.abort()


class Text(str):
    pass


def literals(number, text, *rest, **named):
    nothing, yes, negative, large, real, imaginary = None, True, -7, 3**50, 2.5e-9, 1 - 2j
    data, mutable, derived = b"\x00\xffa", bytearray(b"ab"), Text("sub")
    latin, wide, astral = u"café", u"日本", u"a\U0001f600"
    single, nested, table, members, empty = (1,), [1, [2.0, ("x", None)]], {"a": {1: b""}}, {3}, set()
    frozen, kind, deleted = frozenset([4]), float, 1
    table["gone"] = 1
    del table["gone"], deleted

    def inner():
        expected = dict((name, repr(value)) for name, value in sys._getframe(1).f_locals.items())
        rest_here(expected)
        return number

    inner()


def awkward():
    huge, long_text, giant = list(range(10**6)), "x" * 10**7, 1 << 100000
    cyclic, deep, escape = [], [], "\x1b[2J\x07"
    cyclic.append(cyclic)
    for _ in range(1000):
        deep = [deep]
    plain, counts = Plain(), collections.defaultdict(int, a=1)
    yield literals(41 + 1, "mon", 5, key=6)


def rest_here(expected):
    os.write(1, ("ready" + json.dumps(expected) + "\n").encode())
    os.read(0, 1)


thread = threading.Thread(target=lambda: next(awkward()), name="evil\x1b[31m")
thread.start()
thread.join()
