"""What the options write: pyprof_RANK.out, pyprof_RANK.profile, and lines on stderr."""

import contextlib
import os
import shlex
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pyprof.bundle import directory
from pyprof.bundle.model import Notice
from pyprof.bundle.writer import Writer
from pyprof.instruments.mpi.record import layout
from pyprof.instruments.mpi.record.layout import Note
from pyprof.instruments.mpi.record.source import Source, header_fields, unpacked
from pyprof.instruments.mpi.rows import CallKind
from pyprof.recording.plan import Plan
from pyprof.text import printable
from pyprof.units import counted

_EVENT = layout.JOURNAL_EVENT.struct(
    header_fields("header"),
    "note tid bytes",
    *(f"{part}.count {part}.peer {part}.tag {part}.type" for part in ("sends", "receives")),
    signed=True,
)
_PEERS = {layout.OUTSIDE: "outside", layout.NOBODY: "none", layout.ANYONE: "any"}
_WARNINGS = {
    Note.SELF_SEND: "send to oneself",
    Note.SELF_RECEIVE: "receive from oneself",
    Note.CONTIGUOUS_SEND: "contiguous send: its buffer starts where the previous send's ended",
}


class _File:
    """Call sites are numbered, and named at the end, because finding a source line takes a while."""

    def __init__(self, writer: Writer, path: Path) -> None:
        self._writer, self._path = writer, path
        self.sites: dict[tuple[Source, int], int] = {}
        self.locations: dict[int, int] = {}
        self._descriptor: int | None = None
        try:
            path.unlink(missing_ok=True)
            self._descriptor = directory.create_private(path)
        except OSError as error:
            self._give_up(error)

    def site(self, source: Source, place: int) -> int:
        return self.sites.setdefault((source, place), len(self.sites) + 1)

    def write(self, lines: Iterable[str]) -> None:
        data = memoryview("".join(f"{line}\n" for line in lines).encode())
        try:
            while data and self._descriptor is not None:
                data = data[os.write(self._descriptor, data) :]
        except OSError as error:
            self._give_up(error)

    def name_sites(self) -> None:
        self.write(
            f"site {site}: {printable(self._writer.words_for(location) or 'not known')}"
            for site, location in sorted(self.locations.items())
        )

    def close(self) -> None:
        if self._descriptor is not None:
            with contextlib.suppress(OSError):
                os.close(self._descriptor)
        self._descriptor = None

    def _give_up(self, error: OSError) -> None:
        message = (
            f"{self._path} is cut short or missing: {error.strerror}. Free some space, or use another -d."
        )
        self._writer.warn(Notice("mpi-file-unwritten", message))
        self.close()


class Journal:
    def __init__(self, writer: Writer, plan: Plan) -> None:
        self._writer, self._folder, self._options = writer, plan.directory, set(plan.mpi_options)
        self._suffixes = ["out"] * bool(self._options & {"verbose", "barrier"})
        self._suffixes += ["profile"] * ("profile" in self._options)
        self._files: dict[tuple[int, str], _File] = {}
        self._announced: set[tuple[Source, str]] = set()

    def drain(self, source: Source, rank: int, most: int) -> None:
        """All that is left, if the source has ended."""
        state, row = source.state, source.session.tracked.row
        if state.init_end_ns and self._is_due(source, "init"):
            arguments = printable(shlex.join(row.command))
            _say(f"rank {rank} of {state.size}, pid {row.pid}, called MPI_Init: {arguments}")
        if state.finalize_start_ns and self._is_due(source, "finalize"):
            _say(f"rank {rank} reached MPI_Finalize at {source.time_ns(state.finalize_start_ns) / 1e9:.3f} s")
        files = {suffix: self._file(rank, suffix) for suffix in self._suffixes}
        for ring in source.session.rings(layout.RING_JOURNAL)[:1] if files else ():
            for _ in range(layout.JOURNAL_EVENTS // most + 1 if source.session.ended else 1):
                self._write(source, files, ring.take(most))
            if source.session.ended and ring.dropped:
                self._note_loss(source, files.values(), ring.dropped)
        for file in files.values() if source.session.ended else ():
            for (owner, place), site in file.sites.items():
                if owner is source:
                    file.locations[site] = source.session.location(place)

    def name_sites(self) -> None:
        for file in self._files.values():
            file.name_sites()

    def close(self) -> None:
        for file in self._files.values():
            file.close()

    def _is_due(self, source: Source, option: str) -> bool:
        if is_due := option in self._options and (source, option) not in self._announced:
            self._announced.add((source, option))
        return is_due

    def _file(self, rank: int, suffix: str) -> _File:
        if (rank, suffix) not in self._files:
            self._files[rank, suffix] = _File(self._writer, self._folder / f"pyprof_{rank}.{suffix}")
        return self._files[rank, suffix]

    def _write(self, source: Source, files: dict[str, _File], events: bytes) -> None:
        lines: dict[str, list[str]] = {suffix: [] for suffix in files}
        pid = source.session.tracked.row.pid
        for event in unpacked(_EVENT, events):
            start_ns, number, place, peer, tag, key, sequence, note, tid, size_bytes, *parts = event
            suffix = "out" if note == Note.ENTERED else "profile"
            if suffix not in files or note > Note.ENTERED or not (call := source.call(number)):
                continue
            name, kind = call
            words = [f"{source.time_ns(start_ns) / 1e9:.6f}", name]
            if note == Note.ENTERED:
                words += _arguments(kind, peer, parts)
                if sequence and not source.came_late:
                    words += f"comm={f'{key:x}' if key else 'world'}", f"collective={sequence}"
            else:
                words += f"bytes={size_bytes}", f"peer={_PEERS.get(peer, peer)}", f"tag={_tag(tag)}"
            if (tid := source.session.outer_tid(tid)) != pid:
                words.append(f"thread={tid}")
            words.append(f"site={files[suffix].site(source, place)}")
            if note != Note.ENTERED:
                words.append(f"warning: {_WARNINGS[note]}")
            lines[suffix].append(" ".join(words))
        for suffix, file in files.items():
            file.write(lines[suffix])

    def _note_loss(self, source: Source, files: Iterable[_File], dropped: int) -> None:
        message = f"The output of --options lacks {counted(dropped, 'line')}: the calls came too fast."
        for file in files:
            file.write([message])
        self._writer.warn(
            Notice("mpi-lines-dropped", f"{message} The totals are whole.", source.session.tracked.row.id)
        )


def _arguments(kind: CallKind, peer: int, parts: list[Any]) -> list[str]:
    if kind is CallKind.ABORT:
        return [f"code={parts[2]}"]
    words = []
    is_collective = kind is CallKind.COLLECTIVE
    has_both = parts[3][0] and parts[7][0]
    for (count, other, tag, type_name), end in ((parts[:4], "dest"), (parts[4:], "source")):
        prefix = "recv" if has_both and end == "source" else ""
        if count >= 0:
            words.append(f"{prefix}count={count}")
        if name := type_name.partition(b"\0")[0]:
            words.append(f"{prefix}type={printable(name)}")
        if other != layout.NOBODY or tag != layout.NO_TAG:
            words.append(f"{'target' if kind is CallKind.ONE_SIDED else end}={_PEERS.get(other, other)}")
        if tag != layout.NO_TAG:
            words.append(f"{'recv' if kind is CallKind.SENDRECV and end == 'source' else ''}tag={_tag(tag)}")
    if peer != layout.NOBODY and (is_collective or kind is CallKind.WAIT):
        words.append(f"{'root' if is_collective else 'peer'}={_PEERS.get(peer, peer)}")
    return words


def _tag(tag: int) -> str:
    return "any" if tag <= layout.ANY_TAG else str(tag)


def _say(message: str) -> None:
    with contextlib.suppress(OSError):
        os.write(2, f"pyprof: {message}\n".encode())
