"""What scripts/fuzz.py runs. A subject is a module with `prepare(folder)` and `trial(dice, prepared)`.

A trial starts in an empty directory, prints what it does, and raises if pyprof misbehaves.
"""
