/* The memory through which the timer trigger's samples leave a process. sampler/timer/ reads it, and trusts none of
 * it. It is one file: this header, then a ring of records whose size is a power of two. */
#pragma once

#include <stdatomic.h>

#include "walk/arch.h"
#include "walk/python_walk.h"

#define TIMER_HEADER_BYTES (64u << 10) /* a whole number of pages on every machine */
#define TIMER_MAX_RING_BYTES (64u << 20)
#define TIMER_MAX_WALKERS 256
#define TIMER_MAX_CODES 4096 /* that one walker has sent, before it begins afresh */
#define TIMER_MAX_ASKERS 64
#define TIMER_MAX_SHORT_CPUS 4
#define TIMER_CHANCE_INTERVALS 3       /* by which a thread's samples may be behind its clock */
#define TIMER_MOST_MISSED_INTERVALS 12 /* that one sample makes up for */
#define TIMER_FIRST_STACK_BYTES (128u << 10)
#define TIMER_MAX_STACK_BYTES (1u << 20)

/* Why a process has no timers. recording/sampler_warnings.py has the words for each. */
enum timer_end {
    TIMER_END_NONE,
    TIMER_END_SECCOMP,
    TIMER_END_SIGNAL,
    TIMER_END_SIGNAL_STACK,
    TIMER_END_HANDLER, /* another thread could be given one of the program's signals */
    TIMER_END_TRACED,
    TIMER_END_GO,
    TIMER_END_IO_URING,
    TIMER_END_NO_ROOM,
    TIMER_END_SILENT,  /* its samples fell far short of its CPU time */
    TIMER_END_IN_STEP, /* its work keeps step with the tick */
    TIMER_END_THREAD_POINTER,
    TIMER_END_BARE_HANDLER, /* one that can have no stand-in */
    TIMER_END_LIBC_THREAD,
    TIMER_END_UNWANTED,
};

struct timer_header {
    uint64_t start_ns;
    int32_t pid; /* in its own PID namespace */
    uint32_t is_forked;
    _Atomic uint32_t end;         /* an enum timer_end. Either side may set it */
    _Atomic uint32_t stack_bytes; /* the most to copy; the sampler raises it */
    _Atomic uint64_t dropped;     /* intervals whose sample found no room */
    /* While the sampler sets the first, only ticks in the kernel are sampled, and as many others as the second asks. */
    _Atomic uint32_t is_kernel_only;
    _Atomic int32_t wanted_samples;
    /* Intervals, which the next ticks there stand for too, one each. Below 0, as many of those ticks are left out. */
    _Atomic int32_t missed_in_kernel;
    _Atomic int32_t
        short_of_ticks[TIMER_MAX_ASKERS]; /* ids of threads, for sampler/timer/dither.c, which clears them */
    /* Of the short threads that have ended: all their CPU time, the last one's creator, and one more than their CPUs. */
    _Atomic uint64_t short_ns;
    _Atomic int32_t short_creator, short_cpus[TIMER_MAX_SHORT_CPUS];
    /* Where the records begin, in the lower half, and end. They are one word so that a writer can move an empty
     * ring back to its start, and only the first pages are ever touched. The reader zeroes what it has taken. */
    _Alignas(64) _Atomic uint64_t span;
};

/* It is followed by `code_count` struct timer_code, by `frame_count` struct python_frame that each have their code's
 * identity in place of a pointer, and by the stack. Each part is a whole number of words. */
struct timer_record {
    _Atomic uint32_t size; /* 0 until it is all written */
    int32_t tid;           /* 0 for padding, which has only these two fields */
    uint64_t taken_ns, python_state;
    uint32_t weight, span, walker, code_count, frame_count, stack_size;
    uint8_t python_result, is_collecting;
    uint8_t is_own_work;   /* the thread was inside the agent */
    uint8_t forgets_codes; /* those that this walker has sent before */
    struct registers registers;
};

/* A code object that this walker has not sent yet. A struct python_code of this size follows. */
struct timer_code {
    uint64_t size;
};

static inline size_t in_words(size_t size) { return (size + 7) & ~(size_t)7; }

static inline uint64_t code_size(const struct python_code *code) {
    uint64_t size = sizeof *code + (uint64_t)code->name_size + code->file_size + code->lines_size;
    return code->has_bytecode ? size + (uint32_t)code->bytecode_size + code->handlers_size : size;
}
