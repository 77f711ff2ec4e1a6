"""Words for what could not be seen of a heap. They name no process, so that many share one sentence."""

import signal
from collections.abc import Iterator

from pyprof.bundle.model import Notice
from pyprof.instruments.heap.record.account import Account
from pyprof.instruments.heap.record.layout import Flag, Result
from pyprof.recording.agent.session import Beginning
from pyprof.text import in_words

_STARTING_PYTHON_BYTES = 8 << 20
_NOTABLE_GAP_NS, _NOTABLE_GAP_SHARE = 10**9, 0.2
"""Growth is judged in parts of about a fifth of the run, and each needs a reading."""
_FAILURES: dict[int, str] = {
    Result.NO_MEMORY: "there was not enough memory for it",
    Result.UNREADABLE: "the process's memory or its files in /proc could not be read",
    Result.BUSY: "a thread could not be held still",
    Result.REFUSED: "ptrace was refused. Detach any debugger and see pyprof doctor, or let the program exit",
    Result.QUIET: "pyprof's library in the process had stopped recording",
    Result.TOO_VAST: "it maps over 2 TiB, and to skip the unused part takes Linux 6.7 or later",
}


def at_start(account: Account) -> Iterator[Notice]:
    if account.beginning is Beginning.ATTACH:
        message = "Earlier allocations were not seen: the figures count only those made after the attach."
        yield Notice("earlier-allocations", message, account.tracked.row.id)


def at_end(account: Account, finds_leaks: bool) -> Iterator[Notice]:
    process, totals = account.tracked.row.id, account.site_totals.totals
    flags = Flag(totals.flags & sum(Flag))
    if Flag.OWN_MALLOC in flags:
        message = (
            "The program has its own allocator linked in, so its calls of malloc cannot be seen, nor can "
            "lost blocks: only the memory that it maps is. Link the allocator as a shared library."
        )
        yield Notice("own-allocator", message, process)
    if Flag.FOREIGN_PYTHON in flags:
        message = (
            "pyprof cannot read this Python's frames, so allocations have native stacks only, and "
            "small objects count by the arena. Use CPython 3.11 or later."
        )
        yield Notice("python-objects-unseen", message, process)
    has_run = totals.allocated_bytes > _STARTING_PYTHON_BYTES or account.beginning is Beginning.ATTACH
    if has_run and Flag.KNOWN_PYTHON in flags and Flag.PYTHON_HOOKED not in flags:
        message = (
            "Python's allocator could not be hooked, so objects of up to 512 bytes were not seen. "
            "Run the program with PYTHONMALLOC=malloc."
        )
        yield Notice("python-objects-unseen", message, process)
    for name in account.rss.large_pools:
        message = (
            f"{name} has an allocator of its own that pyprof cannot hook, so its memory is charged to no "
            "line. It is shown as that library's pool, under RSS."
        )
        yield Notice("library-pool", message, process)
    if account.inferred_pools:
        message = (
            f"Code in {in_words(sorted(account.inferred_pools))} seems to serve requests from large blocks "
            "that it keeps. They are charged to an inferred pool, and not to the lines that were running."
        )
        yield Notice("inferred-pool", message, process)
    if totals.missed_blocks:
        message = f"There was no room to record {totals.missed_blocks:,} blocks, so the figures are too low."
        yield Notice("allocations-missed", message, process)
    if totals.missed_mappings:
        message = (
            f"Calls of mmap or munmap that were not recorded: {totals.missed_mappings:,}. The program made "
            "them while it held a thread still inside pyprof's library, as a garbage collector may."
        )
        yield Notice("mappings-missed", message, process)
    unread_ns, watched_ns = account.longest_unread_ns, account.read_at_ns - account.start_ns
    if finds_leaks and unread_ns > max(_NOTABLE_GAP_NS, watched_ns * _NOTABLE_GAP_SHARE):
        message = (
            "pyprof was kept from reading the heap for much of the run, so a line that grows may have "
            "been missed. The totals are right. Record for longer."
        )
        yield Notice("heap-unread", message, process)
    if finds_leaks and Flag.OWN_MALLOC not in flags:
        yield from _of_scan(account, process, flags)


def _of_scan(account: Account, process: int, flags: Flag) -> Iterator[Notice]:
    outcome = account.scan.outcome if account.scan else None
    if outcome and outcome.cut_calls:
        message = "The stop for the leak scan made a system call fail with EINTR, or return a short count."
        yield Notice("interrupted-call", message, process)
    if not outcome or outcome.result != Result.DONE:
        why = "the process died first, by a signal or in a crash handler"
        if account.tracked.row.exit_signal == signal.SIGTERM:
            why = (
                "SIGTERM ended the process before pyprof could look. Have it handle the signal and exit, or "
                "end the recording first"
            )
        if outcome:
            why = _FAILURES.get(outcome.result, "--nonblocking forbids stopping the process")
        message = f"There was no scan for lost blocks: {why}. What it held is reported, lost or not."
        yield Notice("no-leak-scan", message, process)
        return
    if outcome.unread_threads:
        message = (
            "A thread was left asleep for the leak scan, as a stop would have cut its call short. A block "
            "that only its registers point to is wrongly reported as lost."
        )
        yield Notice("registers-unread", message, process)
    if Flag.OTHER_MALLOC in flags:
        message = (
            f"The records that {account.site_totals.malloc_library} keeps can point to lost blocks, which "
            "then count as held. For every leak, run the program with the C library's malloc."
        )
        yield Notice("leaks-understated", message, process)
