/* The memory that the BPF programs share with each other and with the sampler. */
#pragma once

#include "walk/arch.h"
#include "walk/python_walk.h"

/* The start of the kernel's struct pt_regs, which is also that of struct user_regs_struct. */
#ifdef __x86_64__
enum { SAVED_REGISTERS = 21, SAVED_PC = 16, SAVED_SP = 19 };
#else
enum { SAVED_REGISTERS = 34, SAVED_PC = 32, SAVED_SP = 31 };
#endif

/* The verifier follows every turn of a loop, so the loop over frames is short, and its program then calls itself, as
 * often as the kernel lets it. That also bounds the time in an interrupt. The collector takes deeper stacks. */
#define FRAMES_PER_CALL 36
#define MAX_COPIED_FRAMES (30 * FRAMES_PER_CALL)
#define MAX_GUARDS 3
#define KERNEL_STACK_BYTES (127 * 8)

/* Whose sample a snapshot is. */
struct subject {
    uint32_t pid, tid; /* in pyprof's PID namespace */
    uint64_t space_serial;
    uint64_t state, owner; /* as in struct python_state */
    uint64_t program;      /* the slot of the one that follows its frames; 0 if it runs no Python */
};

/* In the map of threads, by the kernel's ids of the process and the thread. */
struct thread_entry {
    struct subject subject;
    uint64_t stack_end;
    /* The entry holds only while each of these words of the target has its value. They end at address 0. */
    struct guard {
        uint64_t address, mask, value;
    } guards[MAX_GUARDS];
};

struct code_key {
    uint64_t space_serial, address;
};

/* In the map of code objects. */
struct code_entry {
    uint64_t id, fingerprint;
    struct {
        uint64_t address, size;
    } endings[CODE_NAMES];
};

/* What a fingerprint is taken of. The endings count only to 3.11, where code has no serial number. */
struct code_copy {
    uint8_t header[CODE_HEADER_BYTES], endings[CODE_NAMES][ENDING_BYTES];
};

/* Every record in a ring starts so. This alone is a note that an unknown thread's sample was handed over. */
struct record {
    uint64_t time_ns;
    uint32_t size, tag; /* the tag and the CPU together name the perf event */
    uint64_t kernel_id; /* only in such a note */
};

/* A whole sample. Then come: the kernel's stack, if asked for; the thread's stack, padded to whole words; and, if it
 * runs Python, its thread state and its frames. */
struct snapshot_record {
    struct record record;
    struct subject subject;
    uint64_t period, stack_bytes;
    uint32_t in_kernel, kernel_stack_bytes;
    uint64_t registers[SAVED_REGISTERS];
};

struct copied_frame {
    uint64_t address;
    uint64_t code_id;  /* 0 for the entry frame of an interpreter loop */
    uint64_t bytecode; /* the address of the thread's own copy, if it runs one */
    uint8_t bytes[];
};

static inline size_t padded_to_words(size_t size) { return (size + 7) & ~(size_t)7; }

static inline size_t copied_frame_size(const struct python_layout *layout) {
    return sizeof(struct copied_frame) + padded_to_words(layout->frame_size);
}

/* Before 3.13 the outermost cframe is in the thread state, within its first 360 bytes. */
static inline size_t copied_state_size(const struct python_layout *layout) {
    return layout->cframe_previous ? 360 : padded_to_words(layout->thread_native_id + 8);
}

/* One for each CPU. The positions only grow. A record is never split: one that starts near the end runs on into the
 * spare bytes after it. */
struct snapshot_ring {
    _Alignas(64) uint64_t head;
    _Alignas(64) uint64_t tail;
    _Alignas(64) uint8_t data[];
};

/* In the map of CPUs: what one program leaves for the next, during one sample. */
struct cpu_state {
    uint32_t ring; /* its index plus one */
    uint32_t tag;
    uint64_t size, room; /* of the record: so far, and at most */
    uint64_t stack_start, stack_bytes;
    uint64_t frame;       /* the next to copy; 0 before the first */
    uint64_t is_anchored; /* the thread state has been seen to run on this stack */
    struct code_key code; /* the last that was recognised, */
    uint64_t code_id, ending_addresses[CODE_NAMES];
    struct code_copy copy; /* and what was read of it */
};

#define MAX_PROGRAMS 16
#define SAMPLE_PROGRAM 0 /* the other slots have one for each layout of CPython */

struct maps {
    int cpus, rings, threads, codes, programs;
    size_t ring_bytes;         /* a power of two */
    size_t kernel_stack_bytes; /* in each snapshot */
};

static inline size_t max_record_bytes(const struct maps *maps) { return maps->ring_bytes / 2; }

/* A page more than a record can use, so that the verifier is sure of it. */
static inline size_t ring_stride(const struct maps *maps) {
    return maps->ring_bytes + max_record_bytes(maps) + PAGE_BYTES;
}

/* sample_program.c and frames_program.c. They return a descriptor, or a negative errno. */
int load_event_program(const struct maps *maps, uint32_t tag);
int load_sample_program(const struct maps *maps, bool serves_kernel_mode);
int load_frames_program(const struct maps *maps, const struct python_layout *layout);
/* What the frames program computes while this code is at its address. */
uint64_t fingerprint_of(const struct python_code *code, const struct python_layout *layout);
