"""pyprof completion SHELL"""

from pyprof.cli import output
from pyprof.cli.completion.scripts import SCRIPTS
from pyprof.cli.parsing import Invocation


def run(invocation: Invocation) -> int:
    output.print_texts([SCRIPTS[invocation.operands[0]]])
    return 0
