# cython: language_level=3


def planted_hot(long seed, callback):
    cdef long number
    with nogil:
        for number in range(3000000):
            seed = (seed * 31 + number) % 1000003
    return seed + sum([callback(item) for item in range(50000)])
