"""Reads the CPU samples of a text file from Java's HPROF agent."""

import codecs
import io
import os
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from pyprof import progress
from pyprof.errors import PyprofError
from pyprof.text import printable

_HEADER = "JAVA PROFILE"
_SAMPLES = "CPU SAMPLES"
_REMEDY = "Profile with -agentlib:hprof=cpu=samples,format=a"
_TRACE = re.compile(r"TRACE\s+([0-9]{1,18}):")
_SECTION = re.compile(r"(CPU SAMPLES|CPU TIME|SITES|HEAP DUMP|MONITOR TIME|MONITOR DUMP)(?: \(ms\))? BEGIN")
_TOTAL = re.compile(r"\(total\s*=\s*([0-9]{1,18})\)")
_ROW = re.compile(r"[0-9]+\s[^%]+%[^%]+%\s*([0-9]{1,18})\s+([0-9]{1,18})(?:\s|$)")
_FRAME = re.compile(r"([^(]+)\((.*:(?:[0-9]+|Unknown line))\)")


@dataclass(frozen=True)
class HprofSamples:
    total: int
    """As the file states it. The rows add up to less, since the agent leaves out the rarest traces."""
    frames: dict[int, tuple[str, str]]
    """By number, a method and its location. A frame with no line, such as a native method's, is not here."""
    stacks: list[tuple[list[int], int]]
    """Each sampled trace's frames, innermost first, and its count."""
    notes: list[str]


def read_hprof(path: Path) -> HprofSamples:
    name = printable(str(path))
    try:
        with path.open("rb") as file:
            head = file.peek(256)[:256]
            if not head:
                raise PyprofError(f"{name} is empty. Copy it again, after the JVM has exited.")
            wide = head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
            if b"\0" in head and not wide:
                if head.startswith(_HEADER.encode()):
                    raise PyprofError(f"{name} is a binary HPROF heap dump, not text. {_REMEDY}")
                raise _foreign(name)
            parser = _Parser(name)
            size_bytes = os.fstat(file.fileno()).st_size if file.seekable() else 0
            text = io.TextIOWrapper(file, "utf-16" if wide else "utf-8-sig", "backslashreplace")
            with progress.step("reading", size_bytes, file.raw.tell):
                parser.read(text)
    except OSError as error:
        raise PyprofError(f"cannot read {name}: {error.strerror}. Check the path.") from error
    return parser.result()


def _foreign(name: str) -> PyprofError:
    return PyprofError(
        f"{name} is neither a bundle nor HPROF text. Name a .dtps directory, or a java.hprof.txt file."
    )


class _Parser:
    """A file has a section for each dump that the JVM was asked for. They are summed."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._has_header = False
        self._traces: dict[int, list[int]] = {}
        self._frame_numbers: dict[str, int] = {}
        self._counts: Counter[int] = Counter()
        self._total = 0
        self._sections: set[str] = set()
        self._open_section: str | None = None

    def read(self, lines: Iterable[str]) -> None:
        trace: list[int] | None = None
        frame_numbers = self._frame_numbers
        for number, line in enumerate(lines, 1):
            # Nearly every line is a frame that was seen before.
            if trace is not None and (frame := frame_numbers.get(line)) is not None:
                trace.append(frame)
                continue
            if not (text := line.strip()):
                continue
            if self._open_section:
                self._take_in_section(text, number, is_whole=line.endswith("\n"))
            elif text.startswith("TRACE") and (match := _TRACE.match(text)):
                trace = self._traces[int(match[1])] = []
            elif " BEGIN" in text and (match := _SECTION.match(text)):
                trace = None
                self._begin(match[1], text, number, is_whole=line.endswith("\n"))
            elif trace is not None:
                trace.append(frame_numbers.setdefault(line, len(frame_numbers)))
            elif text.startswith(_HEADER):
                self._has_header = True

    def result(self) -> HprofSamples:
        name = self._name
        if not (self._has_header or self._traces or self._sections):
            raise _foreign(name)
        if self._open_section == _SAMPLES:
            raise PyprofError(
                f"{name} is cut short: it ends inside its {_SAMPLES} section. Copy the whole file again, "
                "after the JVM has exited."
            )
        notes = []
        if _SAMPLES not in self._sections:
            notes.append(f"{name} adds nothing, since it has no {_SAMPLES} section: {self._why_none()}")
        elif self._open_section:
            notes.append(f"{name} is cut short inside its {self._open_section} section, after the samples.")
        if lost := sum(count for trace, count in self._counts.items() if trace not in self._traces):
            notes.append(f"{name} has no TRACE record for {lost:,} of its samples, which match nothing.")
        stacks = [(self._traces.get(trace, []), count) for trace, count in self._counts.items()]
        sampled = set[int]().union(*(numbers for numbers, _ in stacks))
        frames = {
            number: (match[1], match[2])
            for line, number in self._frame_numbers.items()
            if number in sampled and (match := _FRAME.fullmatch(line.strip()))
        }
        return HprofSamples(self._total, frames, stacks, notes)

    def _why_none(self) -> str:
        if "CPU TIME" in self._sections:
            return f"it was made with cpu=times, whose CPU TIME section counts calls. {_REMEDY}"
        if self._sections and not self._open_section:
            return f"it holds only {' and '.join(sorted(self._sections))}. {_REMEDY}"
        return "it is cut short, or the JVM had not exited. The samples come last, so copy it again."

    def _begin(self, section: str, text: str, number: int, is_whole: bool) -> None:
        self._sections.add(section)
        self._open_section = section
        if section == _SAMPLES and is_whole:
            if not (total := _TOTAL.search(text)):
                raise self._damaged(number, "has no total")
            self._total += int(total[1])

    def _take_in_section(self, text: str, number: int, is_whole: bool) -> None:
        if text.endswith(" END") and text.startswith(self._open_section or ""):
            self._open_section = None
        elif self._open_section == _SAMPLES and is_whole and not text.startswith("rank"):
            if not (row := _ROW.match(text)):
                raise self._damaged(number, f"is not a row of {_SAMPLES}")
            self._counts[int(row[2])] += int(row[1])

    def _damaged(self, number: int, flaw: str) -> PyprofError:
        return PyprofError(f"{self._name} is damaged or cut short: line {number} {flaw}. Copy it again.")
