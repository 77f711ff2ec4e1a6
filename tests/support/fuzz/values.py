"""Values that break careless readers, and a check that names have stayed text."""

import re

NUMBERS = [0, 1, 2, 3, -1, -2, 7, 99, 10**6, 10**9, 2**24, 2**31 - 1, 2**31, 2**32, 10**12, 10**15, 2**53]
NUMBERS += [10**18, 2**62, 2**63 - 1, -(10**9), -(2**31), -(2**62), -(2**63)]
WORDS = sorted({number % 2**64 for number in NUMBERS} | {8, 64, 4095, 4096, 2**17, 2**32 - 1, 2**36})

HOSTILE = "=Q\x1b]0;\x07\x9b\u202e</script><img src=Q>]]>'\"; --\r\nINJECTED:1\n[/b]{{7*7}}%s{0}\ufffe"
TEXTS = [
    HOSTILE,
    "",
    " ",
    "\0",
    "/",
    ".",
    "..",
    "(",
    "<",
    "::",
    "-1",
    "x" * 70_000,
    "a." * 3000,
    "<(" * 3000,
    "名😀",
]


def assert_is_text(output):
    """No part of HOSTILE acts on a terminal, or starts a line of its own."""
    found = re.search(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202e]|\r(?!\n)|^INJECTED", output, re.MULTILINE)
    assert not found, f"a name acts: {output[max(found.start() - 40, 0) : found.end() + 20]!r}"


def spoil_bytes(dice, whole):
    """Cuts, overwrites, repeats or removes a few parts."""
    spoilt = bytearray(whole)
    for _ in range(dice.choice([1, 1, 2, 8])):
        at, other = (dice.randrange(len(spoilt) + 1) for _ in range(2))
        size = dice.choice([1, 1, 2, 4, 64, 512])
        match dice.randrange(12):
            case 0:
                del spoilt[at:]
            case 1:
                del spoilt[at : at + size]
            case 2:
                spoilt[at:at] = spoilt[other : other + size] * dice.choice([1, 2000])
            case 3 | 4:
                spoilt[at : at + size] = spoilt[other : other + size]
            case _:
                spoilt[at : at + size] = dice.choice([dice.randbytes(size), bytes(size), b"\xff" * size])
    return bytes(spoilt)
