"""The hot function is Cython's. It releases the GIL, and calls back into Python."""

import kernel
import planted

for seed in range(80):
    with planted.timed():
        result = kernel.planted_hot(seed, lambda item: item % 7)
    print(result)
