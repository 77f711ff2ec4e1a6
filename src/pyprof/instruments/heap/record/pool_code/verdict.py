"""Decides whether the code that asks for a block serves later requests from it."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pyprof.instruments.heap.record.pool_code.paths import MODEST_FUNCTION_BYTES, Call, Paths, Seen
from pyprof.instruments.heap.record.pool_code.values import NEW_BLOCK, STACK, Source, Unknown, Value, content

_MOST_STEPS = 25_000
_PAGE_BYTES = 4096
_HEADER_BYTES = 2 * _PAGE_BYTES
"""What a chunk may have beyond its nominal size, once rounded up to pages."""
_FIXED_BYTES = range(1 << 19, 1 << 40)
_ROUND_BYTES, _ROUND_SUM_BYTES = (1 << 16, 1000), (_PAGE_BYTES, 1000)


class Chunks(NamedTuple):
    """The sizes in which a pool grows."""

    fixed: frozenset[int]
    headers: frozenset[int]
    """What is added to a size that comes from the pool's own records: one that is a setting, or doubles."""

    def explain(self, size_bytes: int, blocks: int) -> bool:
        """A large request can get a block to itself, which is then rightly its line's."""
        if any(0 <= size_bytes // blocks - each <= _HEADER_BYTES for each in self.fixed):
            return True
        headers = self.headers | {each + -each % _PAGE_BYTES for each in self.headers}
        units = _ROUND_BYTES if blocks == 1 else _ROUND_SUM_BYTES
        return any((size_bytes - blocks * header) % unit == 0 for header in headers for unit in units)


class Verdict(NamedTuple):
    chunks: Chunks | None
    """None if it is no pool."""
    depth: int
    """Of the call whose function keeps the pool."""
    calls_read: int
    """Those further out make no difference. It is one more than there were, if they might."""
    steps: int
    """The instructions that were followed."""


def verdict_on(calls: Sequence[Call]) -> Verdict:
    """On the calls that led to an allocation, innermost first."""
    found, depth, steps = None, 0, 0
    for index, (library, address) in enumerate(calls):
        seen = Paths(calls[: index + 1], _MOST_STEPS - steps).follow()
        steps += seen.steps
        homes = {_without_index(place) for place, _ in seen.kept if NEW_BLOCK not in place.inside}
        cursors, chunks = set(_cursors(seen, homes)), _chunks(seen.sizes)
        if _replaces_a_block(seen, homes - cursors):
            return Verdict(None, 0, index + 1, steps)
        is_settled = not (seen.is_whole and seen.sizes)
        if seen.is_whole and (cursors or seen.asks_again):
            # A size that is only passed in may be fixed further out.
            depth = depth if found else index
            found, is_settled = chunks, bool(chunks.fixed or chunks.headers)
        elif seen.is_whole and not found and chunks.fixed and _splits_the_block(seen):
            found, depth = chunks._replace(headers=frozenset()), index
        # A large function is no mere wrapper. Its caller matters only if it seems to add a chunk.
        if len(library.function_at(address)) > MODEST_FUNCTION_BYTES:
            is_settled |= not (chunks.fixed or chunks.headers) or all(map(_results_in, homes))
        if is_settled:
            return Verdict(found, depth, index + 1, steps)
    return Verdict(found, depth, len(calls) + 1, steps)


def _results_in(address: Value) -> set[Unknown]:
    return {term for term in address.inside if term.source is Source.RESULT}


def _without_index(address: Value) -> Value:
    """The elements of an array count as one."""
    bases = frozenset(pair for pair in address.terms if pair[1] == 1)
    return address if bases == address.terms else Value(bases, -1)


def _comes_from(term: Unknown, homes: set[Value]) -> bool:
    if term.source is not Source.MEMORY:
        return False
    address = _without_index(term.inputs[0])
    # A vector's last element is written at its end, and read from before its end.
    is_last = address.offset < 0 and address.sole is not None and address.sole.source is Source.MEMORY
    return address in homes or (is_last and any(home.terms == address.terms for home in homes))


def _cursors(seen: Seen, homes: set[Value]) -> Iterator[Value]:
    """The words that a path with no allocation moves on, as it takes a piece from where blocks are kept."""
    for written, pointers in seen.spared if homes else ():
        for address, value in written.items():
            before = content(address)
            old = before.sole
            is_bumped = old in value.operands and value != before
            is_unlinked = (
                value.sole and value.sole.source is Source.MEMORY and value.sole.inputs[0].sole is old
            )
            if (is_bumped or is_unlinked) and any(
                old in each.operands and any(_comes_from(term, homes) for term in each.inside)
                for each in pointers - {value, address}
            ):
                yield _without_index(address)


def _replaces_a_block(seen: Seen, homes: set[Value]) -> bool:
    """A buffer that grows hands the block that it had to realloc, memcpy or free, and keeps no link to it."""
    homes = {home for home in homes if _results_in(home) <= seen.earlier}

    def has_old_block(values: set[Value]) -> bool:
        return any(each.sole and each.offset <= 0 and _comes_from(each.sole, homes) for each in values)

    return has_old_block(seen.passed) and not has_old_block(seen.linked)


def _splits_the_block(seen: Seen) -> bool:
    """It notes where the request's piece ends. The code that takes later pieces may have left no frame."""
    return any(_is_requested(pointer) for _, pointer in seen.kept)


def _is_requested(value: Value) -> bool:
    return any(
        term.source in (Source.CALLER, Source.RESULT)
        or (term.source is Source.MEMORY and term.inputs[0].sole is STACK)
        for term in value.operands
    )


def _chunks(sizes: set[Value]) -> Chunks:
    fixed = {size.offset for size in sizes if not size.terms}
    # A size may be rounded up to whole chunks, by a mask or by a division.
    masks = (term.inputs[-1] for size in sizes for term in size.operands if term.source is Source.MIXTURE)
    fixed.update(-mask.offset for mask in masks if not mask.terms)
    fixed.update(factor for size in sizes for term, factor in size.terms if term.source is Source.MIXTURE)
    return Chunks(
        frozenset(each for each in fixed if each in _FIXED_BYTES),
        frozenset(size.offset for size in sizes if size.terms and not _is_requested(size)),
    )
