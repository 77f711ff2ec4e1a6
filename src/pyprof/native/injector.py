"""Binds inject/inject.h, and builds whole calls from it. Whatever is refused is an OSError."""

import contextlib
import ctypes
import errno
import os
import secrets
import struct
import time
from collections.abc import Iterator
from ctypes import c_uint64, c_void_p
from typing import NamedTuple

from pyprof.native.files import SAMPLER
from pyprof.native.layout import CALL, DEFINITION, STUB_ANSWER, STUB_JOB

_PATIENCE_NS = 5 * 10**9
_DEFINITION = DEFINITION.struct("address entry build_id_size build_id")
_ANSWER = STUB_ANSWER.struct("result token")
_JOB = STUB_JOB.struct("function then first second result later_result token")
_TO_RESULT, _NOWHERE = 0, 1
_READ_WRITE, _PRIVATE_ANONYMOUS, _NO_FILE = 3, 0x22, 2**64 - 1
_MAX_INSTRUCTIONS = 4096
# The scratch memory holds these, in this order, then a stack, a page for the vector registers, and the stack
# of a new thread. The C library would keep a stack of its own making, for the next thread.
_THREAD_AT, _JOB_AT, _ATTRIBUTES_AT, _TEXT_AT, _STACK_TOP = 16, 64, 128, 256, 512 << 10
_THREAD_STACK_AT, _SCRATCH_BYTES = _STACK_TOP + 4096, 8 << 20


class Definition(NamedTuple):
    address: int
    entry: int
    build_id: str


class Injector:
    def __init__(self, pid: int) -> None:
        self._library = ctypes.CDLL(str(SAMPLER), use_errno=True)
        self._library.pyprof_injector_new.restype = c_void_p
        self._library.pyprof_injector_job.restype = c_uint64
        self._pid, self._scratch = pid, 0
        self._has_thread = False
        """The C library may still use the stack in the scratch memory."""
        self._memory = os.open(f"/proc/{pid}/mem", os.O_RDWR)
        self._injector = c_void_p(self._library.pyprof_injector_new(pid))
        if not self._injector:
            error = ctypes.get_errno()
            os.close(self._memory)
            raise OSError(error, os.strerror(error))

    def close(self) -> None:
        with contextlib.suppress(OSError):
            if self._scratch and not self._has_thread:
                self._begin("munmap", (self._scratch, _SCRATCH_BYTES), 0, _NOWHERE, 0)
        self._library.pyprof_injector_free(self._injector)
        os.close(self._memory)

    def find(self, name: str) -> Definition | None:
        packed = ctypes.create_string_buffer(_DEFINITION.size)
        self._library.pyprof_injector_find(self._injector, name.encode(), packed)
        address, entry, size, build_id = _DEFINITION.unpack(packed)
        return Definition(address, entry, build_id[:size].hex()) if address else None

    def filters(self) -> Iterator[bytes]:
        """The process's seccomp programs."""
        packed, index = ctypes.create_string_buffer(8 * _MAX_INSTRUCTIONS), 0
        while (count := self._library.pyprof_injector_filter(self._injector, c_uint64(index), packed)) >= 0:
            yield packed.raw[: 8 * count]
            index += 1
        if count != -errno.ENOENT:
            raise OSError(-count, os.strerror(-count))

    def read(self, address: int, size: int) -> bytes:
        if not (read := os.pread(self._memory, size, address % 2**63)):
            raise ProcessLookupError(errno.ESRCH, "it has ended, or runs another program")
        return read

    def text(self, text: bytes) -> int:
        """The address of a copy in the process, which lasts until the next."""
        os.pwrite(self._memory, text + b"\0", address := self._room() + _TEXT_AT)
        return address

    def call(self, function: str | int, *arguments: int) -> int:
        token, room = secrets.randbits(64), self._room()
        self._begin(function, arguments, room + _STACK_TOP, room, token)
        return self._await(room, _ANSWER, token)[0]

    def run(self, function: str | int, first: int, second: int = 0, then: str = "getpid") -> tuple[int, int]:
        """Calls a function that takes locks, then another, and gives both results.

        With other threads about, a new one does it: one of theirs may hold what a lock's holder awaits.
        """
        alone = len(os.listdir(f"/proc/{self._pid}/task")) == 1 or not self.find("pthread_create")
        functions = map(self._address, (function, then))
        os.pwrite(self._memory, _JOB.pack(*functions, first, second, 0, 0, 0), job := self._room() + _JOB_AT)
        start = self._library.pyprof_injector_job(self._injector)
        if alone:
            self.call(start, job)
        else:
            self._run_on_new_thread(start, job)
        *_, result, later, _ = self._await(job, _JOB, 1)
        return result, later

    def _run_on_new_thread(self, start: int, job: int) -> None:
        room = self._room()
        attributes, stack_bytes = room + _ATTRIBUTES_AT, _SCRATCH_BYTES - _THREAD_STACK_AT
        self.call("pthread_attr_setstack", attributes, room + _THREAD_STACK_AT, stack_bytes)
        self._has_thread = True
        if error := self.call("pthread_create", room + _THREAD_AT, attributes, start, job) & 0xFFFF:
            self._has_thread = False
            raise OSError(errno.ENOMEM, f"it cannot start a thread: {os.strerror(error)}")
        self._await(job, _JOB, 1)
        thread = int.from_bytes(self.read(room + _THREAD_AT, 8), "little")
        deadline_ns = time.monotonic_ns() + _PATIENCE_NS
        with contextlib.suppress(TimeoutError):  # The job is done, and only the memory stays.
            while self._has_thread and time.monotonic_ns() < deadline_ns:
                self._has_thread = self.call("pthread_tryjoin_np", thread, 0) & 0xFFFF != 0
        if self._has_thread:
            self._scratch, self._has_thread = 0, False

    def _address(self, function: str | int) -> int:
        if isinstance(function, int):
            return function
        if not (found := self.find(function)):
            raise OSError(errno.ENOEXEC, f"its C library has no {function}")
        return found.address

    def _begin(
        self, function: str | int, arguments: tuple[int, ...], stack: int, answer: int, token: int
    ) -> None:
        address, six = self._address(function), (*arguments, *[0] * 6)[:6]
        packed = CALL.pack(function=address, arguments=six, stack=stack, answer=answer, token=token)
        if error := self._library.pyprof_injector_call(self._injector, packed, c_uint64(_PATIENCE_NS)):
            raise OSError(error, os.strerror(error))

    def _await(self, address: int, shape: struct.Struct, token: int) -> tuple[int, ...]:
        began_ns = time.monotonic_ns()
        while (waited_ns := time.monotonic_ns() - began_ns) < 4 * _PATIENCE_NS:
            try:
                if shape.unpack(self.read(address, shape.size))[-1] == token:
                    return shape.unpack(self.read(address, shape.size))
            except OSError as error:
                if error.errno != errno.EIO:  # It is not mapped yet.
                    raise
            time.sleep(1e-4 + waited_ns / 1e10)
        self._scratch = 0  # It may still be in use.
        raise OSError(errno.ETIME, "a call in it has not returned")

    def _room(self) -> int:
        """There is nowhere yet to leave mmap's answer but in the new memory, so its address is set here."""
        if not self._scratch:
            bits = self._address("mmap").bit_length()  # Libraries lie at the top of 39 to 48 bits.
            address, token = (1 << bits - 2) + (secrets.randbits(bits - 23) << 20), secrets.randbits(64)
            arguments = (address, _SCRATCH_BYTES, _READ_WRITE, _PRIVATE_ANONYMOUS, _NO_FILE)
            self._begin("mmap", arguments, 0, _TO_RESULT, token)
            self._await(address, _ANSWER, token)
            self._scratch = address
        return self._scratch
