"""Starts as root, becomes nobody, and then runs code that claims to be from the files that it is given."""

import os
import sys
import time


def work(file):
    exec(
        compile("while time.process_time() < end: pass", file, "exec"),
        {"time": time, "end": time.process_time() + 0.2},
    )


os.setgroups([])
os.setgid(65534)
os.setuid(65534)
for file in sys.argv[1:]:
    work(file)
