"""Times `pyprof dump` beside py-spy and pystack, on a process with many threads.

    python scripts/benchmark_dump.py [--threads 200] [--runs 11] [--python /usr/bin/python3]

Run it with the Python that pyprof is installed in, which should be an optimised one. Runs are interleaved,
and each figure is the median wall time of a whole command. A peer that is not installed is left out.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import sysconfig
import time

TARGET = """
import os, queue, sys, threading, time

jobs, lock = queue.Queue(), threading.Lock()

def nested(depth, wait, label):
    return nested(depth - 1, wait, label) if depth else wait()

def contend():
    with lock:
        pass

waits = [jobs.get, lambda: time.sleep(9999), threading.Event().wait, contend]
with lock:
    for number in range(int(sys.argv[1])):
        threading.Thread(target=nested, args=(5, waits[number % 4], f"job {number}"), daemon=True).start()
    time.sleep(0.5)
    print(flush=True)
    os.read(0, 1)
    os._exit(0)
"""
# For each task, each tool's words. pyprof always gives native frames and source lines.
TASKS = {
    "Python stacks": {"pyprof": "dump {}", "py-spy": "dump -p {}", "pystack": "remote {}"},
    "mixed stacks": {"pyprof": "dump {}", "py-spy": "dump -n -p {}", "pystack": "remote --native {}"},
    "with variables": {
        "pyprof": "dump --locals {}",
        "py-spy": "dump -l -p {}",
        "pystack": "remote --locals {}",
    },
}


def seconds_of(command: list[str]) -> float:
    began = time.perf_counter()
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--threads", type=int, default=200)
    parser.add_argument("--runs", type=int, default=11)
    parser.add_argument("--python", default=sys.executable, help="the interpreter that is dumped")
    given = parser.parse_args()
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    tools = {name: found for name in TASKS["mixed stacks"] if (found := shutil.which(name, path=path))}
    command = [given.python, "-c", TARGET, str(given.threads)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as target:
        target.stdout.readline()
        print(
            f"{given.threads} threads, in seconds", *(f"{name:>9}" for name in tools), " pyprof / best peer"
        )
        for task, words in TASKS.items():
            commands = [[tool, *words[name].format(target.pid).split()] for name, tool in tools.items()]
            runs = [[seconds_of(command) for command in commands] for _ in range(given.runs)]
            ours, *peers = medians = list(map(statistics.median, zip(*runs, strict=True)))
            ratio = f"{ours / min(peers):19.2f}" if peers else ""
            print(f"{task:23}", *(f"{each:9.3f}" for each in medians), ratio)


if __name__ == "__main__":
    main()
