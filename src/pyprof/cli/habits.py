"""Turns a command line that was meant for another profiler into pyprof's, for an error message."""

import os
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from pyprof.bundle.model import SUFFIX
from pyprof.cli import table
from pyprof.cli.grammar import Offer
from pyprof.cli.messages import shell_line
from pyprof.cli.scanning import Scan, recognise

_VERBS = {
    "record": (),
    "run": (),
    "attach": (),
    "top": ("--live",),
    "live": ("--live",),
    "stat": ("-counters",),
    "trace": ("-systemtrace",),
}
"""Of py-spy, perf, memray and CPython's own sampler, each with the flags that do the same."""
_ALSO_PROGRAMS = {"top": {"--pid", "-p", "--"}, "stat": {"-e", "-p"}}
"""Each with the arguments that show that the profiler's command is meant."""
_VIEWERS = ("flamegraph", "view", "show", "open")
_NEEDLESS = frozenset(
    {"--native", "-n", "--subprocesses", "-s", "--follow-fork", "--idle", "--threads", "--gil", "-g"}
)
"""What pyprof does anyway."""
_RATES = ("--rate", "-r", "-F", "--freq")
_OUTPUTS = ("--output", "--outfile")
_FORMATS = ("--format", "-f")
_WITH_VALUE = frozenset({"--duration", "--call-graph", "-e", *_RATES, *_OUTPUTS, *_FORMATS})
_EXPORTED_AS = {"flamegraph": "svg", "raw": "folded", "speedscope": "speedscope", "chrometrace": "chrome"}
_PID_FLAGS = ("-p", "--pid", "-a")


def advice(scan: Scan) -> str | None:
    """None unless the line is a habit from elsewhere."""
    if scan.command in table.SUBCOMMANDS:
        return _for_subcommand(scan)
    if scan.command is not table.RECORD:
        return None
    if scan.unknown[:1] == ("-c",):
        at = scan.words.index("-c")
        return _offer("-c is Python's option.", [*scan.words[:at], "python3", *scan.words[at:]])
    if scan.unknown and (_NEEDLESS | _WITH_VALUE).issuperset(scan.unknown):
        return _offer(f"there is no option {scan.unknown[0]}.", *_Translation().of(scan.words))
    return _for_program(scan) if scan.operands and not scan.unknown else None


def _for_subcommand(scan: Scan) -> str | None:
    if not (flag := next((word for word in scan.unknown if word in _PID_FLAGS), None)):
        return None
    problem = f"pyprof {scan.command.module} has no option {flag}."
    if any(operand.offer is Offer.RUNNING_PROCESSES for operand in scan.command.operands):
        return _offer(problem, [word for word in scan.words if word != flag])
    if recognise("--process", scan.known):
        return _offer(problem, ["--process" if word == flag else word for word in scan.words])
    return None


def _for_program(scan: Scan) -> str | None:
    program, *arguments = scan.operands
    before = scan.words[: len(scan.words) - len(scan.operands)]
    if program.rstrip("/").endswith(SUFFIX) and not os.path.isfile(program):
        problem = f"{shell_line([program])} is a recording, not a program."
        return _offer(problem, ["summary", program], ["report", program, "--open"])
    if "--" in before:
        return None
    if _ALSO_PROGRAMS.get(program, set()) & {*arguments} or scan.operands == ("top",):
        problem = f"there is no command {program}; pyprof -- {program} launches the program of that name."
    elif program in (*_VERBS, *_VIEWERS, "version") or program.isdecimal():
        if shutil.which(program) or os.path.isfile(program):
            return None
        problem = f"there is no command or program {program}."
    else:
        return None
    if program.isdecimal():
        return _offer(problem, [*before, "-a", program, *arguments])
    if program == "version":
        return _offer(problem, ["--version"])
    if program in _VIEWERS:
        return _offer(problem, ["report", *(arguments[:1] or ["BUNDLE"]), "--open"])
    return _offer(problem, *_Translation(program).of([*before, *_VERBS[program], *arguments]))


def _offer(problem: str, *commands: Sequence[str]) -> str:
    return "\n".join([f"{problem} Try:", *(f"  {shell_line(['pyprof', *words])}" for words in commands)])


@dataclass
class _Translation:
    verb: str = ""
    flags: list[str] = field(default_factory=list)
    output: str = ""
    format: str = ""

    def of(self, words: Sequence[str]) -> list[list[str]]:
        """The recording, and then the command that makes the file that was asked for."""
        target, rest = [], iter(words)
        for word in rest:
            if word in ("--", "-m") or not word.startswith("-"):
                target = [word, *rest][word == "--" :]
            else:
                self._take(word, rest)
        if self.verb == "attach" and target:
            self._take("-a", remaining := iter(target))
            for word in remaining:
                self._take(word, remaining)
            target = []
        if not target and "-a" not in self.flags:
            target = ["-a", "PID"]
        if not self.output and not self.format:
            return [[*self.flags, *target]]
        name, suffix = os.path.splitext(os.path.basename(self.output) or "profile")
        return [[*self.flags, "-o", name, *target], *self._making(name + SUFFIX, suffix)]

    def _take(self, word: str, rest: Iterator[str]) -> None:
        name, equals, value = word.partition("=")
        own = recognise(word, table.RECORD.flags)
        if not equals and (name in _WITH_VALUE or (own and own.flag.value and own.text is None)):
            value = next(rest, "")
        is_number = value.isascii() and value.isdecimal() and len(value) < 10
        if name == "--duration" or (self.verb and name == "-d" and is_number):
            self.flags += ["-T", value]
        elif name in _RATES and is_number and int(value):
            self.flags += ["-I", f"{max(10**6 // int(value), 10)}us"]
        elif name in ("-o", *_OUTPUTS):
            self.output = value
        elif name in _FORMATS:
            self.format = _EXPORTED_AS.get(value, value)
        elif name == "-e":
            self.flags += ["-eventprofiler"] * (self.verb != "stat") + ["-pmc", value]
        elif own and own.flag.value:
            self.flags += [own.flag.name, own.text or value or own.flag.value.metavar]
        elif own:
            self.flags.append(word)

    def _making(self, bundle: str, suffix: str) -> Iterator[list[str]]:
        output = ["-o", self.output] if self.output else []
        if suffix == ".html":
            yield ["report", bundle, *output]
        elif format := self.format or {".svg": "svg", ".json": "speedscope", ".txt": "folded"}.get(suffix):
            yield ["export", bundle, "--format", format, *output]
