"""pyprof as a job of a real interactive shell, on a pseudo-terminal."""

import fcntl
import json
import os
import re
import select
import shlex
import signal
import termios

import pytest

from support.puppets import WAYS, Puppet, await_samples, flags, has_ended, is_complete, puppet_command, state
from support.running import PYPROF, wait_until

CTRL_C, CTRL_D, CTRL_Z = "\x03", "\x04", "\x1a"
BAR = r"\d\.\d s of 30 s"


class Terminal:
    def __init__(self, descriptor):
        self.descriptor = descriptor
        self.shown = ""
        self._read_to = 0

    def type(self, text):
        os.write(self.descriptor, text.encode())

    def expect(self, pattern):
        while not (match := re.compile(pattern).search(self.shown, self._read_to)):
            assert select.select([self.descriptor], [], [], 30)[0], self.shown
            self.shown += os.read(self.descriptor, 4096).decode(errors="replace")
        self._read_to = match.end()
        return match

    def run(self, *arguments):
        self.type(shlex.join([PYPROF, "-o", "out", *map(str, arguments)]) + "\n")

    def ask(self, expression=None):
        """The puppet's next answer."""
        if expression:
            self.type(expression + "\n")
        return json.loads(self.expect(r"(?<!=)= (.*)\r\n")[1])

    def status(self):
        return int(self.expect(r"<status (\d+)>")[1])


@pytest.fixture
def terminal(start):
    ours, theirs = os.openpty()
    start(
        *("bash", "--norc", "--noediting", "-i"),
        **dict.fromkeys(["stdin", "stdout", "stderr"], theirs),
        env={**os.environ, "PS1": "<status $?>", "TERM": "xterm", "HISTFILE": ""},
        preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
    )
    os.close(theirs)
    with open(ours, "rb", 0) as file:
        terminal = Terminal(ours)
        terminal.hang_up = file.close
        terminal.status()
        yield terminal


@pytest.mark.parametrize("way", WAYS)
def test_ctrl_c_goes_to_the_program_once_and_a_second_ends_the_recording(terminal, way):
    terminal.run(*flags(way), *puppet_command("busy"))
    pid = terminal.ask()
    terminal.ask(f"catch({signal.SIGINT:d})")
    terminal.type(CTRL_C)
    terminal.ask(f"caught({signal.SIGINT:d})")
    await_samples()
    await_samples()
    assert terminal.ask("os.write(signal_pipe[1], b'\\0') and caught(0)") == [signal.SIGINT, 0]
    terminal.type(CTRL_C)
    assert terminal.status() == 128 + signal.SIGTERM
    assert has_ended(pid)
    assert is_complete()


def test_the_program_has_the_terminal_to_itself_until_ctrl_c_ends_it(terminal):
    modes = termios.tcgetattr(terminal.descriptor)
    terminal.run("-T", 30, *puppet_command())
    terminal.ask()
    assert terminal.ask("[os.tcgetpgrp(n) == os.getpgrp() for n in (0, 1, 2)]") == [True] * 3
    terminal.ask("spin(0.2), signal.signal(signal.SIGINT, signal.SIG_DFL)")
    terminal.type(CTRL_C)
    assert terminal.status() == 130
    assert not re.search(BAR, terminal.shown)
    assert termios.tcgetattr(terminal.descriptor) == modes
    assert is_complete()


@pytest.mark.parametrize("way", WAYS)
def test_ctrl_z_and_fg_stop_and_continue_a_launched_program(terminal, way):
    terminal.run(*flags(way), *puppet_command("busy"))
    pid = terminal.ask()
    for _ in range(2):
        await_samples()
        terminal.type(CTRL_Z)
        assert terminal.status() == 128 + signal.SIGTSTP
        wait_until(lambda: state(pid) in "Tt")
        terminal.type("fg\n")
        terminal.ask("spin(0.05)")
    terminal.type(CTRL_D)
    assert terminal.status() == 0
    assert is_complete()


@pytest.mark.parametrize("way", WAYS)
def test_an_attached_recording_shows_a_bar_and_ctrl_z_holds_only_pyprof(start, terminal, way):
    puppet = Puppet(start(*puppet_command("busy")))
    terminal.run("-T", 30, "-timeprofiler", *flags(way), "-a", puppet.pid)
    terminal.expect(BAR)
    await_samples()
    terminal.type(CTRL_Z)
    assert terminal.status() == 128 + signal.SIGTSTP
    puppet.ask("spin(0.2)")
    terminal.type("fg\n")
    terminal.expect(BAR)
    terminal.type(CTRL_C)
    terminal.expect(r"\r\x1b\[K")
    assert terminal.status() == 0
    assert is_complete()


def test_closing_the_terminal_keeps_the_data(terminal):
    terminal.run(*puppet_command("busy"))
    pid = terminal.ask()
    await_samples()
    terminal.hang_up()
    wait_until(lambda: os.path.exists("pyprof_0.summary"))
    assert has_ended(pid)
    assert is_complete()
