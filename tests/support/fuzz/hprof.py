"""Spoils the text of Java's HPROF agent, and gives it to wherehot."""

from pathlib import Path

from support.fuzz import commands
from support.fuzz.values import NUMBERS, TEXTS, spoil_bytes

SOUND = """JAVA PROFILE 1.0.1, created Thu Jan  2 03:04:05 2025

THREAD START (obj=50000150, id = 200001, name="main", group="main")
TRACE 300001:
\tshop.Till.add(Till.java:10)
\tshop.Till.main(Till.java:3)
TRACE 300002: (thread=200001)
\tjava.lang.Object.wait(Native method)
\tshop.Till.<init>(Till.java:Unknown line)
SITES BEGIN (ordered by live bytes) Thu Jan  2 03:04:06 2025
SITES END
CPU SAMPLES BEGIN (total = 10) Thu Jan  2 03:04:06 2025
rank   self  accum   count trace method
   1 70.00% 70.00%       7 300001 shop.Till.add
   2 30.00% 100.00%      3 300002 java.lang.Object.wait
CPU SAMPLES END
"""
PARTS = [
    "10",
    "7",
    "300001",
    "300002",
    "shop.Till.add",
    "Till.java",
    "70.00%",
    "   1 ",
    "total",
    "(",
    ":",
    "\n",
]
RUNS = [" ", "1", "1 ", "%", "(", ":1", "(total ", "(a:1)", "\ta(b:1)\n"]
"""Long runs of these would show a pattern that backtracks."""


def prepare(folder):
    (folder / "sound.txt").write_text(SOUND)
    assert commands.check(["wherehot", ".*", folder / "sound.txt"]) == (0, "")


def trial(dice, _):
    text = SOUND
    for part in dice.sample(PARTS, dice.choice([0, 1, 1, 2, 3])):
        other = dice.choice([dice.choice(TEXTS), str(dice.choice(NUMBERS)), dice.choice(RUNS) * 60_000])
        print(repr(part), "becomes", repr(other[:30]))
        text = text.replace(part, other + part * dice.randrange(2), dice.choice([1, 2, 3]))
    data = text.encode(dice.choice(["utf-8"] * 4 + ["utf-8-sig", "utf-16"]))
    Path("java.hprof.txt").write_bytes(data if dice.randrange(2) else spoil_bytes(dice, data))
    commands.check(["wherehot", dice.choice([".*", "shop.Till.add"]), "java.hprof.txt"])
