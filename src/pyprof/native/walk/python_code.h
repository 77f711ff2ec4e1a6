/* A copy of what a code object says about itself. Never changed once made; any thread may hold one. */
#pragma once

#include <stdatomic.h>

#include "walk/python_build.h"

#define CODE_HEADER_BYTES 256

#define STRING_IS_COMPACT 8
#define ENDING_BYTES 64
#define REPORTED_TABLE_BYTES 2048u /* of the line table: enough to tell whether a text is the code's source */

enum { CODE_NAME, CODE_FILE, CODE_NAMES };

/* Where a str's last characters and its terminator are in the target, and a copy of them. */
struct ending {
    uint64_t address;
    uint32_t size;
    uint8_t bytes[ENDING_BYTES];
};

struct python_code {
    atomic_int references;
    uint32_t charged_bytes; /* to the allowance for long tables */
    uint64_t identity; /* a hash of the contents: equal code in two processes has the same */
    int32_t first_line;
    bool is_shim; /* one of the interpreter's own, which no traceback shows */
    uint64_t bytecode_size;
    struct ending endings[CODE_NAMES];
    uint32_t name_size, file_size, lines_size;
    uint32_t minor;         /* of the Python whose code it is, as in its layout */
    uint32_t handlers_size; /* of the exception table */
    bool has_bytecode;
    uint8_t header[CODE_HEADER_BYTES];
    uint8_t text[]; /* the name and the file in UTF-8, the line table, then any bytecode and exception table */
};

static inline size_t code_header_size(const struct python_layout *layout) {
    return MAX(layout->code_lines, layout->code_copies) + 8;
}

/* No field from here to the line table ever changes. From 3.12 one of them is a serial number. */
static inline size_t code_fixed_start(const struct python_layout *layout) {
    return layout->has_frame_objects ? layout->object_length : layout->code_first_line;
}

static inline uint64_t code_name_at(const struct python_layout *layout, const uint8_t *header, int which) {
    return load64(header + (which == CODE_NAME ? layout->code_name : layout->code_file));
}

/* Reads the code object that has this header, or returns NULL. */
struct python_code *code_read(pid_t tid, const struct python_layout *layout, const uint8_t *header);
/* Code that was compiled from a string, as a dataclass's methods are, is often named only by its function. This
 * gives that name to code that was just read at `address`. Returns the code, which may have moved. */
struct python_code *code_take_function_name(struct python_code *code, pid_t tid, const struct python_layout *layout,
                                            uint64_t address, uint64_t function);
/* Adds a str to `text`, in UTF-8. */
bool string_append(pid_t tid, const struct python_layout *layout, uint64_t string, byte_vector *text);
/* Adds the bytecode, as specialised as it is now, to code that was just read and that nobody else holds yet.
 * Returns the code, which may have moved. */
struct python_code *code_add_bytecode(struct python_code *code, pid_t tid, const struct python_layout *layout,
                                      uint64_t address);
/* Whether a header just read is still that of this code, and not of another at the same address. */
bool code_matches(const struct python_code *code, const struct python_layout *layout, const uint8_t *header);
/* For code whose header matches: whether its names end as they did. It reads only the names that are there now. */
bool code_keeps_names(const struct python_code *code, pid_t tid, const struct python_layout *layout);
/* The line of the instruction at a byte offset, or 0 if it has none. */
int32_t code_line(const struct python_code *code, int32_t offset);
void code_release(void *code);
/* A lone surrogate stands for a byte of a file name that was not UTF-8, and becomes that byte again. */
uint8_t *put_utf8(uint8_t *out, uint32_t point);

static inline const uint8_t *code_line_table(const struct python_code *code) {
    return code->text + code->name_size + code->file_size;
}

static inline const uint8_t *code_bytecode(const struct python_code *code) {
    return code->text + code->name_size + code->file_size + code->lines_size;
}

static inline struct python_code *code_hold(struct python_code *code) {
    atomic_fetch_add_explicit(&code->references, 1, memory_order_relaxed);
    return code;
}
