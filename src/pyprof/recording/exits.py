"""How processes ended whose parent is not pyprof. Linux tells the holder of a pidfd from 6.15 on."""

import contextlib
import fcntl
import os
import struct
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pyprof.recording.tree import Member

_INFO = struct.Struct("=Q52xi")
"""Of struct pidfd_info, the mask and the wait status."""
_PIDFD_GET_INFO = 0xC000FF0B | _INFO.size << 16
_PIDFD_INFO_EXIT = 8


class Exits:
    def __init__(self) -> None:
        self._pidfds: dict[Member, int] = {}

    def watch(self, member: "Member") -> None:
        if member not in self._pidfds:
            with contextlib.suppress(OSError):
                self._pidfds[member] = os.pidfd_open(member.row.pid)

    def collect(self) -> None:
        """A status is known only once the parent has taken it."""
        for member in [member for member in self._pidfds if member.row.end_ns is not None]:
            with contextlib.suppress(OSError):
                answer = fcntl.ioctl(self._pidfds[member], _PIDFD_GET_INFO, _INFO.pack(_PIDFD_INFO_EXIT, 0))
                mask, status = _INFO.unpack(answer)
                if not mask & _PIDFD_INFO_EXIT:
                    continue
                code = os.waitstatus_to_exitcode(status)
                member.update(exit_status=code if code >= 0 else 128 - code)
            os.close(self._pidfds.pop(member))

    def close(self) -> None:
        while self._pidfds:
            os.close(self._pidfds.popitem()[1])
