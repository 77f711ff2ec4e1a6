"""An attach calls Python on a thread of its own, in the middle of whatever the program is doing."""

import pytest

from support.heap import ask, attached
from support.interpreters import python

# The next object that the collector tracks starts a collection, and there is garbage to find.
COLLECTS = """\
import _thread, gc, os
class Handle:
    def __del__(self):
        closers.append(_thread.get_ident())
closers = []
handle = Handle()
handle.cycle = handle
gc.set_threshold(1)
del handle
os.write(1, b"ready\\n")
os.read(0, 1)
is_enabled = gc.isenabled()
gc.collect()
print(closers == [_thread.get_ident()], is_enabled, flush=True)
"""


@pytest.mark.parametrize("version", ["3.11", "3.12", "3.14"])
def test_no_finalizer_runs_on_the_agents_thread(start, version):
    """Those of sqlite3 and Tcl fail on any thread but their own."""
    target = start(python(version), "-S", "-c", COLLECTS, ready=True)
    with attached(target, "-calls", "-coverage"):
        assert ask(target) == "True True\n"
