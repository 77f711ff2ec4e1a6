"""Checks for the values of flags. Each raises ValueError with the cause and the remedy."""

import re
from pathlib import Path

ALL = "all"


def word(text: str) -> str:
    if not text:
        raise ValueError("it is empty.")
    return text


def count(text: str) -> int:
    if not re.fullmatch("[0-9]{1,18}", text) or not int(text):
        raise ValueError(f"'{text}' is not a count. Give a whole number from 1 up.")
    return int(text)


def percent(text: str) -> float:
    if not re.fullmatch(r" *\+?([0-9]{1,9}\.?[0-9]*|\.[0-9]+) *%? *", text):
        raise ValueError(f"'{text}' is not a percentage. Give a number from 0 up, such as 5 or 2.5.")
    return float(text.replace("%", ""))


def size_bytes(text: str) -> int:
    """From 1 byte to 1 GiB. A unit of K, M or G is a power of 1024, however it is spelt."""
    match = re.fullmatch(r"\s*([0-9]{1,12}(?:\.[0-9]+)?) ?(?:([kmg])i?)?b?\s*", text.lower())
    if not match or not 1 <= (size := float(match[1]) * (1 << 10 * " kmg".index(match[2] or " "))) <= 2**30:
        raise ValueError(f"'{text}' is not a size from 1 byte to 1G. Give one such as 4096, 64K or 1.5M.")
    return round(size)


def path(text: str) -> Path:
    return Path(word(text))


def basename(text: str) -> str:
    if "/" in word(text):
        folder, _, name = text.rpartition("/")
        raise ValueError(
            f"'{text}' has a slash, but -o takes only a name. "
            f"Give the directory with -d: -d {folder or '/'} -o {name or 'NAME'}"
        )
    return text


def process_id(text: str) -> str:
    if not re.fullmatch("[0-9]{1,18}", text):
        raise ValueError(f"'{text}' is not a number. Give a process's ID (0 is the target) or its pid.")
    return str(int(text))


def process_id_or_all(text: str) -> str:
    if text.lower() == ALL:
        return ALL
    try:
        return process_id(text)
    except ValueError:
        raise ValueError(f"'{text}' is not a process's ID (0 is the target), a pid, or {ALL}.") from None
