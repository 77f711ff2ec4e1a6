"""Runs a file, and writes as JSON what Python itself reports: each line event, and each instruction."""

import contextlib
import io
import json
import sys

path = sys.argv[1]
with open(path) as file:
    module = compile(file.read(), path, "exec")
codes, lines, frames = [module], [], {}
for code in codes:
    codes += [inner for inner in code.co_consts if isinstance(inner, type(code))]


def note(frame, offset):
    frames.setdefault(frame, []).append(offset)


def trace(frame, event, argument):
    if frame.f_code.co_filename != path:
        return None
    if sys.version_info < (3, 12):
        frame.f_trace_opcodes = True
    if event == "line":
        lines.append(frame.f_lineno)
    elif event == "opcode":
        note(frame, frame.f_lasti)
    return trace


def instruction(code, offset):
    note(sys._getframe(1), offset)


with contextlib.redirect_stdout(io.StringIO()):
    sys.settrace(trace)
    exec(module, {})
    sys.settrace(None)
    if sys.version_info >= (3, 12):
        sys.monitoring.use_tool_id(1, "truth")
        sys.monitoring.register_callback(1, sys.monitoring.events.INSTRUCTION, instruction)
        # Unless a tool wants this event, closing a generator may skip its handler.
        sys.monitoring.set_events(1, sys.monitoring.events.PY_UNWIND)
        for code in codes:
            sys.monitoring.set_local_events(1, code, sys.monitoring.events.INSTRUCTION)
        exec(module, {})

described = [
    {
        "name": code.co_qualname,
        "line": code.co_firstlineno,
        "bytecode": code.co_code.hex(),
        "handlers": code.co_exceptiontable.hex(),
        "runs": [offsets for frame, offsets in frames.items() if frame.f_code is code],
    }
    for code in codes
]
json.dump({"version": sys.version_info[:2], "lines": lines, "codes": described}, sys.stdout)
