"""Fetches missing debug files from the servers in DEBUGINFOD_URLS, while the recording goes on."""

import errno
import os
import subprocess
import sys
import time
from array import array
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from pyprof.bundle.model import Notice
from pyprof.symbols.image_files import ImageFiles

FINISH_LIMIT_S = 10

_WORKER = os.path.join(os.path.dirname(__file__), "debuginfod_worker.py")
_MAX_WORKERS = 4
_MAX_WAITING = 200_000
_POLL_INTERVAL_S = 0.01


@dataclass
class _Download:
    build_id: str
    locations: "array[int]" = field(default_factory=lambda: array("Q"))
    """Three words each: the location, its address, and its function's start or 0."""
    worker: "subprocess.Popen[bytes] | None" = None


class Downloads:
    def __init__(self, warn: Callable[[Notice], None]) -> None:
        self._is_wanted = bool(os.environ.get("DEBUGINFOD_URLS", "").strip())
        self._warn = warn
        self._downloads: dict[ImageFiles, _Download] = {}
        self._failed: set[str] = set()

    def want(self, files: ImageFiles, location: int, address: int, function_start: int | None) -> None:
        if self._is_wanted and (build_id := files.missing_build_id) and build_id not in self._failed:
            locations = self._downloads.setdefault(files, _Download(build_id)).locations
            if len(locations) < 3 * _MAX_WAITING:
                locations.extend((location, address, function_start or 0))

    def arrived(self) -> Iterator[tuple[int, int, int, int | None]]:
        """The locations to name again: each with its image, address and function's start."""
        for files, download in list(self._downloads.items()):
            if not download.worker:
                self._start(download)
            elif download.worker.poll() is not None and self._take(files, self._downloads.pop(files)):
                words = iter(download.locations)
                for location, address, start in zip(words, words, words, strict=True):
                    yield location, files.image.id, address, start or None

    def remaining(self) -> Iterator[tuple[int, int, int, int | None]]:
        """Waits for the rest, for a limited time."""
        deadline_s = time.monotonic() + FINISH_LIMIT_S
        while self._downloads and time.monotonic() < deadline_s:
            yield from self.arrived()
            time.sleep(_POLL_INTERVAL_S)
        for files, download in list(self._downloads.items()):
            self.forget(files)
            self._fail(files, download, f"had not arrived {FINISH_LIMIT_S} s after the end")

    def forget(self, files: ImageFiles) -> None:
        if (download := self._downloads.pop(files, None)) and download.worker:
            download.worker.kill()
            download.worker.communicate()

    def _start(self, download: _Download) -> None:
        if sum(bool(each.worker) for each in self._downloads.values()) < _MAX_WORKERS:
            download.worker = subprocess.Popen(
                [sys.executable, "-I", "-S", _WORKER, download.build_id, str(os.getpid())],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                process_group=0,  # out of reach of the Ctrl-C that ends a recording
            )

    def _take(self, files: ImageFiles, download: _Download) -> bool:
        assert download.worker
        path, error = download.worker.communicate()[0], download.worker.returncode
        if not error and files.adopt(download.build_id, os.fsdecode(path)):
            return True
        if error == errno.ENOENT:  # No server has it, as is usual for one's own programs.
            self._failed.add(download.build_id)
        elif error == errno.ELIBACC:
            self._fail(files, download, "needs libdebuginfod.so.1, from elfutils, which is not installed")
        else:
            reason = os.strerror(error) if error > 0 else "it is damaged"
            self._fail(files, download, f"could not be fetched ({reason})")
        return False

    def _fail(self, files: ImageFiles, download: _Download, reason: str) -> None:
        self._failed.add(download.build_id)
        message = (
            f"The debug file of {files.path} {reason}, so names and lines may be missing. "
            f"Run `debuginfod-find debuginfo {download.build_id}` and record again, or unset DEBUGINFOD_URLS."
        )
        self._warn(Notice("debuginfod-failed", message))
