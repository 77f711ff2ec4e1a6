"""Holds up an event loop in known ways, and prints how long each stall was by its own clock.

Usage: stalling.py asyncio|uvloop|gevent SCENARIO... With `wait` first, it waits for a line before it goes on.
"""

import asyncio
import json
import os
import socket
import sys
import time

lengths = {}


def timed(function):
    def measured(*arguments):
        start = time.monotonic()
        function(*arguments)
        lengths.setdefault(function.__name__, []).append(time.monotonic() - start)

    return measured


def burn(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        pass


@timed
def naps(seconds):
    time.sleep(seconds)  # the nap


@timed
def crunches(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        sum(range(2000))


@timed
def receives(seconds):
    near, far = socket.socketpair()
    near.settimeout(seconds)
    with near, far:
        try:
            near.recv(1)
        except socket.timeout:
            pass


def steps(scenario):
    """Yields how long to give the loop before the next callback."""
    if scenario == "apart":
        for function, seconds in [(naps, 0.06), (crunches, 0.06), (receives, 0.06), (naps, 0.03)] * 2:
            yield 0.03
            function(seconds)
    elif scenario == "adjoining":
        for function in [naps] * 4 + [crunches] * 4:
            yield 0
            function(0.04)
    elif scenario == "twice":
        for _ in range(2):
            yield 0
            naps(0.08)
    elif scenario == "least":
        for function in [naps, crunches] * 5:
            yield 0.01
            function(0.02)
    elif scenario == "short":
        for function in [burn] * 100 + [time.sleep] * 100:
            yield 0
            function(0.002)
    elif scenario == "idle":
        yield 0.15
        yield 0.15
    elif scenario == "starved":
        yield from starved()
    elif scenario == "moved":
        yield from moved()
    yield 0.03


def starved():
    """Short callbacks, on one CPU with a process that the scheduler much prefers."""
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    rival = os.fork()
    if not rival:
        burn(0.5)
        os._exit(0)
    os.nice(12)
    while not os.waitpid(rival, os.WNOHANG)[0]:
        yield 0
        timed(burn)(0.003)


def moved():
    """Short sleeps. After each it waits behind a rival, which keeps sending it to the other rival's CPU."""
    cpus, loop_pid, rivals = sorted(os.sched_getaffinity(0))[:2], os.getpid(), []
    for own, other in [(cpus[0], cpus[-1]), (cpus[-1], cpus[0])]:
        rivals.append(os.fork())
        if not rivals[-1]:
            os.sched_setaffinity(0, {own})
            for _ in range(60):
                burn(0.005)
                os.sched_setaffinity(loop_pid, {other})
            os._exit(0)
    os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
    for rival in rivals:
        while not os.waitpid(rival, os.WNOHANG)[0]:
            yield 0
            naps(0.003)


def pauses(scenarios):
    return (pause for scenario in scenarios for pause in steps(scenario))


async def serve(scenarios):
    for pause in pauses(scenarios):
        await asyncio.sleep(pause)


async def main(scenarios):
    await asyncio.sleep(0.05)
    task = asyncio.ensure_future(serve(scenarios))
    if sys.version_info >= (3, 8):
        task.set_name("server")
    await task


def serve_greenlet(scenarios):
    for pause in pauses(scenarios):
        gevent.sleep(pause)


loop, *scenarios = sys.argv[1:]
if loop == "gevent":
    import gevent
elif loop == "uvloop":
    import uvloop
if scenarios[0] == "wait":
    print("ready", flush=True)
    sys.stdin.readline()
if loop == "gevent":
    gevent.spawn(serve_greenlet, scenarios).join()
else:
    (uvloop if loop == "uvloop" else asyncio).run(main(scenarios))
print(json.dumps(lengths), flush=True)
