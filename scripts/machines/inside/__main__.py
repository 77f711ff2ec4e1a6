"""python -m machines.inside MACHINE [PART...]: prints each result as it comes, and writes it for the host."""

import sys

from machines.boot import RESULTS
from machines.inside import advice, remedies
from machines.inside.checks import CHECKS
from machines.inside.running import RefusedError, WarnedError, WrongError
from machines.plans import BY_NAME
from machines.setting import Setting
from machines.table import FAILED, PASSED, REFUSED, Result, add, read
from pyprof.reading import PyprofError


def outcome(check: str, setting: Setting, may_be_refused: bool = True) -> tuple[str, str]:
    """A refusal counts only if the check passes once its first remedy has been followed."""
    try:
        CHECKS[check](setting)
    except (WrongError, PyprofError) as error:
        return FAILED, str(error)
    except RefusedError as refusal:
        ways = advice.ways_to_follow(str(refusal), setting)
        if not ways or not (may_be_refused or isinstance(refusal, WarnedError)):
            return FAILED, str(refusal)
        verdict, why = outcome(check, ways[0], may_be_refused=False)
        if verdict == FAILED:
            return FAILED, f"as {ways[0]}: {why}"
        return REFUSED, why or f"passes as {ways[0]}"
    return PASSED, ""


def report(result: Result) -> None:
    print(result, flush=True)
    add(RESULTS, [result])


def main(name: str, *parts: str) -> None:
    machine = BY_NAME[name]
    done = {(result.column, result.check) for result in read(RESULTS) if result.verdict != FAILED}
    for setting in machine.settings:
        for check in machine.checks or CHECKS:
            if (not parts or check in parts) and (str(setting), check) not in done:
                report(Result(str(setting), check, *outcome(check, setting)))
    for setting in machine.remedies if not parts or "remedies" in parts else ():
        for remedy, follow in remedies.trials(setting):
            if ("remedies", remedy) not in done:
                trouble = follow()
                report(Result("remedies", remedy, FAILED if trouble else PASSED, trouble))


main(*sys.argv[1:])
