"""What a seed stands for. It is the same on every machine."""

import random
from dataclasses import dataclass

from pyprof.instruments.catalog import INSTRUMENTS
from pyprof.recording import bpf_access

NEED_PERF = {"counters", "eventprofiler"}
NEED_NO_TIMER = {*NEED_PERF, "leaks", "systemtrace"}
OLD_PYTHONS = ("2.7", "3.8", "3.10")
TARGETS = {"python": 6, "c": 6, **dict.fromkeys(OLD_PYTHONS, 2), "mpi": 2}
"""Each with its weight. "python" is the one that runs pyprof."""
MOMENTS = {"loading": (1, 0.4), "starting": (5, 0.3), "recording": (10, 2.0), "ending": (4, 0.3)}
"""The weight of each phase, and the most seconds between its beginning and the kill."""


@dataclass(frozen=True)
class Case:
    seed: int
    victim: str
    mode: str
    trigger: str
    target: str
    instruments: tuple[str, ...]
    options: tuple[str, ...]
    moment: str
    delay_seconds: float

    @classmethod
    def of(cls, seed: int) -> "Case":
        """Any eight seeds in a row have each victim, mode and trigger. Without BPF, perf stands in for it."""
        chance = random.Random(seed)
        victim = "target" if seed % 8 in (0, 7) else "pyprof"
        mode, trigger = ("launch", "attach")[seed % 2], ("perf", "ptrace")[seed // 2 % 2]
        trigger = "timer" if seed % 8 == 6 or seed % 16 == 0 else trigger
        [target] = chance.choices(list(TARGETS), list(TARGETS.values()))
        unusable = {"timer": NEED_NO_TIMER, "ptrace": NEED_PERF}.get(trigger, set())
        usable = [each.name for each in INSTRUMENTS if each.name not in unusable]
        chosen = set(chance.sample(usable, chance.choice([1, 2, 2, 3, 5, len(usable)])))
        chosen |= {"mpi"} if target == "mpi" else {"timeprofiler"} if target in OLD_PYTHONS else set()
        chosen |= {"timeprofiler"} if trigger == "timer" else set()
        options = []
        if "timeprofiler" in chosen:
            extras = ["", "", "-allthreadstates", "-window 1min"]
            # Without --nonblocking, py-spy's stops cut waits short even if nothing is killed.
            may_spy = (target, trigger) == ("python", "perf") and not {"systemtrace", *NEED_PERF} & chosen
            options = chance.choice(extras + ["--sampler py-spy --nonblocking"] * may_spy).split()
        if NEED_PERF & chosen:
            options += ["-pmc", "task-clock"]
        [moment] = chance.choices(list(MOMENTS), [weight for weight, _ in MOMENTS.values()])
        delay = MOMENTS[moment][1] * chance.random() ** (1 if moment == "recording" else 2)
        if trigger == "perf" and seed % 3:
            trigger = "bpf"
        return cls(seed, victim, mode, trigger, target, tuple(sorted(chosen)), tuple(options), moment, delay)

    @property
    def needs_a_cpu(self) -> bool:
        """Whether it can lose a second, and pyprof has the stacks of a whole start to name within that."""
        has_much_to_name = "leaks" in self.instruments or len(self.instruments) > 4
        return has_much_to_name and self.victim == "pyprof" and self.delay_seconds > 0.7

    @property
    def flags(self) -> list[str]:
        trigger = "perf" if self.trigger == "bpf" and bpf_access.refusal() else self.trigger
        return ["--trigger", trigger, *(f"-{name}" for name in self.instruments), *self.options]

    def __str__(self) -> str:
        return (
            f"seed {self.seed}: {self.victim} killed {self.delay_seconds:.3f} s into {self.moment}; "
            f"{self.mode}, {self.target}, {' '.join(self.flags)}"
        )
