"""What to record: the command line, checked and frozen."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

SamplerChoice = Literal["auto", "native", "py-spy"]

DEFAULT_INTERVAL_NS = 1_000_000
POLL_INTERVAL_NS = 100_000_000
GRACE_NS = 2_000_000_000
"""How long a launched program has between SIGTERM and SIGKILL."""


@dataclass(frozen=True)
class Launch:
    command: tuple[str, ...]


@dataclass(frozen=True)
class Attach:
    name_or_pid: str


@dataclass(frozen=True)
class AllProcesses:
    pass


@dataclass(frozen=True)
class Plan:
    target: Launch | Attach | AllProcesses
    instruments: tuple[str, ...]
    """Names without the dash, as ``pyprof -l`` prints them."""
    duration_ns: int | None = None
    """None: until the target ends, or Ctrl-C."""
    interval_ns: int = DEFAULT_INTERVAL_NS
    directory: Path = Path()
    basename: str | None = None
    """None: named after the target."""
    timestamp: bool = False
    sampler: SamplerChoice = "auto"

    @property
    def poll_interval_ns(self) -> int:
        return max(self.interval_ns, POLL_INTERVAL_NS)
