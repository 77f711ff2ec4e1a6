"""Tells the large blocks with which a library enlarges a pool, by the function that asks for them.

Later requests are served from such a block unseen, so it says nothing of the line that was running. Small
blocks stay with their lines: each line then enlarges the pool about as often as it draws on it.
"""

import os
import re

from pyprof.bundle.model import Frame, Function, Kind
from pyprof.bundle.writer import Writer
from pyprof.instruments.heap.record.site_totals import Site

_LEAST_BLOCK_BYTES = 1 << 20
_INNERMOST_FRAMES = 6
_POOL = r"(?:pool|arena|slab|bump|bfc)_?(?:alloc(?:ator)?)?"
_GROWS = r"(?:grow|extend|expand|refill|(?:new|add)_?(?:block|chunk|region))"
_END = r"(?:_?(?:by|slow|locked|internal))?(?:$|[.(<]|::h)"
_ENLARGES = re.compile(rf"(?:{_POOL}(?:<.*>)?(?:_|::)?{_GROWS}|{_GROWS}_?{_POOL}){_END}", re.IGNORECASE)
_IN_LIBRARIES = f"""
    WITH RECURSIVE outward(parent, location, steps) AS (
        SELECT parent, location, 1 FROM stacks WHERE id = ?
        UNION ALL SELECT stacks.parent, stacks.location, steps + 1
        FROM outward JOIN stacks ON stacks.id = outward.parent WHERE steps < {_INNERMOST_FRAMES})
    SELECT name, CASE role WHEN 'plain' THEN path END FROM outward
    JOIN locations ON locations.id = location JOIN functions ON functions.id = function
    LEFT JOIN images ON images.id = image ORDER BY steps, depth DESC"""


def enlarges_pool(function: str) -> bool:
    return _ENLARGES.search(function) is not None


def stack_to_charge(writer: Writer, site: Site, stack: int) -> int:
    """The site's own stack, or one that names only the pool."""
    size_bytes, blocks = site.allocated
    if size_bytes < _LEAST_BLOCK_BYTES * max(blocks, 1):
        return stack
    for name, library in writer.db.execute(_IN_LIBRARIES, (stack,)).fetchall():
        if library is None:
            break
        if enlarges_pool(name):
            return writer.stack([Frame(Function(Kind.MARKER, f"[pool of {os.path.basename(library)}]"))])
    return stack
