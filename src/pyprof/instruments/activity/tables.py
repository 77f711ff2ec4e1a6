"""Reads the polls of -activitymonitor, and gives their peaks and rates."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from pyprof.bundle.reader import Bundle
from pyprof.bundle.scope import ALWAYS, Period
from pyprof.bundle.tables import Tables
from pyprof.instruments.activity.rows import Activity

_LIBRARIES_BYTES = 8 << 20
"""Shared libraries alone can put RSS this far above PSS."""


class SharedPeak(NamedTuple):
    """The poll at which the PSS of all processes added up to most."""

    size_bytes: int
    processes_unread: int
    """Processes in that poll whose PSS is not known, and so not in the sum."""


class ActivityTables(Tables):
    def polls(self, most: int, period: Period = ALWAYS) -> Mapping[int, Sequence[Activity]]:
        """Each polled process's polls in order, with neighbours merged so that `most` remain at most.

        A merged poll has each column's highest value: a counter's last, and a level's peak.
        """
        highest = ", ".join(f"max({column})" for column in Activity._fields)
        # CROSS fixes the order of the loops: the other order scans the table once per process.
        query = (
            f"WITH polls AS (SELECT * FROM activity WHERE time_ns >= {period.start_ns:d} "
            f"AND time_ns < {period.end_ns:d}), "
            "lives AS (SELECT process, min(time_ns) AS first_ns, max(time_ns) - min(time_ns) + 1.0 "
            "AS span_ns FROM polls GROUP BY process) "
            f"SELECT {highest} FROM polls CROSS JOIN lives USING (process) "
            f"GROUP BY process, min(CAST((time_ns - first_ns) / span_ns * {most:d} AS INTEGER), {most - 1}) "
            "ORDER BY 2, 1"
        )
        polls = defaultdict(list)
        with self._reading():
            self._file.check_processes("activity")
            for poll in map(Activity._make, self._file.select_unchecked("activity", query)):
                polls[poll.process].append(poll)
        return dict(polls)

    @cached_property
    def peak_pss(self) -> SharedPeak | None:
        """The most memory that all processes held at once, with shared pages counted once."""
        columns = "sum(pss_bytes), count(*) - count(pss_bytes)"
        clauses = "GROUP BY time_ns HAVING count(pss_bytes) > 0 ORDER BY 1 DESC, 2 LIMIT 1"
        return next((SharedPeak(*row) for row in self._rows("activity", columns, clauses)), None)


def peak_pss(bundle: Bundle) -> SharedPeak | None:
    """Each recorder polls at its own moments, so several have no sum at any one."""
    return None if len(bundle.recorders) > 1 else bundle.tables(ActivityTables).peak_pss


def highest(polls: Sequence[Activity], column: str) -> int | None:
    """A level's peak, or a counter's last reading."""
    return max((int(value) for _, value in readings(polls, column)), default=None)


def readings(polls: Sequence[Activity], *columns: str) -> list[tuple[int, float]]:
    """Each poll's time and the sum of some of its columns, where all of those were read."""
    rows = ((poll.time_ns, [getattr(poll, name) for name in columns]) for poll in polls)
    return [(time_ns, sum(values)) for time_ns, values in rows if None not in values]


def rates(totals: Sequence[tuple[int, float]], scale: float = 1) -> list[tuple[int, float]]:
    """From each reading's time, the growth per `scale` nanoseconds until the next."""
    return [
        (start_ns, (after - before) * scale / (end_ns - start_ns))
        for (start_ns, before), (end_ns, after) in pairwise(totals)
        if end_ns > start_ns
    ]


def missed_the_peak(polled_bytes: int | None, peak_bytes: int | None) -> bool:
    if polled_bytes is None or peak_bytes is None:
        return False
    return peak_bytes > 1.25 * polled_bytes + _LIBRARIES_BYTES
