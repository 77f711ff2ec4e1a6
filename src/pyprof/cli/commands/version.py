"""pyprof -v"""

from pyprof import __version__
from pyprof.cli import output
from pyprof.cli.parsing import Invocation


def run(invocation: Invocation) -> int:
    output.print_texts([f"pyprof {__version__}"])
    return 0
