"""pyprof dump"""

import contextlib
import gc

from pyprof.cli import messages, output
from pyprof.cli.parsing import Invocation
from pyprof.dump.capture import Dump
from pyprof.dump.report import Report
from pyprof.errors import PyprofError
from pyprof.remote import processes


def run(invocation: Invocation) -> None:
    pid = processes.resolve(invocation.operands[0], "dump")
    with contextlib.closing(Dump(pid, with_locals="locals" in invocation.values)) as dump:
        if not dump.threads:
            raise PyprofError(f"pid {pid} ended before it could be read. Name a running program.")
        dump.read_tasks()
        if invocation.values.get("format") == "json":
            from pyprof.dump.json import json_of as written
        else:
            from pyprof.dump.text import text_of as written
        text = written(Report(dump))
    with output.opened() as out:
        out.write(text.encode())
    gc.freeze()  # Or the interpreter would go through it all on its way out.
    for warning in dump.names.warnings:
        messages.say(f"warning: {warning}")
