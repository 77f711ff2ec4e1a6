"""Which of a recording's processes are ranks of an MPI job."""

from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from pyprof.bundle.model import MOST_RANKS, Notice, Rank
from pyprof.bundle.writer import Writer
from pyprof.recording import launchers
from pyprof.recording.plan import RankInfo

if TYPE_CHECKING:
    from pyprof.recording.tree import TrackedProcess


class Ranks:
    """A rank's children inherit its variables, so a process is a rank only if its parent lacks them."""

    def __init__(self, writer: Writer, own_info: RankInfo | None) -> None:
        """`own_info` is pyprof's, where it was started as a rank: it stands in for its program."""
        self._writer = writer
        self._own_info = own_info
        self._infos: WeakKeyDictionary[TrackedProcess, RankInfo | None] = WeakKeyDictionary()
        self._ranks: WeakKeyDictionary[TrackedProcess, int] = WeakKeyDictionary()
        self.any_found = False

    def of(self, tracked: "TrackedProcess") -> int | None:
        """What MPI said or, before that, what the launcher told the process or its parents."""
        rank_info = self._infos.get(tracked)
        return self._ranks.get(tracked, rank_info.rank if rank_info else None)

    def take_root(self, root: "TrackedProcess") -> None:
        self._infos[root] = self._own_info or launchers.rank_info_of(root.row.pid)
        if self._own_info:
            self._put(root, self._own_info, confirmed=False)

    def take_child(self, child: "TrackedProcess", parent: "TrackedProcess") -> None:
        if parent in self._infos:
            self._infos[child] = self._infos[parent]

    def look_at(self, tracked: "TrackedProcess") -> None:
        """It has run a new program, or was there before the recording."""
        if self._own_info or tracked not in self._infos or tracked in self._ranks:
            return
        if (rank_info := launchers.rank_info_of(tracked.row.pid)) and rank_info != self._infos[tracked]:
            self._infos[tracked] = rank_info
            self._put(tracked, rank_info, confirmed=False)

    def confirm(self, tracked: "TrackedProcess", rank: int, size: int) -> None:
        """MPI_Init has returned. The numbers come from the target's memory."""
        if not 0 <= rank < size <= MOST_RANKS:
            return
        self.look_at(tracked)
        told = self._infos.get(tracked)
        if told and size == 1 and (told.size or 0) > 1:
            message = (
                f"The launcher started {told.size} ranks, but MPI gave each a world of its own. "
                "Use the mpirun of the MPI that the program was built with."
            )
            self._writer.warn(Notice("lone-ranks", message))
            self._put(tracked, told, confirmed=True)
        elif told or size > 1:
            self._put(tracked, RankInfo(told.job if told else "", rank, size), confirmed=True)
            self._ranks[tracked] = rank
        else:  # A program that starts MPI without a launcher is no job, and keeps its ID.
            self._ranks[tracked] = rank

    def _put(self, tracked: "TrackedProcess", rank_info: RankInfo, confirmed: bool) -> None:
        self._writer.add(
            "ranks", [Rank(tracked.row.id, rank_info.job, rank_info.rank, rank_info.size, confirmed)]
        )
        self.any_found = True
