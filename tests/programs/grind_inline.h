static inline __attribute__((always_inline)) unsigned long stir(unsigned long value) {
    return (value * value * 6364136223846793005UL + (value >> 7)) | 1;
}

/* Its lines are in this file, and its code in the unit that includes it. */
static __attribute__((noinline, unused)) unsigned long from_header(unsigned long value) {
    for (int i = 0; i < 200000; i++) value = stir(value);
    return value;
}
