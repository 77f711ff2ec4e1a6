"""Three functions that spin for set CPU times: PARSE_MS, LAYOUT_MS and PAINT_MS."""

import sys
import time


def parse(end_ns):
    while time.thread_time_ns() < end_ns:
        for _ in range(5000):
            pass


def layout(end_ns):
    while time.thread_time_ns() < end_ns:
        for _ in range(5000):
            pass


def paint(end_ns):
    while time.thread_time_ns() < end_ns:
        for _ in range(5000):
            pass


# Counted from the process's start, so that the interpreter's start-up comes out of the first function's time.
end_ns = 0
for function, time_ms in zip((parse, layout, paint), sys.argv[1:], strict=True):
    end_ns += int(time_ms) * 10**6
    function(end_ns)
