"""Which of a recording's processes are ranks of an MPI job."""

from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from pyprof.bundle.model import MOST_RANKS, Notice, Rank
from pyprof.bundle.writer import Writer
from pyprof.recording import launchers
from pyprof.recording.exits import Exits
from pyprof.recording.plan import Place

if TYPE_CHECKING:
    from pyprof.recording.tree import Member


class Ranks:
    """A rank's children inherit its variables, so a process is a rank only if its parent lacks them."""

    def __init__(self, writer: Writer, own_place: Place | None) -> None:
        """`own_place` is pyprof's, where it was started as a rank: it stands in for its program."""
        self._writer = writer
        self._own_place = own_place
        self._places: WeakKeyDictionary[Member, Place | None] = WeakKeyDictionary()
        self._ranks: WeakKeyDictionary[Member, int] = WeakKeyDictionary()
        self.any_found = False
        self.exits = Exits()

    def of(self, member: "Member") -> int | None:
        """What MPI said or, before that, what the launcher told the process or its parents."""
        place = self._places.get(member)
        return self._ranks.get(member, place.rank if place else None)

    def take_root(self, root: "Member") -> None:
        self._places[root] = self._own_place or launchers.place_of(root.row.pid)
        if self._own_place:
            self._put(root, self._own_place, confirmed=False)

    def take_child(self, child: "Member", parent: "Member") -> None:
        if parent in self._places:
            self._places[child] = self._places[parent]

    def look_at(self, member: "Member") -> None:
        """It has run a new program, or was there before the recording."""
        if self._own_place or member not in self._places or member in self._ranks:
            return
        if (place := launchers.place_of(member.row.pid)) and place != self._places[member]:
            self._places[member] = place
            self._put(member, place, confirmed=False)

    def confirm(self, member: "Member", rank: int, size: int) -> None:
        """MPI_Init has returned. The numbers come from the target's memory."""
        if not 0 <= rank < size <= MOST_RANKS:
            return
        self.look_at(member)
        told = self._places.get(member)
        if told and size == 1 and (told.size or 0) > 1:
            message = (
                f"The launcher started {told.size} ranks, but MPI gave each a world of its own. "
                "Use the mpirun of the MPI that the program was built with."
            )
            self._writer.warn(Notice("lone-ranks", message))
            self._put(member, told, confirmed=True)
        elif told or size > 1:
            self._put(member, Place(told.job if told else "", rank, size), confirmed=True)
            self._ranks[member] = rank
        else:  # A program that starts MPI without a launcher is no job, and keeps its ID.
            self._ranks[member] = rank

    def _put(self, member: "Member", place: Place, confirmed: bool) -> None:
        self._writer.add("ranks", [Rank(member.row.id, place.job, place.rank, place.size, confirmed)])
        self.any_found = True
        if member.row.parent is not None:
            self.exits.watch(member)
