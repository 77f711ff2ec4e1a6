/* Registers and a copy of the stack in, native frames out. One thread owns a `struct unwinder`. */
#pragma once

#include "base/table.h"
#include "walk/cfi.h"
#include "walk/image.h"

#define MAX_NATIVE_FRAMES 8192

struct native_frame {
    struct image *image;     /* NULL in generated code */
    uint64_t address;        /* in the image; for a caller, inside its call instruction */
    uint64_t function_start; /* 0 where no unwind table says */
    uint64_t stack_end;      /* the frame's part of the stack lies below this */
};

enum unwound {
    UNWOUND_WHOLE,
    UNWOUND_TOO_DEEP,
    UNWOUND_OFF_STACK, /* a longer copy of the stack would have gone further */
    UNWOUND_STUCK,
};

struct unwinder {
    struct table rules;
    struct eh_function function;
    /* The caller may set these. */
    section_unpacker *unpack;
    struct generated_code { /* of a process whose JIT keeps to the C ABI, and never frees code */
        pid_t tid;          /* 0 for any other process */
        uint64_t space_serial;
    } generated;
    VECTOR(struct native_frame) frames; /* the result, innermost first */
};

enum unwound unwind(struct unwinder *unwinder, const address_space *space, struct registers registers,
                    const struct window *stack);
/* Adds to the frames that are there. The pc is a return address. */
enum unwound unwind_callers(struct unwinder *unwinder, const address_space *space, struct registers registers,
                            const struct window *stack);
void unwinder_free(struct unwinder *unwinder);
