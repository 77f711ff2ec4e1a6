/* A copy of what a code object says about itself. Never changed once made; any thread may hold one. */
#pragma once

#include <stdatomic.h>

#include "walk/python_build.h"

#define CODE_HEADER_BYTES 256

struct python_code {
    atomic_int references;
    uint32_t charged_bytes; /* to the allowance for long tables */
    uint64_t identity; /* a hash of the contents: equal code in two processes has the same */
    int32_t first_line;
    bool is_shim; /* one of the interpreter's own, which no traceback shows */
    uint64_t bytecode_size;
    uint64_t name_address; /* where the name's first characters are in the target, and a copy of them */
    uint8_t name_start[64];
    uint32_t name_start_size;
    uint32_t name_size, file_size, lines_size;
    uint32_t minor;         /* of the Python whose code it is */
    uint32_t handlers_size; /* of the exception table */
    bool has_bytecode;
    uint8_t header[CODE_HEADER_BYTES];
    uint8_t text[]; /* the name and the file in UTF-8, the line table, then any bytecode and exception table */
};

static inline size_t code_header_size(const struct python_layout *layout) {
    return MAX(layout->code_lines, layout->code_copies) + 8;
}

/* Reads the code object that has this header, or returns NULL. */
struct python_code *code_read(pid_t tid, const struct python_layout *layout, const uint8_t *header);
/* Adds the bytecode, as specialised as it is now, to code that was just read and that nobody else holds yet.
 * Returns the code, which may have moved. */
struct python_code *code_add_bytecode(struct python_code *code, pid_t tid, const struct python_layout *layout,
                                      uint64_t address);
/* Whether a header just read is still that of this code, and not of another at the same address. */
bool code_matches(const struct python_code *code, const struct python_layout *layout, const uint8_t *header);
/* For code whose header matches: whether the name starts as it did. It reads nothing but the name that is there now. */
bool code_keeps_name(const struct python_code *code, pid_t tid, const struct python_layout *layout);
/* The line of the instruction at a byte offset, or 0 if it has none. */
int32_t code_line(const struct python_code *code, int32_t offset);
void code_release(void *code);

static inline const uint8_t *code_bytecode(const struct python_code *code) {
    return code->text + code->name_size + code->file_size + code->lines_size;
}

static inline struct python_code *code_hold(struct python_code *code) {
    atomic_fetch_add_explicit(&code->references, 1, memory_order_relaxed);
    return code;
}
