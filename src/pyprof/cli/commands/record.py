"""pyprof [options] [instruments] [-a NAME|PID | EXECUTABLE [ARGS...]]"""

import gc

from pyprof.cli import planning, table
from pyprof.cli.ending import conclude, conclude_rank
from pyprof.cli.observer import Narrator
from pyprof.cli.parsing import Invocation
from pyprof.cli.spelling import closest
from pyprof.errors import NotFoundError
from pyprof.instruments import catalog


def run(invocation: Invocation) -> int:
    plan = planning.plan_of(invocation)
    narrator = Narrator(plan)

    from pyprof.recording.recorder import record

    kinds = catalog.load(plan.instruments)
    gc.freeze()  # The modules stay, so no collection need look at them.
    try:
        outcome = record(plan, kinds, narrator)
    except NotFoundError as error:
        subcommands = (command.module for command in table.SUBCOMMANDS)
        if invocation.operands and (meant := closest(invocation.operands[0], subcommands)):
            raise NotFoundError(f"{error}\nDid you mean pyprof {meant}? It must be the first word.") from None
        raise
    finally:
        narrator.stopped()
    gc.collect()  # The summaries get the recorder's memory.
    legacy, own = "legacy" in invocation.values, invocation.values.get("own", ())
    if plan.rank_info:
        conclude_rank(outcome, plan.rank_info, legacy, own)
    else:
        conclude(outcome.bundle, legacy=legacy, own=own)
    return outcome.exit_status
