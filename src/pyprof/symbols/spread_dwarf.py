"""DWARF that is spread over several files, by dwz or -gsplit-dwarf. Only libdw reads it all."""

import contextlib
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator

from pyprof.symbols import libdw_worker
from pyprof.symbols.image_files import ImageFiles
from pyprof.symbols.indexing import BadIndexError
from pyprof.symbols.position import SourcePosition


class SpreadLookup:
    """Stands in for an Index, but knows only the addresses that it was given. It starts at once."""

    in_background = False

    def __init__(self, files: ImageFiles, addresses: Iterable[int], limit_bytes: int) -> None:
        assert files.dwarf and files.view
        self.missing: list[str] = []
        """The .dwo files that were not found. Known once it has been opened."""
        user, root = files.view.user, files.view.root.descriptor
        descriptors = [elf.file.fileno() for elf in (files.dwarf, files.shared_dwarf) if elf]
        request = {
            "descriptor": descriptors[0],
            "shared_descriptor": descriptors[1] if files.shared_dwarf else None,
            "addresses": sorted(set(addresses)),
            "limit_bytes": limit_bytes,
            "target": (root, user.uid, user.gid, user.groups),
        }
        with contextlib.ExitStack() as on_failure, tempfile.TemporaryFile("w+", prefix="pyprof-") as asked:
            self._answer = on_failure.enter_context(tempfile.TemporaryFile(prefix="pyprof-"))
            json.dump(request, asked)
            asked.seek(0)
            self._worker = subprocess.Popen(
                [sys.executable, "-I", "-S", libdw_worker.__file__],
                stdin=asked,
                stdout=self._answer,
                stderr=subprocess.DEVNULL,
                pass_fds=[*descriptors, root],
                process_group=0,
            )
            on_failure.pop_all()

    def exit_status(self) -> int | None:
        return self._worker.poll()

    def hurry(self) -> bool:
        return True

    @contextlib.contextmanager
    def opened(self) -> Iterator[Callable[[int], list[SourcePosition]]]:
        self._answer.seek(0)
        try:
            answer = json.load(self._answer)
        except ValueError as error:
            raise BadIndexError from error
        self.missing, frames = answer["missing"], dict(answer["frames"])
        yield lambda address: [SourcePosition(*frame) for frame in frames.get(address, ())]

    def close(self) -> None:
        self._worker.kill()
        self._worker.wait()
        self._answer.close()
