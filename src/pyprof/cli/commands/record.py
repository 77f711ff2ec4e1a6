"""pyprof [options] [instruments] [-a NAME|PID | EXECUTABLE [ARGS...]]"""

import ctypes
import gc
import sys

from pyprof.bundle.parallel import no_collections
from pyprof.cli import planning, table
from pyprof.cli.ending import conclude, conclude_rank
from pyprof.cli.observer import Narrator
from pyprof.cli.parsing import Invocation
from pyprof.cli.spelling import closest
from pyprof.errors import NotFoundError
from pyprof.instruments import catalog

_MANY_BLOCKS = 200_000
"""The modules alone take about 130,000."""
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_LARGE_BYTES = 5 << 18
"""More than the copy of any one stack, which must not cost a system call."""


def run(invocation: Invocation) -> int:
    plan = planning.plan_of(invocation)
    narrator = Narrator(plan)

    with no_collections():
        from pyprof.recording.recorder import record

        kinds = catalog.load(plan.instruments)
        gc.freeze()  # The modules stay, so no collection need look at them.
    _map_large_blocks()
    try:
        outcome = record(plan, kinds, narrator)
    except NotFoundError as error:
        subcommands = (command.module for command in table.SUBCOMMANDS)
        if invocation.operands and (meant := closest(invocation.operands[0], subcommands)):
            raise NotFoundError(f"{error}\nDid you mean pyprof {meant}? It must be the first word.") from None
        raise
    finally:
        narrator.stopped()
    if sys.getallocatedblocks() > _MANY_BLOCKS:
        _free_memory()
    legacy, own = "legacy" in invocation.values, invocation.values.get("own", ())
    if plan.rank_info:
        conclude_rank(outcome, plan.rank_info, legacy, own)
    else:
        conclude(outcome.bundle, legacy=legacy, own=own)
    return outcome.exit_status


def _map_large_blocks() -> None:
    """Left to itself, glibc soon puts the sampler's tables and batches in its heap, and keeps their holes."""
    if tune := getattr(ctypes.CDLL(None), "mallopt", None):
        tune(_M_MMAP_THRESHOLD, _LARGE_BYTES)
        tune(_M_TRIM_THRESHOLD, 2 * _LARGE_BYTES)


def _free_memory() -> None:
    """The summaries need the room that the recorder had. Python cannot use what glibc's malloc keeps."""
    gc.collect()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
