"""What a program can do around the code that -coverage counts. Usage: covered_scenes.py SCENE"""

import os
import sys


def alternating(n):
    if n & 1:  # alternates
        return 1  # odd
    return 0


def work(times=20_000):
    for i in range(times):
        alternating(i)


def spread():
    import threading

    sys.setswitchinterval(1e-5)
    threads = [threading.Thread(target=work) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    if not os.fork():
        work()
        os.execv(sys.executable, [sys.executable, "-S", __file__, "crash"])
    os.wait()


def crash():
    work()
    os.kill(os.getpid(), 9)


def serve():
    print("ready", flush=True)
    for request in sys.stdin:
        work(int(request))  # serves
        print(sys.gettrace(), flush=True)


def traced():
    """Prints what a trace function sees, and then what tools with the ids that pyprof would take see."""
    seen = []

    def trace(frame, event, argument):
        seen.append((event, frame.f_lineno, frame.f_trace_opcodes))
        return trace

    print(sys.gettrace())
    sys.settrace(trace)
    work(4)
    sys.settrace(None)
    work(4)
    for tool in (3, 5) if sys.version_info >= (3, 12) else ():
        monitoring = sys.monitoring
        print(monitoring.get_tool(tool))
        monitoring.use_tool_id(tool, "own")
        monitoring.register_callback(tool, monitoring.events.LINE, lambda _, line: seen.append(line))
        monitoring.set_local_events(tool, alternating.__code__, monitoring.events.LINE)
    work(4)
    print(seen)


def greedy():
    work(2)
    for tool in range(6):
        sys.monitoring.use_tool_id(tool, "own")
    work(2)


def brief():
    work(10)


def busy():
    import time

    while time.thread_time() < 0.4:
        work(1000)


def subinterpreter():
    import _interpreters

    _interpreters.run_string(_interpreters.create(), "pass")
    work(2)


globals()[sys.argv[1]]()
