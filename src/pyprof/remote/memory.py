"""Another process's memory. It is untrusted, and changes while it is read."""

import contextlib
import ctypes
import os
import struct
from collections.abc import Callable, Iterator

from pyprof.native.sampler_api import library

PAGE_BYTES = 4096
_MOST_BYTES = 1 << 20
_MOST_PAGES = 4096
_WORD = struct.Struct("=Q")
_LAST_WORD, _unpack_word = PAGE_BYTES - _WORD.size, _WORD.unpack_from


class UnreadableError(Exception):
    """The memory is not mapped, or does not hold what it should."""


class Memory:
    """Objects lie close together, so whole pages are copied, and kept until `refresh`."""

    def __init__(self, read_page: Callable[[int], bytes]) -> None:
        """`read_page` gives the page at an address, or nothing."""
        self._read_page = read_page
        self._pages: dict[int, bytes] = {}

    @classmethod
    def of(cls, tid: int) -> "Memory":
        """Any live thread stands for its process."""
        read, page = library().pyprof_read, ctypes.create_string_buffer(PAGE_BYTES)
        read.argtypes = [ctypes.c_int, ctypes.c_uint64, ctypes.c_void_p, ctypes.c_size_t]
        return cls(lambda address: page.raw if read(tid, address, page, PAGE_BYTES) == PAGE_BYTES else b"")

    @classmethod
    @contextlib.contextmanager
    def opened(cls, tid: int) -> Iterator["Memory"]:
        """For reading many pages: unlike `of`, it leaves them shared with the process's forks."""
        with open(f"/proc/{tid}/mem", "rb", buffering=0) as file:

            def read_page(address: int) -> bytes:
                with contextlib.suppress(OSError):
                    return os.pread(file.fileno(), PAGE_BYTES, address)
                return b""

            yield cls(read_page)

    def refresh(self) -> None:
        self._pages.clear()

    def read(self, address: int, size_bytes: int) -> bytes:
        if not 0 <= size_bytes <= _MOST_BYTES:
            raise UnreadableError
        offset = address % PAGE_BYTES
        if 0 < size_bytes <= PAGE_BYTES - offset:
            return self._page(address - offset)[offset : offset + size_bytes]
        starts = range(address - offset, address + size_bytes, PAGE_BYTES)
        return b"".join(map(self._page, starts))[offset : offset + size_bytes] if size_bytes else b""

    def word(self, address: int) -> int:
        offset = address % PAGE_BYTES
        if offset > _LAST_WORD:
            return int.from_bytes(self.read(address, _WORD.size), "little")
        word: int = _unpack_word(self._pages.get(address - offset) or self._page(address - offset), offset)[0]
        return word

    def words(self, address: int, count: int) -> list[int]:
        return memoryview(self.read(address, count * _WORD.size)).cast("Q").tolist()

    def signed(self, address: int, size_bytes: int = 8) -> int:
        return int.from_bytes(self.read(address, size_bytes), "little", signed=True)

    def c_string(self, address: int, most_bytes: int) -> bytes:
        text = self.read(address, min(most_bytes, PAGE_BYTES - address % PAGE_BYTES))
        return (text if b"\0" in text else self.read(address, most_bytes)).partition(b"\0")[0]

    def _page(self, start: int) -> bytes:
        if (page := self._pages.get(start)) is None:
            if len(self._pages) >= _MOST_PAGES:
                self._pages.clear()
            page = self._pages[start] = self._read_page(start) if 0 < start < 1 << 62 else b""
        if not page:
            raise UnreadableError
        return page
