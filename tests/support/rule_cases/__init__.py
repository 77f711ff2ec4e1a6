"""For each rule, a recording where it fires, and some that differ only in what should silence it."""

from support.rule_cases import counts, cpu, memory, mpi, spans, system, waits
from support.rule_cases.registry import CASES

__all__ = ["CASES", "counts", "cpu", "memory", "mpi", "spans", "system", "waits"]
