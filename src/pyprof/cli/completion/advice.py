"""What may come next on an unfinished command line, for any shell."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from pyprof.bundle.model import SUFFIX
from pyprof.cli import table
from pyprof.cli.completion import sources
from pyprof.cli.completion.sources import Candidate
from pyprof.cli.grammar import Offer, Value
from pyprof.cli.scanning import Scan, recognise, scan
from pyprof.cli.values import ALL


@dataclass(frozen=True)
class Advice:
    candidates: tuple[Candidate, ...] = ()
    """Each starts with the word being completed."""
    action: Literal["nothing", "files", "directories", "programs", "delegate"] = "nothing"
    """What the shell adds by itself. To delegate is to run the target's own completion."""
    own_words: int = 0
    """When delegating: how many words lie between pyprof and the target's executable."""


def advise(words: Sequence[str], current: str) -> Advice:
    """`words` are those between pyprof and the one being completed."""
    line = scan(words)
    if line.awaiting and line.awaiting.value:
        return _for_value(line.awaiting.value, line, current)
    if current.startswith("-") and not line.options_ended:
        return _for_option(line, current)
    operand = line.command.operand(len(line.operands))
    if operand is None:
        return Advice(_starting(current, _flags(line, current)))
    if operand.offer is not Offer.COMMAND_LINE:
        return _for_value(operand, line, current)
    if line.operands:
        return Advice(action="delegate", own_words=len(words) - len(line.operands))
    if any(given.flag.key == "attach" for given in line.given):
        return Advice(_starting(current, _flags(line, current)))
    subcommands = [] if words else [Candidate(each.module, each.description) for each in table.SUBCOMMANDS]
    return Advice(_starting(current, [*subcommands, *sources.paths_ending(".py", current)]), "programs")


def _for_option(line: Scan, current: str) -> Advice:
    head, equals, typed = current.partition("=")
    if not equals:
        return Advice(_starting(current, _flags(line, current)))
    given = recognise(head, line.known)
    if not given or not given.flag.value:
        return Advice()
    advice = _for_value(given.flag.value, line, typed)
    whole = tuple(Candidate(f"{head}={each.word}", each.description) for each in advice.candidates)
    return Advice(whole, advice.action)


def _flags(line: Scan, current: str) -> Iterator[Candidate]:
    for flag in table.flags_of(line.command) if line.given else line.known:
        yield from (Candidate(spelling, flag.description) for spelling in flag.spellings)
        if len(current) > 2 and len(flag.name) > 2:
            yield Candidate(f"-{flag.name}", flag.description)
    # So far only flags that a recording shares with a mode, such as -d: the mode may still be chosen.
    for mode in table.MODES if line.given and line.command is table.RECORD else ():
        if all(given.flag in mode.flags for given in line.given):
            yield from (Candidate(flag.name, flag.description) for flag in mode.chosen_by)


def _for_value(value: Value, line: Scan, typed: str) -> Advice:
    match value.offer:
        case Offer.FILES:
            return Advice(action="files")
        case Offer.DIRECTORIES:
            return Advice(action="directories")
        case Offer.BUNDLES:
            bundles = _starting(typed, sources.paths_ending(SUFFIX, typed))
            return Advice(bundles, "nothing" if bundles else "directories")
        case Offer.RUNNING_PROCESSES:
            return Advice(_starting(typed, sources.running_processes()))
        case Offer.RECORDED_PROCESSES:
            everything = [Candidate(ALL, "every process")] if ALL in value.metavar else []
            return Advice(_starting(typed, [*_recorded(line), *everything]))
    return Advice(_starting(typed, map(Candidate, value.choices)))


def _recorded(line: Scan) -> Iterator[Candidate]:
    if line.operands:
        return sources.process_ids(sources.expand(line.operands[0]))
    typed = {given.flag.key: given.text for given in line.given}
    return sources.summary_ids(sources.expand(typed.get("directory") or "."))


def _starting(typed: str, candidates: Iterable[Candidate]) -> tuple[Candidate, ...]:
    return tuple(each for each in candidates if each.word.startswith(typed) and each.word.isprintable())
