"""Finds the commonest words in Python's own library. One line of it is needlessly slow: profile it to see."""

import re
import sysconfig
import zlib
from collections import Counter
from pathlib import Path


def read_library() -> str:
    files = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    return "\n".join(file.read_text(errors="replace") for file in files[:40])


def words_of(text: str) -> list[str]:
    return re.findall(r"[a-z]{4,}", text.lower())


def distinct(words: list[str]) -> list[str]:
    seen = []
    for word in words:
        if word not in seen:
            seen.append(word)
    return seen


def main() -> None:
    text = read_library()
    words = words_of(text)
    commonest = ", ".join(word for word, _ in Counter(words).most_common(5))
    print(f"{len(distinct(words)):,} distinct words; the commonest are {commonest}")
    print(f"the text compresses to {len(zlib.compress(text.encode(), 9)) / len(text):.0%} of its size")


if __name__ == "__main__":
    main()
