"""pyprof heap"""

import signal

from pyprof.census.capture import census
from pyprof.cli import output
from pyprof.cli.parsing import Invocation
from pyprof.cli.working import working
from pyprof.errors import PyprofError
from pyprof.remote import processes


def run(invocation: Invocation) -> None:
    pid = processes.resolve(invocation.operands[0], "read the heap of")
    # Python would put off Ctrl-C until the walk returned, and there is nothing to undo.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    with working():
        found = census(pid)
    if invocation.values.get("format") == "json":
        from pyprof.census.json import json_of as written
    else:
        from pyprof.census.text import text_of as written
    with output.opened() as out:
        out.write(written(found).encode())
    if not any(process.heap for process in found):
        raise PyprofError(
            f"no objects were read in pid {pid} or its descendants. To see what it allocates from now on: "
            f"pyprof -allocations -a {pid}"
        )
