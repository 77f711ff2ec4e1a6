"""The files beside a bundle: finding, replacing and removing them. Nothing here writes through a link."""

import contextlib
import os
import re
from collections.abc import Container, Iterator, Mapping
from pathlib import Path
from typing import BinaryIO, NamedTuple

from pyprof.bundle import directory
from pyprof.bundle.model import MANIFEST, SUFFIX

_SUMMARY = re.compile(r"pyprof_([0-9]+)\.summary")
_PER_PROCESS = re.compile(r"pyprof_[0-9]+\.(?:summary|out|profile)")
_SUMMARY_TITLE = re.compile(r"pyprof summary: process [0-9]+, pid ([0-9]{1,10}), (.*)")
_LONGEST_TITLE = 4096
_LOCK_PATIENCE_SECONDS = 5


class SummaryFile(NamedTuple):
    path: Path
    id: int
    pid: int | None
    """None, like the name, if the file is unreadable or has no title."""
    name: str | None


def summary_files(folder: Path) -> list[SummaryFile]:
    """In numeric order."""
    found = []
    for path in folder.iterdir():
        if (numbered := _SUMMARY.fullmatch(path.name)) and path.is_file():
            title = None
            with contextlib.suppress(OSError), open(path, encoding="utf-8", errors="replace") as file:
                title = _SUMMARY_TITLE.match(file.readline(_LONGEST_TITLE))
            pid, name = (int(title[1]), title[2]) if title else (None, None)
            found.append(SummaryFile(path, int(numbered[1]), pid, name))
    return sorted(found, key=lambda file: file.id)


def per_process_files(folder: Path) -> list[Path]:
    """To be removed."""
    directory.refuse_foreign_links(folder)
    return sorted(
        path for path in folder.iterdir() if _PER_PROCESS.fullmatch(path.name) and not _is_real_folder(path)
    )


def bundles(folder: Path) -> list[Path]:
    """Those that pyprof wrote. A link to one is not one."""
    return sorted(
        path
        for path in folder.iterdir()
        if path.name.endswith(SUFFIX)
        and _is_real_folder(path)
        and not os.path.islink(path / MANIFEST)
        and directory.manifest_fields(path) is not None
    )


def replace_summaries(folder: Path, texts: Mapping[int, str], kept: Container[int] = ()) -> None:
    """Leaves the folder with these summaries and those that are kept, by process ID, and no others."""
    with directory.opened_folder(folder) as descriptor:
        # Recordings that end together take turns. Anyone can lock a directory, so the wait has a limit.
        directory.wait_for(lambda: not directory.is_locked_by_another(descriptor), _LOCK_PATIENCE_SECONDS)
        # Removing first means that a failure never leaves two recordings' summaries mixed.
        for path in per_process_files(folder):
            if (numbered := _SUMMARY.fullmatch(path.name)) and int(numbered[1]) not in kept:
                path.unlink(missing_ok=True)
        for process, text in texts.items():
            put_summary(folder, process, text)


def put_summary(folder: Path, process: int, text: str) -> None:
    with replacing(folder / f"pyprof_{process}.summary") as file:
        file.write(text.encode("utf-8", "backslashreplace"))


@contextlib.contextmanager
def replacing(path: Path, mode: int | None = None) -> Iterator[BinaryIO]:
    """A new file, private unless it is given a mode, that takes this name when the block succeeds."""
    draft = path.parent / f".pyprof-{os.urandom(6).hex()}.tmp"
    descriptor = directory.create_private(draft)
    try:
        with open(descriptor, "wb") as file:
            if mode is not None:
                with contextlib.suppress(OSError):  # Some file systems have no modes.
                    os.fchmod(descriptor, mode)
            yield file
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _is_real_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()
