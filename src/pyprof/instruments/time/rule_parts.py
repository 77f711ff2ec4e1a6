"""What the rules about CPU time and those about waits share.

A weight is a share of `Account.work_ns`, so that a line which computes and one which waits compare.
"""

from pyprof.analysis.findings import reading
from pyprof.analysis.selection import Selection
from pyprof.bundle.model import Function
from pyprof.bundle.reader import Bundle
from pyprof.instruments.time.account import account_of

MOST_SPOTS = 3
NOT_YOURS = 0.5
"""What is left of the weight of time that no line of the program's can save."""

_LONGEST_TYPED_NAME = 50


def closer_look(bundle: Bundle, function: Function) -> tuple[str, ...]:
    """No command for a name that nobody would type, as those of C++ templates are."""
    name = function.name
    can_be_typed = len(name) <= _LONGEST_TYPED_NAME and name.isprintable()
    return reading(bundle, "summary", "--function", name) if can_be_typed else ()


def of_cpu(bundle: Bundle, share: float) -> float:
    """The weight of a share of the whole recording's CPU time."""
    account = account_of(bundle, Selection())
    return share * account.cpu_ns / max(account.work_ns, 1)


def says_something(function: Function) -> bool:
    return not any(part in function.name for part in ("+0x", "<", "::", "__pyx"))
