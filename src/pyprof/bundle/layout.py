"""How a bundle's files fit together: one set of process IDs, one clock, and who is which rank."""

import sqlite3
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from pyprof.bundle.contents import Clock, Dropped, Job, Recorder, Recording
from pyprof.bundle.model import Drop, Notice, Process, Rank, Setup
from pyprof.bundle.parallel import read_each
from pyprof.bundle.recorder_file import RecorderFile
from pyprof.bundle.snapshot import DamageError, open_snapshot

_NAMED_FILES = 3


class Contents(NamedTuple):
    """The small tables of one file, with its own ids and times."""

    path: Path
    recording: Recording
    clock: Clock
    setup: Setup | None
    processes: tuple[Process, ...]
    ranks: tuple[Rank, ...]
    warnings: tuple[Notice, ...]
    dropped: tuple[Dropped, ...]

    @classmethod
    def of(cls, path: Path, file: RecorderFile) -> "Contents":
        facts = file.recording(), file.clock(), file.setup()
        return cls(path, *facts, file.processes(), file.ranks(), file.warnings(), file.dropped())


class AlignedFile(NamedTuple):
    """A file, and what maps its ids and times to the bundle's."""

    contents: Contents
    recorder: Recorder


class Layout(NamedTuple):
    files: tuple[AlignedFile, ...]
    job: Job | None
    notices: tuple[Notice, ...] = ()
    """What is wrong with the files as a set."""

    @classmethod
    def read(cls, paths: Sequence[Path]) -> "Layout":
        """A rank that is killed as it starts leaves an empty file, which must not cost the others theirs."""
        files, failures = [], {}
        for path, read in zip(paths, read_each(_contents, paths), strict=True):
            if isinstance(read, Contents):
                files.append(read)
            else:
                failures[path.name] = read
        if not files:
            raise next(iter(failures.values()))
        return cls.of(files, _unreadable(failures))

    @classmethod
    def of(cls, files: Sequence[Contents], notices: Iterable[Notice] = ()) -> "Layout":
        shifts_ns = _shifts_ns([file.clock for file in files])
        holders, size = _rank_holders(files, shifts_ns)
        ids: list[dict[int, int]] = [{} for _ in files]
        for rank, (index, process) in holders.items():
            ids[index][process] = rank
        others = sorted(
            (process.start_ns + shifts_ns[index], index, process.id)
            for index, file in enumerate(files)
            for process in file.processes
            if process.id not in ids[index]
        )
        for number, (_, index, process) in enumerate(others, size):
            ids[index][process] = number
        placed = tuple(
            AlignedFile(file, Recorder(file.path, _shifted(file.recording, shift_ns), shift_ns, own))
            for file, shift_ns, own in zip(files, shifts_ns, ids, strict=True)
        )
        job = Job(size, tuple(sorted(holders))) if holders else None
        return cls(placed, job, (*notices, *_mismatches(files)))

    def recording(self) -> Recording:
        all_of = [file.recorder.recording for file in self.files]
        return all_of[0]._replace(
            start_ns=min(each.start_ns for each in all_of),
            end_ns=max(each.end_ns for each in all_of),
            complete=all(each.complete for each in all_of),
        )

    def processes(self) -> tuple[Process, ...]:
        moved = (
            process._replace(
                id=file.recorder.ids[process.id],
                parent=_id(file, process.parent),
                start_ns=process.start_ns + file.recorder.shift_ns,
                end_ns=None if process.end_ns is None else process.end_ns + file.recorder.shift_ns,
            )
            for file in self.files
            for process in file.contents.processes
        )
        return tuple(sorted(moved, key=lambda process: process.id))

    def warnings(self) -> tuple[Notice, ...]:
        recorded = (
            Notice(notice.code, notice.message, _id(file, notice.process))
            for file in self.files
            for notice in file.contents.warnings
        )
        return tuple(dict.fromkeys((*self.notices, *recorded)))

    def dropped(self) -> tuple[Dropped, ...]:
        samples: Counter[tuple[int | None, Drop]] = Counter()
        for file in self.files:
            for drop in file.contents.dropped:
                samples[_id(file, drop.process), drop.reason] += drop.samples
        return tuple(Dropped(*key, count) for key, count in samples.items())


def _contents(path: Path) -> Contents | Exception:
    try:
        with open_snapshot(path) as db:
            return Contents.of(path, RecorderFile(db))
    except (DamageError, sqlite3.Error, ValueError) as error:
        return error


def _id(file: AlignedFile, process: int | None) -> int | None:
    return None if process is None else file.recorder.ids[process]


def _shifted(recording: Recording, shift_ns: int) -> Recording:
    return recording._replace(start_ns=recording.start_ns + shift_ns, end_ns=recording.end_ns + shift_ns)


def _shifts_ns(clocks: Sequence[Clock]) -> list[int]:
    """Recorders on one host share a monotonic clock, which is exact. Hosts meet by their wall time."""
    to_wall_ns: dict[str, int] = {}
    origins_ns = [
        clock.origin_ns + to_wall_ns.setdefault(clock.name, clock.wall_origin_ns - clock.origin_ns)
        for clock in clocks
    ]
    earliest_ns = min(origins_ns)
    return [origin_ns - earliest_ns for origin_ns in origins_ns]


def _rank_holders(
    files: Sequence[Contents], shifts_ns: Sequence[int]
) -> tuple[dict[int, tuple[int, int]], int]:
    """By rank, a file's index and its process; and the job's size.

    Of several jobs, the one with most ranks counts, or else the first. Of a wrapper script and the program
    that it starts, the rank is the one that called MPI_Init.
    """
    # A rank that ended before its variables were read has no job, and goes with the others of its size.
    job_of_size = {rank.size: rank.job for file in files for rank in file.ranks if rank.job}
    claims = []
    for index, file in enumerate(files):
        starts_ns = {process.id: process.start_ns + shifts_ns[index] for process in file.processes}
        for rank in file.ranks:
            job = rank.job or job_of_size.get(rank.size, "")
            claims.append((starts_ns[rank.process], index, rank._replace(job=job)))
    jobs: dict[str, dict[int, tuple[int, Rank]]] = defaultdict(dict)
    for _, index, rank in sorted(claims, key=lambda claim: claim[:2]):
        earlier = jobs[rank.job].get(rank.rank)
        if earlier is None or rank.confirmed > earlier[1].confirmed:
            jobs[rank.job][rank.rank] = index, rank
    chosen = max(jobs.values(), key=len, default={})
    size = max((max(rank.size or 0, rank.rank + 1) for _, rank in chosen.values()), default=0)
    return {number: (index, rank.process) for number, (index, rank) in chosen.items()}, size


def _unreadable(failures: Mapping[str, Exception]) -> Iterator[Notice]:
    if failures:
        names = ", ".join(list(failures)[:_NAMED_FILES])
        more = f" and {len(failures) - _NAMED_FILES:,} more" if len(failures) > _NAMED_FILES else ""
        why = str(next(iter(failures.values())))[:100]
        yield Notice(
            "unreadable-rank",
            f"Left out, because it cannot be read ({why}): {names}{more}. If it was copied, copy it again.",
        )


def _mismatches(files: Sequence[Contents]) -> Iterator[Notice]:
    if (jobs := len({rank.job for file in files for rank in file.ranks if rank.job})) > 1:
        yield Notice(
            "several-jobs",
            f"This bundle holds {jobs} MPI jobs. IDs are the ranks of the largest, and the job's summary is "
            "about that one. Record each job into a bundle of its own.",
        )
    if len({file.recording.interval_ns for file in files}) > 1:
        yield Notice(
            "mixed-intervals",
            "The ranks were sampled at different intervals, so sums of samples over several ranks are wrong. "
            "Each rank's own summary is right. Give every rank the same -I.",
        )
