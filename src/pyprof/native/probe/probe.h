/* What the probe and the agent agree on. Programs keep the probe that they were linked with, so a change here
 * takes a new PROBE_NOTE_TYPE. */
#pragma once

/* An ELF note whose value is the distance, in 32 bits, from itself to the file's `struct probe_listener *`. */
#define PROBE_NOTE_NAME "pyprof"
#define PROBE_NOTE_TYPE 1
/* The next 32 bits are the distance from there to the probe's function. */
#define PROBE_NOTE_BYTES 8

struct probe_listener {
    /* The caller's return address, stack pointer and frame pointer. */
    void (*visit)(struct probe_listener *listener, void *returns_to, void *stack, void *frame);
};
