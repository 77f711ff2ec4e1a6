"""Tells the large blocks with which a library enlarges a pool, by the code that asks for them.

Later requests are served from such a block unseen, so it says nothing of the line that was running. Small
blocks stay with their lines: each line then enlarges the pool about as often as it draws on it.
"""

import contextlib
import os
import re
from typing import TYPE_CHECKING, NamedTuple

from pyprof.bundle.model import Frame, Function, Kind
from pyprof.bundle.writer import Writer
from pyprof.instruments.heap.record.site_totals import Site
from pyprof.recording.agent.session import AgentSession
from pyprof.symbols.elf import ElfError, ElfFile

if TYPE_CHECKING:
    from pyprof.instruments.heap.record.pool_code.verdict import Verdict

_LEAST_BLOCK_BYTES = 1 << 20
_INNERMOST_FRAMES = 6
_MOST_STEPS = 600_000
"""Instructions that are followed in one recording."""
_POOL = r"(?:pool|arena|slab|bump|bfc)_?(?:alloc(?:ator)?)?"
_GROWS = r"(?:grow|extend|expand|refill|(?:new|add)_?(?:block|chunk|region))"
_END = r"(?:_?(?:by|slow|locked|internal))?(?:$|[.(<]|::h)"
_ENLARGES = re.compile(rf"(?:{_POOL}(?:<.*>)?(?:_|::)?{_GROWS}|{_GROWS}_?{_POOL}){_END}", re.IGNORECASE)
_IN_LIBRARIES = f"""
    WITH RECURSIVE outward(parent, location, steps) AS (
        SELECT parent, location, 1 FROM stacks WHERE id = ?
        UNION ALL SELECT stacks.parent, stacks.location, steps + 1
        FROM outward JOIN stacks ON stacks.id = outward.parent WHERE steps < {_INNERMOST_FRAMES})
    SELECT name, CASE role WHEN 'plain' THEN path END, image, address, depth FROM outward
    JOIN locations ON locations.id = location JOIN functions ON functions.id = function
    LEFT JOIN images ON images.id = image ORDER BY steps, depth DESC"""


def enlarges_pool(function: str) -> bool:
    return _ENLARGES.search(function) is not None


class _Call(NamedTuple):
    path: str
    image: int
    address: int


class PoolGrowth:
    """One serves all the processes of a recording."""

    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._verdicts: dict[tuple[_Call | None, ...], Verdict | None] = {}
        """By the innermost calls that decide them. None stands for the end of the native frames."""
        self._steps = 0

    def library_of(self, session: AgentSession, site: Site) -> str | None:
        """The name of the one whose pool the site enlarges, to judge by its blocks so far."""
        size_bytes, blocks = site.allocated
        if not blocks or size_bytes < _LEAST_BLOCK_BYTES * blocks:
            return None
        calls: list[_Call] = []
        rows = self._writer.db.execute(_IN_LIBRARIES, (session.stack(site.stack),)).fetchall()
        for name, path, image, address, depth in rows:
            if path is None:
                break
            if enlarges_pool(name):
                return os.path.basename(str(path))
            if not depth:
                calls.append(_Call(path, image, address))
        verdict = self._verdict(session, calls)
        if not verdict or not verdict.chunks or not verdict.chunks.explain(size_bytes, blocks):
            return None
        return os.path.basename(calls[verdict.depth].path)

    def stack_of(self, library: str) -> int:
        return self._writer.stack([Frame(Function(Kind.MARKER, f"[inferred pool of {library}]"))])

    def _verdict(self, session: AgentSession, calls: list[_Call]) -> "Verdict | None":
        key = (*calls, None)
        for count in range(1, len(key) + 1):
            if key[:count] in self._verdicts:
                return self._verdicts[key[:count]]
        verdict = _read_code(session, calls) if calls and self._steps < _MOST_STEPS else None
        self._steps += verdict.steps if verdict else 0
        self._verdicts[key[: verdict.calls_read] if verdict else key] = verdict
        return verdict


def _read_code(session: AgentSession, calls: list[_Call]) -> "Verdict | None":
    from pyprof.instruments.heap.record.pool_code.library import Library
    from pyprof.instruments.heap.record.pool_code.paths import Call
    from pyprof.instruments.heap.record.pool_code.values import forget_unknowns
    from pyprof.instruments.heap.record.pool_code.verdict import verdict_on

    libraries: dict[int, Library] = {}
    readable = []
    with contextlib.ExitStack() as cleanup, contextlib.suppress(ElfError):
        cleanup.callback(forget_unknowns)
        for _, image, address in calls:
            if image not in libraries:
                mapped = session.places.library_of_image(image)
                if not mapped or not (file := mapped.open()):
                    break
                if (elf := ElfFile(cleanup.enter_context(file))).build_id != mapped.image.build_id:
                    break
                libraries[image] = Library(elf)
            if not libraries[image].function_at(address):
                break
            readable.append(Call(libraries[image], address))
        return verdict_on(readable)
    return None
