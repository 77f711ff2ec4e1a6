"""Leaves something in each table that the agent and the span API share, and dies with calls open."""

import os

import pyprof


def pick(number):
    return bytes(100_000) if number % 2 else sorted([number, 1])


with pyprof.scope("outer"):
    held = [pick(number) for number in range(9)]
    with pyprof.scope("inner"):
        pyprof.counter("held", len(held))
    pyprof.async_start("request")
    os._exit(0)
