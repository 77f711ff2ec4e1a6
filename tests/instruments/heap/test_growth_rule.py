"""The rule for growth, on exact readings of known curves, whatever their rhythm."""

from itertools import pairwise

import pytest

from pyprof.bundle.model import Frame, Function, Kind
from pyprof.instruments.heap.growth import _growth
from pyprof.instruments.heap.tables import Change

MS = 1_000_000


def judged(held_at, every_ms):
    times_ms = range(0, 4000, every_ms)
    steps = [after - before for before, after in pairwise([0, *map(held_at, times_ms)])]
    changes = [Change(ms * MS, 1, 0, max(step, 0), step) for ms, step in zip(times_ms, steps, strict=True)]
    return _growth(Frame(Function(Kind.PYTHON, "f")), changes, [ms * MS for ms in times_ms], 1000 * MS)


@pytest.mark.parametrize("batch_ms", [250, 330, 500])
def test_batches_do_not_grow_whenever_they_are_read(batch_ms):
    for every_ms in range(80, 120):
        for phase_ms in range(0, batch_ms, 25):
            assert not judged(lambda ms, phase=phase_ms: (ms + phase) % batch_ms * 1000, every_ms), every_ms


def test_a_leak_beneath_batches_is_found():
    for every_ms in range(80, 120):
        growth = judged(lambda ms: ms % 250 * 1000 + ms * 500, every_ms)
        assert growth.bytes_per_second == pytest.approx(500_000, rel=0.15)


def among_churn(samples_kept):
    """Each reading has 16 samples of new blocks, and the level moves by so many samples."""
    step, times_ms = 1 << 16, range(0, 4000, 100)
    kept = [40, *(samples_kept(at) for at in range(1, len(times_ms)))]
    changes = [
        Change(ms * MS, 1, step, max(16, held) * step, held * step)
        for ms, held in zip(times_ms, kept, strict=True)
    ]
    return _growth(Frame(Function(Kind.PYTHON, "f")), changes, [ms * MS for ms in times_ms], 1000 * MS)


def test_a_line_that_keeps_a_little_of_all_that_it_allocates_grows():
    assert among_churn(lambda at: 1).bytes_per_second == pytest.approx(10 << 16, rel=0.05)


def test_a_level_that_wanders_as_far_does_not():
    assert not among_churn(lambda at: 5 if at % 2 else -3)
