"""Hands spoilt memory to the recorder's instruments, through their sockets, and reads the bundle.

This process is both the recorder and its target. The times in the memory differ from run to run.
"""

import contextlib
import copy
import mmap
import os
import socket
import time
from pathlib import Path
from types import SimpleNamespace

from pyprof.bundle import directory
from pyprof.bundle.model import Manifest
from pyprof.bundle.writer import Writer
from pyprof.instruments import catalog
from pyprof.native.sampler_events import Drained
from pyprof.recording.agent import settings as agent_settings
from pyprof.recording.instrument import RecordingContext
from pyprof.recording.plan import Launch, Plan
from pyprof.recording.target import Target
from pyprof.recording.tree import ProcessTree
from pyprof.recording.triggers import Trigger
from support.fuzz import commands
from support.fuzz.memories import captured
from support.fuzz.values import HOSTILE, WORDS
from support.puppets import rows

INSTRUMENTS = ("leaks", "calls", "coverage", "mpi", "spans")
FILLED = ["heap_sites", "call_sites", "coverage_line_counts", "coverage_branch_counts", "spans"]
"""Unless sound copies fill these tables, spoilt ones test nothing."""
_NOTHING = Drained(b"", b"", b"", b"", ())


class Recording:
    """The instruments with no sampler, and with nothing to catch their errors."""

    def __init__(self, context):
        self.context, self.parts = context, {}
        for kind in catalog.load(context.plan.instruments):
            self.make(kind)

    def make(self, kind):
        if kind not in self.parts:
            self.parts[kind] = kind(self.context, *map(self.make, kind.uses))
        return self.parts[kind]

    def call(self, *names):
        for name in names:
            for part in list(self.parts.values())[:: -1 if name in ("finish", "close") else 1]:
                getattr(part, name, lambda: None)(*[_NOTHING] * (name == "drain"))

    def tick(self):
        self.call("drain", "settle")


@contextlib.contextmanager
def recording(name="out", instruments=INSTRUMENTS):
    plan = Plan(Launch(("self",)), instruments, mpi_options=("verbose", "profile"), nonblocking=True)
    manifest, target = Manifest("0", directory.local_time(), "launch", instruments), Target()
    target.pid = os.getpid()
    # The clock starts early, so that the times in copied memory are inside the recording.
    with (
        directory.create(Path(), name, False, manifest) as bundle,
        contextlib.closing(Writer(bundle.path, 10**6, max(time.monotonic_ns() - 3600 * 10**9, 0))) as writer,
    ):
        needs = {name: catalog.load([name])[0].needs(plan) for name in instruments}
        tree = ProcessTree(writer, target)
        sampler = SimpleNamespace(
            cached_source=lambda pid, file: (b"", None), module_file=lambda pid, name: None
        )
        made = Recording(RecordingContext(plan, writer, tree, sampler, Trigger(perf=True), needs))
        try:
            yield made
            made.call("stop", "release_target", "drain", "settle", "finish")
            writer.finish(writer.now_ns())
        finally:
            made.call("close")


def door(is_agents):
    spans = f"pyprof-spans-{os.stat('/proc/self/ns/pid').st_ino}-{os.getpid()}-0"
    return f"\0{agent_settings.SOCKET_NAME if is_agents else spans}"


def offer(address, descriptor):
    with socket.socket(socket.AF_UNIX) as line:
        line.connect(address)
        socket.send_fds(line, [b"\0"], [descriptor])


def prepare(folder):
    return checked(captured(folder), FILLED)


def checked(memories, tables):
    for number, memory in enumerate(memories):  # It also loads the modules, for all trials.
        read(copy.deepcopy(memory), f"sound-{number}", lambda memory, descriptor: None)
    for table in tables:
        assert any(rows(f"SELECT * FROM {table}", bundle) for bundle in Path().glob("sound-*.dtps")), table
    return memories


def trial(dice, memories):
    print("memory", number := dice.randrange(len(memories)))
    memory = copy.deepcopy(memories[number])
    for part in memory.parts[memory.is_agents :]:
        if dice.randrange(3) == 0:
            part.size = dice.choice([mmap.PAGESIZE, 1 << 30, 4 << 30])
            print(f"piece {part.kind:#x} has {part.size} bytes")
    read(memory, "out", lambda memory, descriptor: _spoil(dice, memory, descriptor), dice.randrange(2))


def read(memory, name, spoil, spoil_late=False):
    memory.lay_out()
    with recording(name) as made, open(memory.file(), "rb") as file, mmap.mmap(file.fileno(), 1) as alive:
        if not spoil_late:
            spoil(memory, file.fileno())
        offer(door(memory.is_agents), file.fileno())
        before = os.fstat(file.fileno()).st_blocks
        made.tick()
        spoil(memory, file.fileno())
        made.tick()
        alive.close()
        made.tick()
        # Reading a hole through a mapping fills it, at the reader's expense.
        assert (os.fstat(file.fileno()).st_blocks - before) * 512 < 64 << 20
    for command in commands.WHOLE[:4]:
        status, said = commands.check(command, f"{name}.dtps")
        assert status == 0, said


def _spoil(dice, memory, descriptor):
    starts = [sum(part.size for part in memory.parts[:at]) for at in range(len(memory.parts))]
    for start, part in dice.choices(list(zip(starts, memory.parts, strict=True)), k=dice.choice([1, 2, 6])):
        pages = [(at, page) for at, page in sorted(part.pages.items()) if at < part.size] or [(0, b"")]
        if part.kind and dice.randrange(3) == 0:
            _spoil_column(dice, descriptor, start, pages)
        for _ in range(dice.choice([1, 3, 10, 40, 150])):
            at, page = pages[0] if dice.randrange(3) == 0 else dice.choice(pages)
            used = len(page.rstrip(b"\0")) + 16
            # Counts and sizes come first. The first eight bytes of all would only be refused.
            within = dice.randrange(min(used, dice.choice([64, 256, 4000])))
            size = dice.choice([1, 4, 4, 8, 8, 8])
            data = (dice.choice(WORDS) % 256**size).to_bytes(size, "little")
            if dice.randrange(12) == 0:
                data = dice.choice([HOSTILE.encode(), b"\xff" * 64, dice.randbytes(64), page[:96]])
            at = start + at + within - within % size
            if at >= 8:
                os.pwrite(descriptor, data, at)


def _spoil_column(dice, descriptor, start, pages):
    """One field of every row, whatever their size, so that sums grow too."""
    step, word = dice.choice([8, 16, 24, 32, 48, 64, 72, 96]), dice.choice([*WORDS, *[2**56 - 1] * 9])
    for at in range(dice.randrange(0, step, 8), pages[-1][0] + len(pages[-1][1].rstrip(b"\0")), step):
        if at < 1 << 17:
            os.pwrite(descriptor, word.to_bytes(8, "little"), start + at)
