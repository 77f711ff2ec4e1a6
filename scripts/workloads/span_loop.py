"""Prints the nanoseconds that one span of the kind named costs, less those of an empty loop."""

import sys
import time

SPANS = 200_000


def empty() -> None:
    for _ in range(SPANS):
        pass


def scope() -> None:
    for _ in range(SPANS):
        with pyprof.scope("load"):
            pass


def start_stop() -> None:
    for _ in range(SPANS):
        pyprof.start("load")
        pyprof.stop()


def log_event() -> None:
    for _ in range(SPANS):
        with tracer.log_event("load"):
            pass


def cost_ns(loop) -> float:
    began_ns = time.thread_time_ns()
    loop()
    return (time.thread_time_ns() - began_ns) / SPANS


if sys.argv[1] == "log_event":
    from viztracer import VizTracer

    # At a depth of 0 it traces no calls of its own, which is its cheapest.
    tracer = VizTracer(verbose=0, max_stack_depth=0)
    tracer.start()
else:
    import pyprof

    if "off" in sys.argv:
        pyprof.disable()
print(cost_ns(globals()[sys.argv[1]]) - cost_ns(empty))
