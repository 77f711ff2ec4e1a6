"""Recognises a multiprocessing pool that has lost a job.

It replaces a worker that dies, and tells no caller.
"""

from pyprof.dump.holders import is_in
from pyprof.dump.model import Process, Thread

_POOL = "multiprocessing/pool.py"
_SUPERVISOR = "_handle_workers"
_WAITING = ("/threading.py", "/queue.py", "/Queue.py", "/selectors.py")
_MACHINERY = ("/queues.py", "/connection.py", "/synchronize.py")


def awaits_result(thread: Thread) -> bool:
    return _is_only_waiting_in(thread, "wait", "next", "join")


def is_awaited(thread: Thread, idle: list[Thread]) -> bool:
    """Before 3.8 a pool that is joined is also idle for a moment, until its supervisor next wakes."""
    return not _is_only_waiting_in(thread, "join") or any(_runs(each, _SUPERVISOR) for each in idle)


def idle_pool_threads(process: Process) -> list[Thread]:
    """The workers and handlers of a process's pools, if they are all asleep with nothing to do. Else none.

    While they all sleep at once, no job is in a queue, a pipe or a worker.
    """
    if any(not child.threads and not child.listed.ending for child in process.children):
        return []
    parts = {
        part: [thread for thread in _family(process, part == "worker") if _runs(thread, part)]
        for part in ("worker", "_handle_tasks", "_handle_results")
    }
    # A worker that is still starting has no such frame yet, so every child that runs counts against it.
    is_starting = any(thread.look.reason is None for child in process.children for thread in child.threads)
    is_idle = all(
        threads and all(_is_idle(each, part) for each in threads) for part, threads in parts.items()
    )
    supervisors = [
        each for each in process.threads if _runs(each, _SUPERVISOR) and each.look.reason != "sleep"
    ]
    if not is_idle or is_starting or any(each.look.reason != "pipe" for each in supervisors):
        return []
    return [*supervisors, *(thread for threads in parts.values() for thread in threads)]


def _family(process: Process, with_descendants: bool) -> list[Thread]:
    """With the start method forkserver, workers are grandchildren."""
    others = (
        [each for child in process.children for each in (child, *child.children)] if with_descendants else []
    )
    return [thread for each in (process, *others) for thread in each.threads]


def _runs(thread: Thread, part: str) -> bool:
    return any(is_in(frame, _POOL, part) for frame, _ in thread.python)


def _is_idle(thread: Thread, part: str) -> bool:
    """A worker or a handler that passes something on is in `put` or `send`, or sleeps in a write."""
    last = max(index for index, (frame, _) in enumerate(thread.python) if is_in(frame, _POOL, part))
    names = {frame.function.name.rpartition(".")[2] for frame, _ in thread.python[last:]}
    is_receiving = names.isdisjoint(("put", "send", "send_bytes")) and thread.look.reason in ("lock", "pipe")
    if part == "worker" and last + 1 < len(thread.python) and "get" not in names:
        return False
    return is_receiving and _is_only_waiting_in(thread, part)


def _is_only_waiting_in(thread: Thread, *functions: str) -> bool:
    for frame, _ in reversed(thread.python):
        if not (frame.function.file or "").endswith(_WAITING + _MACHINERY):
            return is_in(frame, _POOL, *functions)
    return False
