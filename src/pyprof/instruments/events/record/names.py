"""From an event's name, as perf spells it, to its encoding in perf_event_open(2)."""

import contextlib
import difflib
import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from pyprof.errors import UsageError
from pyprof.native.sampler_api import EventSpec
from pyprof.text import printable

DEVICES = Path("/sys/bus/event_source/devices")
HARDWARE, SOFTWARE, CACHE, RAW = 0, 1, 3, 4

# In the order of their numbers. The first name is the event's, and the others are aliases.
_HARDWARE = (
    "cycles cpu-cycles",
    "instructions",
    "cache-references",
    "cache-misses",
    "branches branch-instructions",
    "branch-misses",
    "bus-cycles",
    "stalled-cycles-frontend idle-cycles-frontend",
    "stalled-cycles-backend idle-cycles-backend",
    "ref-cycles",
)
_SOFTWARE = (
    "cpu-clock",
    "task-clock",
    "page-faults faults",
    "context-switches cs",
    "cpu-migrations migrations",
    "minor-faults",
    "major-faults",
    "alignment-faults",
    "emulation-faults",
)
_CACHES = ("L1-dcache", "L1-icache", "LLC", "dTLB", "iTLB", "branch", "node")
_ACCESSES = (("load", "loads"), ("store", "stores"), ("prefetch", "prefetches"))
_CONFIGS = ("config", "config1", "config2")


@dataclass(frozen=True)
class Event:
    name: str
    spec: EventSpec
    aliases: tuple[str, ...] = ()


@functools.cache
def known_events(devices: Path = DEVICES) -> tuple[Event, ...]:
    """Every event that has a name here, whether or not it opens."""
    events = [
        Event(name, EventSpec(kind, (number, 0, 0)), tuple(aliases))
        for kind, table in ((HARDWARE, _HARDWARE), (SOFTWARE, _SOFTWARE))
        for number, (name, *aliases) in enumerate(map(str.split, table))
    ]
    for cache, cache_name in enumerate(_CACHES):
        for access, (one, many) in enumerate(_ACCESSES):
            for result, name in enumerate((many, f"{one}-misses")):
                config = cache | access << 8 | result << 16
                events.append(Event(f"{cache_name}-{name}", EventSpec(CACHE, (config, 0, 0))))
    taken = {name.lower() for event in events for name in (event.name, *event.aliases)}
    for unit, name, spec in _listed_in_sysfs(devices):
        events.append(Event(f"{unit}/{name}/", spec, () if name.lower() in taken else (name,)))
        taken.add(name.lower())
    return tuple(events)


def split(text: str) -> list[str]:
    """Commas separate events, except between the slashes of one."""
    return [word.strip() for word in re.findall(r"(?:[^,/]|/[^/]*/?)+", text) if word.strip()]


def parse(word: str, devices: Path = DEVICES) -> Event:
    """Takes a name, an alias, rNNNN or UNIT/TERM=VALUE,.../, in any letter case, and then :u or :k."""
    base, level = word, None
    if modified := re.fullmatch(r"(.+?)(?::|(?<=/))([uk])", word, re.IGNORECASE):
        base, level = modified[1], modified[2].lower()
    event = _parse_base(base, devices)
    if not level:
        return event
    spec = event.spec._replace(exclude_kernel=level == "u", exclude_user=level == "k")
    return Event(f"{event.name}:{level}", spec)


def _parse_base(word: str, devices: Path) -> Event:
    by_name = {
        name.lower(): event for event in known_events(devices) for name in (event.name, *event.aliases)
    }
    if event := by_name.get(word.lower()):
        return event
    if raw := re.fullmatch(r"r(?:0x)?([0-9a-f]{1,16})", word.lower()):
        return Event(word.lower(), EventSpec(RAW, (int(raw[1], 16), 0, 0)))
    if (terms := re.fullmatch(r"([\w.-]+)/([^/]*=[^/]*)/", word.lower())) and (
        devices / terms[1] / "type"
    ).exists():
        try:
            return Event(word.lower(), _encode(devices / terms[1], terms[2]))
        except (OSError, ValueError):
            known = ", ".join(
                [*sorted(path.name for path in (devices / terms[1]).glob("format/*")), "config"]
            )
            raise UsageError(
                f"cannot encode the event {printable(word)}. Give numbers for: {known}."
            ) from None
    near = difflib.get_close_matches(word.lower(), by_name, 4, 0.5)
    hint = f" Did you mean {', '.join(dict.fromkeys(by_name[name].name for name in near))}?" if near else ""
    raise UsageError(
        f"there is no event {printable(word)}.{hint} pyprof -listpmcs lists those of this machine."
    )


def _listed_in_sysfs(devices: Path) -> Iterator[tuple[str, str, EventSpec]]:
    for path in sorted(devices.glob("*/events/*")):
        # A file with a suffix gives an event's unit or scale. Some events leave a term to the user.
        with contextlib.suppress(OSError, ValueError):
            if not path.suffix:
                yield path.parent.parent.name, path.name, _encode(path.parent.parent, path.read_text())


def _encode(unit: Path, terms: str) -> EventSpec:
    """A format file says which bits a term goes to, such as config:0-7,32-35."""
    configs = dict.fromkeys(_CONFIGS, 0)
    for term, _, text in (each.strip().partition("=") for each in terms.split(",")):
        value = int(text or "1", 0)
        place = f"{term}:0-63" if term in _CONFIGS else (unit / "format" / term).read_text()
        config, _, ranges = place.strip().partition(":")
        for first, _, last in (each.partition("-") for each in ranges.split(",")):
            width = int(last or first) - int(first) + 1
            configs[config] = configs.get(config, 0) | (value & (1 << width) - 1) << int(first)
            value >>= width
        if value or len(configs) > len(_CONFIGS):
            raise ValueError(term)
    return EventSpec(
        int((unit / "type").read_text()), (configs["config"], configs["config1"], configs["config2"])
    )
