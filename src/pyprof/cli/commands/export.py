"""pyprof export"""

import dataclasses

from pyprof.analysis.selection import Selection
from pyprof.bundle.reader import Bundle
from pyprof.cli import messages, missing, output
from pyprof.cli.parsing import Invocation
from pyprof.errors import PyprofError
from pyprof.formats import catalog
from pyprof.formats.summary import caveats


def run(invocation: Invocation) -> int:
    values = invocation.values
    with output.opened(values.get("output")) as out, Bundle.open(invocation.operands[0]) as bundle:
        # A flag whose key is a field of Selection sets that field.
        chosen = {
            field.name: values[field.name] for field in dataclasses.fields(Selection) if field.name in values
        }
        if "processes" in chosen:
            chosen["processes"] = frozenset(_process_id(bundle, text) for text in chosen["processes"])
        for caveat in caveats(bundle):
            messages.say(f"note: {caveat}")
        catalog.export(bundle, values["format"], Selection(**chosen), out)
    return 0


def _process_id(bundle: Bundle, text: str) -> int:
    if process := bundle.find_process(text):
        return process.id
    raise PyprofError(missing.no_such("process", text, bundle.path, bundle.processes))
