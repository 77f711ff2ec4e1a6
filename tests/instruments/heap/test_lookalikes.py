"""The agent knows a stack again without unwinding it. It must not take one for another."""

import pytest

from support.heap import recorded


@pytest.mark.parametrize("frame_pointers", ["-fomit-frame-pointer", "-fno-omit-frame-pointer"])
def test_stacks_with_one_depth_and_one_innermost_call_are_told_apart(build, frame_pointers):
    heap = recorded("-leaks", build("heap_lookalikes.c", "-O2", frame_pointers))
    assert heap.by_prefix("allocated", "by_") == {
        "by_left": 100_000,
        "by_right": 200_000,
        "by_detour": 300_000,
    }
    assert heap.bytes("allocated", "main", "skip", "take") == 700_000
