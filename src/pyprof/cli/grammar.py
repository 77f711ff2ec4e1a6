"""The shapes that table.py describes the command line with."""

from collections.abc import Callable
from enum import Enum, auto
from typing import NamedTuple


class Offer(Enum):
    """What completion offers for a value, besides its choices."""

    NOTHING = auto()
    FILES = auto()
    DIRECTORIES = auto()
    BUNDLES = auto()
    RUNNING_PROCESSES = auto()
    RECORDED_PROCESSES = auto()
    COMMAND_LINE = auto()
    """As an operand, it takes every word that is left: pyprof's options end where it starts."""


class Value(NamedTuple):
    """What a flag takes, or an operand."""

    metavar: str
    convert: Callable[[str], object] = str
    """Raises ValueError with the cause and the remedy."""
    offer: Offer = Offer.NOTHING
    choices: tuple[str, ...] = ()
    """Matched in any letter case."""
    default: str | None = None
    """For a flag, makes the value optional: it is then only taken after an equals sign."""
    dashed: bool = False
    """For an operand: it may start with a dash, so flags before it are spelt in full."""


class Flag(NamedTuple):
    names: str
    """Its spellings, with spaces between. Each works with one dash or two."""
    key: str
    """Its name in `Invocation.values`. Flags that share a key exclude each other, unless they repeat."""
    description: str
    value: Value | None = None
    constant: object = True
    """What a flag that takes no value stands for."""
    repeats: bool = False
    """Its values gather in a tuple. Otherwise the last one counts."""
    required: bool = False

    @property
    def spellings(self) -> list[str]:
        return self.names.split()

    @property
    def name(self) -> str:
        return self.spellings[-1]


class Command(NamedTuple):
    module: str
    """The file in cli/commands whose ``run(invocation)`` does the job. A subcommand has the same name."""
    usage: str
    description: str = ""
    flags: tuple[Flag, ...] = ()
    operands: tuple[Value, ...] = ()
    required_operands: int = 0
    last_operand_repeats: bool = False
    chosen_by: tuple[Flag, ...] = ()
    """The flags that select it, when it is not a subcommand."""

    def operand(self, position: int) -> Value | None:
        if position < len(self.operands):
            return self.operands[position]
        return self.operands[-1] if self.last_operand_repeats else None
