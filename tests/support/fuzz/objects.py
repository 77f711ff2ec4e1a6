"""Dumps real interpreters, whose memory is spoilt on its way to the reader of Python objects."""

import contextlib
import json
import re
from unittest import mock

from pyprof.dump.capture import Dump
from pyprof.dump.json import json_of
from pyprof.dump.report import Report
from pyprof.dump.text import text_of
from pyprof.dump.waits import Waits
from pyprof.remote.memory import PAGE_BYTES, Memory
from pyprof.remote.values import MOST_CHARACTERS
from support.dumps import started
from support.interpreters import installed
from support.running import PROGRAMS

ROUNDS = 12
SCENARIOS = ("two_locks", "conditions", "by_hand", "context_managers", "process_locks", "unread_stderr")
WORDS = (
    0,
    1,
    3,
    8,
    255,
    1 << 20,
    1 << 31,
    1 << 40,
    1 << 63,
    (1 << 64) - 1,
    int.from_bytes(b"\x1b[2J\x9b\n\0\0"),
)


def prepare(folder):
    return sorted(installed().values())


def spoiling(dice, words_per_page):
    """A word becomes an extreme number, a pointer to itself, or a copy of a neighbour, which is often a
    pointer."""
    honest = Memory.of

    def memory_of(tid):
        memory = honest(tid)

        def read_page(address):
            page = bytearray(memory._read_page(address))
            words = memoryview(page).cast("Q")
            for _ in range(words_per_page if page else 0):
                at = dice.randrange(PAGE_BYTES // 8)
                flipped = words[at] ^ 1 << dice.randrange(64)
                words[at] = dice.choice([dice.choice(WORDS), address + 8 * at, dice.choice(words), flipped])
            return bytes(page)

        return Memory(read_page)

    return mock.patch.object(Memory, "of", memory_of)


def trial(dice, pythons):
    program = dice.choice([["variables.py"], ["hanging.py", dice.choice(SCENARIOS)]])
    print(python := dice.choice(pythons), *program)
    with started(python, "-S", PROGRAMS / program[0], *program[1:]) as child:
        for left in reversed(range(ROUNDS)):
            with spoiling(dice, dice.choice([2, 10, 40])), contextlib.closing(Dump(child.pid, True)) as dump:
                frames = (each for thread in dump.threads.values() for each in thread.variables if each)
                assert all(len(value) <= MOST_CHARACTERS for frame in frames for value in frame.values())
                if left:
                    Waits(dump)
                    continue
                report = Report(dump)
                assert not re.search("[\x00-\x09\x0b-\x1f\x7f-\x9f]", text_of(report).encode().decode())
                assert json.loads(json_of(report))["processes"]
