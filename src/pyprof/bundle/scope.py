"""The part of a process's life that a reader asks for."""

from dataclasses import dataclass
from typing import NamedTuple


class Period(NamedTuple):
    """On the bundle's clock. It holds its start, and not its end."""

    start_ns: int = -(2**63)
    end_ns: int = 2**63 - 1


ALWAYS = Period()


@dataclass(frozen=True)
class Scope:
    threads: frozenset[int] | None = None
    """Ids of the threads table. None: all."""
    period: Period = ALWAYS
    event: str | None = None
    """Which of several sampled events. None: the first."""
    span: str | None = None
    """Only the time inside the spans of this name."""

    def has_thread(self, thread: int) -> bool:
        return self.threads is None or thread in self.threads


EVERYTHING = Scope()
