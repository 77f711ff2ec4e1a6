"""Keeps indexes of DWARF from one recording to the next, in the folder that PYPROF_INDEX_CACHE names.

A cache that cannot be used costs only time, so no failure here is an error.
"""

import contextlib
import hashlib
import importlib.util
import os
import shutil
import stat
from collections.abc import Iterator
from typing import BinaryIO

VARIABLE = "PYPROF_INDEX_CACHE"


def name_of(file: BinaryIO) -> str:
    """That of a file's index. It goes by the kernel's facts about the file: a build id can be forged."""
    indexer = importlib.util.find_spec("symbolic")
    statuses = [os.fstat(file.fileno()), *([os.stat(indexer.origin)] if indexer and indexer.origin else ())]
    facts = [
        (each.st_dev, each.st_ino, each.st_size, each.st_mtime_ns, each.st_ctime_ns) for each in statuses
    ]
    return f"{hashlib.sha256(repr(facts).encode()).hexdigest()[:32]}.index"


class Entry:
    """The place of one file's index."""

    def __init__(self, file: BinaryIO) -> None:
        self._folder = os.environ.get(VARIABLE)
        self._name = name_of(file) if self._folder else ""

    def open(self) -> BinaryIO | None:
        with contextlib.suppress(OSError), self._own_folder() as folder:
            return open(os.open(self._name, os.O_RDONLY | os.O_NOFOLLOW, dir_fd=folder), "rb")
        return None

    def store(self, index: BinaryIO) -> None:
        partial = f"{self._name}.{os.urandom(4).hex()}"
        with contextlib.suppress(OSError), self._own_folder() as folder:
            descriptor = os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder)
            try:
                with open(descriptor, "wb") as out:
                    index.seek(0)
                    shutil.copyfileobj(index, out)
                os.rename(partial, self._name, src_dir_fd=folder, dst_dir_fd=folder)
            except OSError:
                os.unlink(partial, dir_fd=folder)

    @contextlib.contextmanager
    def _own_folder(self) -> Iterator[int]:
        """An index is parsed inside pyprof, so nobody else may be able to put one there."""
        if not self._folder:
            raise FileNotFoundError
        os.makedirs(self._folder, 0o700, exist_ok=True)
        folder = os.open(self._folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            status = os.fstat(folder)
            if status.st_uid != os.geteuid() or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
                raise PermissionError
            yield folder
        finally:
            os.close(folder)
