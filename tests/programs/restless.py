"""For each line of its input, runs code, a thread and a process that have never run before."""

import os
import sys
import threading
import time

SOURCE = """
def step_{0}(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        for _ in range(1000):
            pass
"""


def novel(name, seconds):
    names = {"time": time}
    exec(compile(SOURCE.format(name), f"<{name}>", "exec"), names)
    names[f"step_{name}"](seconds)


for number, _ in enumerate(sys.stdin):
    thread = threading.Thread(target=novel, args=[f"thread_{number}", 0.003])
    thread.start()
    thread.join()
    if not os.fork():
        novel(f"child_{number}", 0.004)
        os._exit(0)
    os.wait()
    for part in range(4):
        novel(f"{number}_{part}", 0.002)
    print(number, flush=True)
