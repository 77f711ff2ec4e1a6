"""Scans a process that SIGTERM is about to end, while its sender waits in native/agent/heap/sigterm.c."""

import os
import signal
import time
from collections.abc import Callable, Collection

from pyprof.instruments.heap.record.account import Account
from pyprof.proc import own_id, status_of

_NEXT_REQUEST_S = 0.02
"""A pool ends its workers one after another, and should not wait for a drain each time."""
_LONGEST_TURN_S = 0.5
_POLL_S = 0.001
_UNKNOWN_RECEIVER_S = 0.4
"""A worker that has only just started may not be known until a later drain."""


def answer_senders(accounts: Collection[Account], scan: Callable[[Account], None]) -> None:
    running = [account for account in accounts if not account.is_over]
    turn_ends = time.monotonic() + _LONGEST_TURN_S
    for sender in running:
        waits_until = 0.0
        while (request := sender.site_totals.sigterm_request()) or time.monotonic() < waits_until:
            if not request:
                time.sleep(_POLL_S)
                continue
            receiver = _receiver(sender.tracked.row.pid, request % 2**32, accounts)
            sender.sigterm_put_off_s = sender.sigterm_put_off_s or time.monotonic()
            if not receiver and time.monotonic() < sender.sigterm_put_off_s + _UNKNOWN_RECEIVER_S:
                break
            sender.sigterm_put_off_s = None
            try:
                if receiver and not receiver.is_over and _would_end(receiver.tracked.row.pid):
                    scan(receiver)
            finally:
                sender.site_totals.answer_sigterm(request)
            if time.monotonic() > turn_ends:
                break
            waits_until = time.monotonic() + _NEXT_REQUEST_S


def _receiver(sender_pid: int, pid: int, accounts: Collection[Account]) -> Account | None:
    """The pid is that in the sender's PID namespace."""
    if own_id(f"/proc/{sender_pid}") in (None, sender_pid):
        return next((account for account in accounts if account.tracked.row.pid == pid), None)
    for account in accounts:
        outer_pid = account.tracked.row.pid
        if own_id(f"/proc/{outer_pid}") == pid and _share_namespace(sender_pid, outer_pid):
            return account
    return None


def _share_namespace(pid: int, other: int) -> bool:
    try:
        return os.path.samefile(f"/proc/{pid}/ns/pid", f"/proc/{other}/ns/pid")
    except OSError:
        return False


def _would_end(pid: int) -> bool:
    """One that takes the signal itself has its scan when it exits, and is not stopped for another."""
    status = status_of(pid)
    masks = (int(status.get(name, "0"), 16) for name in ("SigCgt", "SigIgn", "SigBlk"))
    return bool(status) and not any(mask >> (signal.SIGTERM - 1) & 1 for mask in masks)
