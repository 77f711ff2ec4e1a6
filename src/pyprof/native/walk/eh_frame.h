/* Finds a function's entry in .eh_frame. One thread owns each `struct eh_index`. */
#pragma once

#include "walk/cursor.h"
#include "walk/elf.h"

/* Where the sorted table of functions is: in .eh_frame_hdr, or built here for a file without one. */
struct eh_index {
    bool ready;
    uint64_t base, table, count;
    VECTOR(struct eh_entry { int32_t function, entry; }) built;
};

/* A function's entry (FDE) with the common entry (CIE) that it refers to. */
struct eh_function {
    uint64_t start, size;
    uint64_t code_alignment, data_alignment, return_register;
    uint8_t pointer_encoding;
    bool is_signal_frame, has_augmentation;
    struct cursor common_program, program;
    byte_vector common_bytes, bytes; /* kept between lookups, to save allocations */
};

bool eh_find(const struct elf *elf, struct eh_index *index, uint64_t address, struct eh_function *function);
uint64_t eh_read_pointer(struct cursor *cursor, uint8_t encoding);
