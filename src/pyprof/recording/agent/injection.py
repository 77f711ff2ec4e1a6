"""Loads the agent into a running process, and starts it. docs/internals/agent.md has the method."""

import contextlib
import errno
import os
import time
from pathlib import Path

from pyprof.native.files import AGENT
from pyprof.native.injector import Injector
from pyprof.proc import status_of
from pyprof.recording import access
from pyprof.recording.agent import seccomp
from pyprof.symbols.elf import ElfFile
from pyprof.symbols.view import ProcessView
from pyprof.text import printable

_NOW_GLOBAL = 0x102
_MEMFD_CREATE, _CLOSE = {"x86_64": (319, 3), "aarch64": (279, 57)}[os.uname().machine]
_CLOSE_ON_EXEC = 1
_FILE_NAME = "pyprof-agent"
_TRIES = 50
_LAUNCH = "Launch it under pyprof instead"
_REASONS = {
    errno.ENOEXEC: "it is statically linked, or does not use glibc. Link it dynamically against glibc",
    errno.ENOSPC: f"its code cannot be written to, or has no spare room. {_LAUNCH}",
    errno.ETIMEDOUT: f"for 5 s none of its threads could safely load pyprof's library. {_LAUNCH}",
    errno.EBUSY: "another pyprof is recording it from inside. End that recording first",
    errno.EAGAIN: "one of its threads is held up in an earlier recording. Try again",
    errno.ENOTRECOVERABLE: f"it was forked in a way that pyprof's library could not follow. {_LAUNCH}",
    errno.ECONNREFUSED: "it is in another network namespace, and cannot reach pyprof. Run pyprof as root",
}


class RefusedError(Exception):
    """The message gives the cause and the remedy."""


def inject(pid: int, settings: str) -> None:
    """Raises RefusedError, or ProcessLookupError if the process has ended or run another program."""
    status = status_of(pid)
    try:
        _check_status(status)
        with contextlib.closing(Injector(pid)) as injector:
            if why := seccomp.refusal(pid, injector.filters):
                raise RefusedError(why)
            entry = _entry_point(injector, pid)
            for _ in range(_TRIES):
                error = injector.run(entry, injector.text(settings.encode()))[0] & 0xFFFF
                if error != errno.EAGAIN:
                    break
                time.sleep(0.002)
            if error:
                raise OSError(error, os.strerror(error))
    except OSError as error:
        if error.errno in (errno.ESRCH, errno.ENOENT) or "VmRSS" not in status_of(pid):
            raise ProcessLookupError from error
        refusal = (
            access.stopping_threads() or access.process(pid) if isinstance(error, PermissionError) else None
        )
        reason = _REASONS.get(error.errno or 0, f"{error.strerror}. {_LAUNCH}")
        raise RefusedError(str(refusal) if refusal else f"{reason}.") from error


def _check_status(status: dict[str, str]) -> None:
    if status.get("TracerPid", "0") != "0":
        raise RefusedError(f"it is being traced by pid {status['TracerPid']}. Detach that debugger.")
    if status.get("State", "").startswith("T"):
        raise RefusedError("it is stopped. Send it SIGCONT.")
    if "shstk" in status.get("x86_Thread_features", ""):
        raise RefusedError(f"it has a shadow stack, so pyprof cannot load its library. {_LAUNCH}.")
    if status.get("Seccomp") == "1":
        raise RefusedError("it is in seccomp's strict mode, which allows no library to be loaded.")


def _entry_point(injector: Injector, pid: int) -> int:
    with open(AGENT, "rb") as file:
        elf = ElfFile(file)
        build_id, entry = elf.build_id, int.from_bytes(elf.read(24, 8), "little")
    if loaded := injector.find("__pyprof_agent_held"):
        if loaded.build_id != build_id:
            raise RefusedError(
                "it has the library of another version of pyprof. Use that one, or restart it."
            )
        return loaded.entry
    if injector.find("__asan_init") or injector.find("__tsan_init") or injector.find("__msan_init"):
        raise RefusedError("it is built with a sanitizer, which has hooks of its own. Build it without.")
    handle = _load(injector, os.fsencode(AGENT))[0] if _can_read_library(pid) else 0
    handle = handle or _load_copy(injector, pid)
    return int.from_bytes(injector.read(handle, 8), "little") + entry  # A handle's first field is the bias.


def _can_read_library(pid: int) -> bool:
    view = ProcessView.of(pid)
    with (view and view.open(str(AGENT))) or contextlib.nullcontext() as file:
        return file is not None and os.path.samestat(os.fstat(file.fileno()), AGENT.stat())


def _load(injector: Injector, path: bytes) -> tuple[int, int]:
    """The handle, and the address of the complaint. Before 2.34, glibc has dlopen only if libdl is loaded."""
    if injector.find("dlopen"):
        return injector.run("dlopen", injector.text(path), _NOW_GLOBAL, then="dlerror")
    return injector.run("__libc_dlopen_mode", injector.text(path), _NOW_GLOBAL | 2**31)[0], 0


def _load_copy(injector: Injector, pid: int) -> int:
    """For another user, or other mounts: through a file in the process's own memory."""
    number = injector.call("syscall", _MEMFD_CREATE, injector.text(_FILE_NAME.encode()), _CLOSE_ON_EXEC)
    if number < 0:
        raise RefusedError(
            f"it can neither read {printable(str(AGENT))} nor make a file in memory. {_LAUNCH}."
        )
    held = os.open(f"/proc/{pid}/fd/{number}", os.O_PATH)
    try:
        if os.readlink(f"/proc/self/fd/{held}") != f"/memfd:{_FILE_NAME} (deleted)":
            raise RefusedError("it closed a descriptor that pyprof had just opened in it. Try again.")
        Path(f"/proc/self/fd/{held}").write_bytes(AGENT.read_bytes())
    finally:
        os.close(held)
    # The loader knows a library by its name, so this one is spelled as no program would spell its own.
    handle, complaint = _load(injector, f"/proc/self/fd/../fd/./{number}".encode())
    injector.call("syscall", _CLOSE, number)
    if not handle:
        words = b"no reason given"
        with contextlib.suppress(OSError):
            words = injector.read(complaint, 300).partition(b"\0")[0] if complaint else words
        raise RefusedError(f"its loader refused the library ({printable(os.fsdecode(words))}). {_LAUNCH}.")
    return handle
