"""in_step_with_tick.py PERIOD_NS: by the wall clock, spends the first quarter of each period in `early`.

It prints that function's share of the turns, which all take equally long.
"""

import sys
import time

period_ns = int(sys.argv[1])


def count_until(end_ns):
    turns = 0
    while time.monotonic_ns() < end_ns:
        turns += 1
    return turns


def early(end_ns):
    return count_until(end_ns)


def late(end_ns):
    return count_until(end_ns)


early_turns = late_turns = 0
while time.process_time() < 1.8:
    for _ in range(20):
        start_ns = time.monotonic_ns() // period_ns * period_ns
        early_turns += early(start_ns + period_ns // 4)
        late_turns += late(start_ns + period_ns)
print(early_turns / (early_turns + late_turns))
