"""A program that pyprof starts. native/gate/gate.c holds it before exec, and explains the protocol."""

import contextlib
import ctypes
import errno
import os
import shutil
import signal
import socket
import struct
import time

import psutil

from pyprof import proc
from pyprof.bundle.model import Notice
from pyprof.errors import CannotRunError, NotFoundError, PyprofError
from pyprof.native.files import GATE
from pyprof.native.sampler_api import Sampler, is_own_helper
from pyprof.recording.caller import IGNORED_BY_PYTHON, Caller
from pyprof.recording.plan import GRACE_NS
from pyprof.recording.target import Ending, Target, cpu_clock, is_zombie
from pyprof.text import printable

_NUMBER = struct.Struct("i")
_WITNESS_PATIENCE_S = 5
_PR_SET_CHILD_SUBREAPER = 36
_WNOTHREAD = 0x20000000
_PEEK = os.WEXITED | os.WNOHANG | os.WNOWAIT | _WNOTHREAD
_ENDED = (os.CLD_EXITED, os.CLD_KILLED, os.CLD_DUMPED)


def resolve(command: tuple[str, ...]) -> tuple[str, tuple[str, ...]]:
    """The file to run and its arguments, found as a shell would find it."""
    word = command[0]
    found = shutil.which(word) if word else None
    script = found or (word if os.path.isfile(word) else shutil.which(word, os.F_OK))
    if script and word.lower().endswith(".py"):
        if os.access(script, os.X_OK) and _has_interpreter_line(script):
            return os.path.join(".", script), command
        if not (python := shutil.which("python3")):
            raise NotFoundError(f"there is no python3 on PATH to run {printable(word)}. Name an interpreter.")
        return python, ("python3", script, *command[1:])
    if found:
        return found, command
    if "/" in word and os.path.exists(word):
        why = (
            "it is a directory. Name a program" if os.path.isdir(word) else "it has no run bit. Use chmod +x"
        )
        raise CannotRunError(f"cannot run {printable(word)}: {why}.")
    if unrunnable := word and shutil.which(word, os.F_OK):
        raise CannotRunError(f"cannot run {printable(unrunnable)}: it has no run bit. Use chmod +x.")
    here = f" For the file here, write ./{printable(word)}." if os.path.isfile(word) else ""
    raise NotFoundError(
        f"{printable(word) or repr(word)}: no such program.{here or ' Check the name, and PATH.'}"
    )


def _has_interpreter_line(script: str) -> bool:
    with contextlib.suppress(OSError), open(script, "rb") as file:
        return file.read(2) == b"#!"
    return False


class Launched(Target):
    mode = "launch"
    pid: int

    def __init__(self, command: tuple[str, ...], agent_settings: str = "") -> None:
        """Make it before pyprof changes its own limits or signals, or starts a thread."""
        super().__init__()
        program, self.command = resolve(command)
        self.name = self.basename = os.path.basename(self.command[0])
        self._interrupts = self._unanswered = 0
        caller = Caller.read()
        parent = proc.status_of(os.getppid()) if caller.ignored is None else {}
        self._perhaps_ignored = int(parent.get("SigIgn", "0"), 16)
        # A shell execs its last command, so pyprof may be the parent of that shell's background jobs.
        self._bystanders = psutil.Process().children(recursive=True) if _has_children() else []
        self._witness, theirs = socket.socketpair()
        with theirs:
            gate = _start_gate(theirs.fileno(), caller, agent_settings, program, self.command)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        message, descriptors, _, _ = socket.recv_fds(self._witness, _NUMBER.size, 1)
        if not descriptors:
            raise PyprofError(f"cannot run {GATE}. Check ulimit -u, or install pyprof again, with pip.")
        os.set_inheritable(descriptors[0], False)
        self._hold: socket.socket | None = socket.socket(fileno=descriptors[0])
        (self.pid,) = _NUMBER.unpack(message)
        self._gate = None if gate == self.pid else gate  # In gVisor the witness is no child of pyprof's.
        self._watch_for_end(self.pid)

    def hand_to(self, sampler: Sampler) -> None:
        sampler.await_exec(self.pid)

    def adopt_orphans(self) -> None:
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))

    def release(self) -> None:
        assert self._hold
        with self._hold, contextlib.suppress(ConnectionError):  # A signal may have ended it already.
            hold, self._hold = self._hold, None
            hold.send(b"\1")
            if answer := hold.recv(_NUMBER.size):
                (error,) = _NUMBER.unpack(answer)
                name = printable(self.command[0])
                if error == errno.ENOENT:
                    raise NotFoundError(
                        f"cannot run {name}: its interpreter does not exist. Check its #! line, and that "
                        "the line does not end in CRLF."
                    )
                raise CannotRunError(f"cannot run {name}: {os.strerror(error)}.")

    def has_ended(self) -> bool:
        self._reap_orphans()
        child = os.waitid(os.P_PID, self.pid, _PEEK)
        return child is not None and child.si_code in _ENDED

    def uses_terminal(self) -> bool:
        """It shares pyprof's streams. With stdout elsewhere, it is taken to be a batch job."""
        return os.isatty(1)

    def take_signal(self, number: int) -> bool:
        self._interrupts += number == signal.SIGINT
        if not self._reached_the_group(number):
            os.kill(self.pid, number)
        return self._interrupts > 1

    def close(self) -> None:
        if self.ending:
            return
        if self._hold:
            self._hold.close()
        elif not self.has_ended():
            self._end_tree()
        self.ending = self._reap()
        self._witness.close()
        if self._gate:
            with contextlib.suppress(ChildProcessError):
                os.kill(self._gate, signal.SIGKILL)
                os.waitpid(self._gate, 0)
        super().close()

    def notice_of_ending(self) -> Notice | None:
        """Under python -m, a parent that ignores a signal may have passed that on, as systemd does."""
        number = self.ending.exit_status - 128 if self.ending else 0
        if number not in IGNORED_BY_PYTHON or not self._perhaps_ignored >> (number - 1) & 1:
            return None
        name = signal.Signals(number).name
        return Notice(
            "signal-not-ignored",
            f"{self.name} ended by {name}. pyprof's caller ignores that signal, but python -m pyprof cannot "
            "pass that on. Use the pyprof command.",
        )

    def _reached_the_group(self, number: int) -> bool:
        """Asks the gate. It answers in order, so any late answers about earlier signals come first."""
        with contextlib.suppress(OSError, struct.error):
            self._witness.settimeout(_WITNESS_PATIENCE_S)
            self._witness.send(_NUMBER.pack(number))
            self._unanswered += 1
            if self._gate:  # The group may have been stopped, and only pyprof continued.
                os.kill(self._gate, signal.SIGCONT)
            while self._unanswered:
                (pending,) = _NUMBER.unpack(self._witness.recv(_NUMBER.size))
                self._unanswered -= 1
            return bool(pending) and os.getpgid(self.pid) == os.getpgrp()
        return False

    def _reap_orphans(self) -> None:
        while (child := os.waitid(os.P_ALL, 0, _PEEK)) and child.si_code in _ENDED:
            if child.si_pid == self.pid or is_own_helper(child.si_pid):
                return
            os.waitpid(child.si_pid, 0)

    def _tree(self) -> set[psutil.Process]:
        alive, family = set(), set(psutil.Process().children(recursive=True))
        for bystander in self._bystanders:
            with contextlib.suppress(psutil.Error):
                family -= {bystander, *bystander.children(recursive=True)}
        for process in family:
            with contextlib.suppress(psutil.Error):
                if process.pid != self._gate and not is_zombie(process) and not is_own_helper(process.pid):
                    alive.add(process)
        return alive

    def _end_tree(self) -> None:
        self.adopt_orphans()  # Or the children of a process that SIGTERM ends would escape SIGKILL.
        _send(self._tree(), signal.SIGTERM, signal.SIGCONT)
        kill_ns = time.monotonic_ns() + GRACE_NS
        while (alive := self._tree()) and time.monotonic_ns() < kill_ns + GRACE_NS:
            if time.monotonic_ns() >= kill_ns:
                _send(alive, signal.SIGKILL)
            time.sleep(0.01)

    def _reap(self) -> Ending:
        os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOWAIT)
        # The usage that wait4 gives includes every child that the program waited for.
        fields = proc.stat(f"/proc/{self.pid}")
        alone = not int(fields[8]) and not int(fields[10])
        cpu_ns = time.clock_gettime_ns(cpu_clock(self.pid))
        _, status, usage = os.wait4(self.pid, 0)
        code = os.waitstatus_to_exitcode(status)
        own = (1024 * usage.ru_maxrss, usage.ru_nvcsw, usage.ru_nivcsw) if alone else ()
        return Ending(code if code >= 0 else 128 - code, cpu_ns, *own)


def _has_children() -> bool:
    try:
        os.waitid(os.P_ALL, 0, _PEEK)
    except ChildProcessError:
        return False
    return True


def _send(processes: set[psutil.Process], *numbers: int) -> None:
    for process in processes:
        for number in numbers:
            with contextlib.suppress(psutil.Error):
                process.send_signal(number)


def _start_gate(
    control: int, caller: Caller, agent_settings: str, program: str, command: tuple[str, ...]
) -> int:
    """Not by subprocess or posix_spawn: they close descriptors, or leave libc's own signals ignored."""
    try:
        pid = os.fork()
    except OSError as error:
        raise PyprofError(f"cannot start a process: {error.strerror}. Check ulimit -u.") from error
    if pid:
        return pid
    try:
        caller.restore_signals()
        os.set_inheritable(control, True)
        os.execve(GATE, [GATE.name, str(control), agent_settings, program, *command], caller.environment)
    finally:
        os._exit(1)
