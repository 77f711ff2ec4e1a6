"""Takes the census of real interpreters that have been stopped for good, and their memory spoilt."""

import json
import os
import re
import signal
import struct

from pyprof.census.capture import census
from pyprof.census.json import json_of
from pyprof.census.text import text_of
from pyprof.remote.mappings import mappings_of
from support.dumps import started
from support.fuzz.objects import WORDS
from support.interpreters import WALKED, installed
from support.running import PROGRAMS

ROUNDS = 4
PAGE_WORDS = 512
CPU_SECONDS = 15 * ROUNDS
"""The input is a whole interpreter, and false containers may be read up to four times its size."""


def prepare(folder):
    return sorted(python for version, python in installed().items() if version in (*WALKED, "system"))


def spoil(dice, pid, words_per_page):
    """A word becomes an extreme number, a pointer to itself, or a neighbour, which is often a pointer."""
    pages = [at for each in mappings_of(pid) if each.is_private_data and each.size_bytes < 1 << 31
             for at in range(each.start, min(each.end, each.start + (40 << 20)), 8 * PAGE_WORDS)]  # fmt: skip
    with open(f"/proc/{pid}/mem", "r+b", buffering=0) as memory:
        for address in dice.sample(pages, len(pages) // dice.choice([2, 10, 50])):
            words = list(struct.unpack(f"{PAGE_WORDS}Q", os.pread(memory.fileno(), 8 * PAGE_WORDS, address)))
            for _ in range(words_per_page if any(words) else 0):
                at = dice.randrange(
                    dice.choice([8, PAGE_WORDS, PAGE_WORDS])
                )  # Allocators' headers come first.
                flipped = words[at] ^ 1 << dice.randrange(64)
                words[at] = dice.choice([dice.choice(WORDS), address + 8 * at, dice.choice(words), flipped])
            if any(words):
                os.pwrite(memory.fileno(), struct.pack(f"{PAGE_WORDS}Q", *words), address)


def trial(dice, pythons):
    print(python := dice.choice(pythons))
    with started(python, "-S", PROGRAMS / "holding.py") as child:
        child.send_signal(signal.SIGSTOP)
        os.waitpid(child.pid, os.WUNTRACED)
        for _ in range(ROUNDS):
            spoil(dice, child.pid, dice.choice([2, 10, 40]))
            found = census(child.pid)
            assert not re.search("[\x00-\x09\x0b-\x1f\x7f-\x9f]", text_of(found).encode().decode())
            assert json.loads(json_of(found))["processes"]
