"""Keeps a thread busy in a function with a hostile name, and obeys lines from its terminal."""

import os
import sys
import termios
import threading
import time
import tty

ballast = b"x" * (64 << 20)


def spin():
    while True:
        end = time.thread_time() + 0.004
        while time.thread_time() < end:
            for _ in range(9999):
                pass
        time.sleep(0.03)


spin.__code__ = spin.__code__.replace(co_qualname="spin\x1b[2J")
threading.Thread(target=spin, daemon=True).start()
while line := input("ask> "):
    if line == "lines":
        print("\n".join(f"line {number}" for number in range(40)))
    elif line == "key":
        modes = termios.tcgetattr(0)
        tty.setcbreak(0)
        print("press")
        key = os.read(0, 1).decode()
        termios.tcsetattr(0, termios.TCSANOW, modes)
        print("pressed", key)
    else:
        print("got", line)
sys.exit(7)
