"""Tells the calls in which a thread only waits for work, or for other threads, from those that are work."""

import re
from collections.abc import Iterable

from pyprof.analysis import code_names
from pyprof.bundle.model import Process
from pyprof.bundle.reader import Bundle
from pyprof.instruments.calls.tables import CallSite, sites_of

_PARKS = re.compile(
    r"_thread\.(lock\.acquire|_?ThreadHandle\.join)|_multiprocessing\.SemLock\.(acquire|__enter__)"
    r"|posix\.(read|waitpid)"
)
_POOLS = re.compile(r"threading\.py|(concurrent|multiprocessing|billiard)/.*")
_TAKES_NEXT = ("_queue.SimpleQueue.get", "Pool._handle_tasks")
"""The second calls the first through iter, where no hook sees the call."""
_POLLS = re.compile(r"select\.(select|e?poll\.poll)|_socket\.socket\._accept")
_SLEEPS = "time.sleep"


def working_and_idle(bundle: Bundle, processes: Iterable[Process]) -> tuple[list[CallSite], int]:
    """The sites that are not idle, and the own time of the rest. A lone thread has nobody to wait for."""
    sites = sites_of(bundle, processes)
    if len(bundle.processes) == 1 and len({site.thread for site in sites}) == 1:
        return sites, 0
    working, idle_ns = [], 0
    for site in sites:
        if _is_idle(bundle, site):
            idle_ns += site.totals.own_ns
        else:
            working.append(site)
    return working, idle_ns


def _is_idle(bundle: Bundle, site: CallSite) -> bool:
    name = site.callee.function.name
    if name in _TAKES_NEXT:
        return True
    if _PARKS.fullmatch(name):
        file = site.caller and code_names.in_library(site.caller.function.file or "")
        return bool(file and _POOLS.fullmatch(file))
    # A background thread that was still asleep at the end is a heartbeat.
    if _POLLS.fullmatch(name) or (name == _SLEEPS and site.totals.open_calls):
        thread = bundle.thread_by_id[site.thread]
        return thread.tid != bundle.process_by_id[thread.process].pid
    return False
