"""Makes calls whose number is known. Usage: calls_workload.py SCENE"""

import os
import sys
import threading
import time


def leaf():
    pass


def fib(n):
    return n if n < 2 else fib(n - 1) + fib(n - 2)


def numbers(count):
    yield from range(count)


def delegate():
    yield from numbers(4)


def stubborn():
    try:
        yield
    except KeyError:
        yield


class Pause:
    def __await__(self):
        yield


async def task():
    for _ in range(3):
        await Pause()
        leaf()


def fail(depth):
    if depth:
        fail(depth - 1)
    raise KeyError


def key(value):
    return -value


class Point:
    def __init__(self):
        self.items = []

    @property
    def size(self):
        return len(self.items)


def mixture():
    for _ in range(7):
        leaf()  # seven
    leaf()  # one
    fib(10)
    sum(numbers(5))
    list(delegate())
    generator = stubborn()
    next(generator)
    generator.throw(KeyError)
    generator.close()
    coroutine = task()
    for _ in range(3):
        coroutine.send(None)
    coroutine.close()
    for depth in range(4):
        try:
            fail(depth)
        except KeyError:
            try:
                {}.pop(depth)
            except KeyError:
                leaf()
    sorted(range(6), key=key)
    for point in Point(), Point():
        point.items.append(point.size)
        list.append(point.items, dict.fromkeys("ab"))
    max(*[1, 2])


def in_thread():
    for _ in range(20_000):
        threaded()


def threaded():
    pass


def from_c(_):
    leaf()


def threads():
    import ctypes

    workers = [threading.Thread(target=in_thread) for _ in range(3)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    libc, thread = ctypes.CDLL(None), ctypes.c_ulong()
    callback = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(from_c)
    libc.pthread_create(ctypes.byref(thread), None, callback, None)
    libc.pthread_join(thread, None)


def recompile():
    """The code objects are freed, and later ones get their addresses."""
    for number in range(40):
        names = {}
        exec(f"def made_{number}(): pass\nfor _ in range({number + 1}): made_{number}()", names)
        names.clear()


def nap():
    time.sleep(0.05)


def in_child():
    pass


def forking():
    if pid := os.fork():
        os.waitpid(pid, 0)
    else:
        for _ in range(9):
            in_child()
        os._exit(0)


def everything():
    mixture()
    recompile()
    began = time.monotonic()
    nap()
    print(time.monotonic() - began, flush=True)
    forking()
    threads()
    os.kill(os.getpid(), 9)


def profiled():
    """Prints cProfile's figures for a part of the run. pyprof counts the same calls."""
    import cProfile
    import json

    profile = cProfile.Profile()
    profile.runcall(mixture)
    counts = {
        getattr(each.code, "co_qualname", each.code): [each.callcount, each.reccallcount]
        for each in profile.getstats()
    }
    print(json.dumps(counts, sort_keys=True))


def watched():
    """Prints all that the program's own hooks are told."""
    events = []

    def hook(frame, event, argument):
        events.append((event, frame.f_code.co_name, frame.f_lineno, getattr(argument, "__name__", "")))
        return hook

    def broken(frame, event, argument):
        raise KeyError(event)

    print(sys.getprofile(), sys.gettrace())
    for setter, getter in (sys.setprofile, sys.getprofile), (sys.settrace, sys.gettrace):
        sorted([hook], key=setter)  # Two built-ins are under way.
        watch_me()
        sorted([None, hook], key=lambda each: setter(each) or 0)
        events.append(getter() is hook)
        setter(None)
        try:
            setter(broken)
            threaded()
        except KeyError as error:
            events.append((str(error), getter()))
        watch_me()
    threading.setprofile(hook)
    worker = threading.Thread(target=watch_me)
    worker.start()
    worker.join()
    threading.setprofile(None)
    if monitoring := getattr(sys, "monitoring", None):
        print([monitoring.get_tool(number) for number in range(6)])
        for number in 4, 5, 3:
            monitoring.use_tool_id(number, "mine")
            start = monitoring.events.PY_START
            print(monitoring.register_callback(number, start, lambda code, _: events.append(code.co_name)))
            monitoring.set_events(number, start)
            watch_me()
            monitoring.set_events(number, 0)
    else:
        for _ in range(3):
            watch_me()
    # Thread's own code takes paths that depend on timing.
    print(
        [each for each in events if not isinstance(each, tuple) or each[1] in ("watched", "watch_me", None)]
    )


def watch_me():
    len("")


def debugged():
    import io
    import pdb

    out = io.StringIO()
    debugger = pdb.Pdb(stdin=io.StringIO("step\nnext\ncontinue\n"), stdout=out, nosigint=True, readrc=False)
    debugger.runcall(fib, 3)
    print(out.getvalue())


def company():
    import warnings

    with warnings.catch_warnings(action="ignore"):
        import profile
    profile.Profile().runcall(fib, 5)
    profiled()
    watched()
    debugged()


def greedy():
    """Takes the hook's place in a way that leaves it none."""
    leaf()
    if sys.version_info >= (3, 12):
        for number in range(6):
            sys.monitoring.use_tool_id(number, "mine")
    else:
        import ctypes

        ctypes.pythonapi.PyThreadState_Get.restype = ctypes.c_void_p
        ctypes.c_void_p.from_address(ctypes.pythonapi.PyThreadState_Get() + 64).value = None
    leaf()


def serve():
    """Calls leaf as often as each line of input says."""
    print("ready", flush=True)
    for line in sys.stdin:
        for _ in range(int(line)):
            leaf()
        print(sys.getprofile(), flush=True)


def spin(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        sum(range(1000))


def tiny_calls():
    for _ in range(200_000):
        leaf()


def slow_hook(frame, event, argument):
    spin(0.05)


def sampled():
    """Spins for 0.1 s by itself, and for as long in its own profile function."""
    tiny_calls()
    spin(0.1)
    sys.setprofile(lambda frame, event, _: frame.f_code is leaf.__code__ and slow_hook(frame, event, _))
    leaf()
    sys.setprofile(None)


def timed():
    began = time.monotonic_ns()
    tiny_calls()
    print(time.monotonic_ns() - began)


def extended():
    """Calls a library that reports its own calls, and calls back."""
    import ctypes

    callback = ctypes.CFUNCTYPE(None)(leaf)
    through_c = ctypes.CDLL("./library.so").through_c
    for _ in range(3):
        through_c(callback)


globals()[sys.argv[1]]()
