/* Finds a function's entry in .eh_frame or .debug_frame. One thread owns each `struct eh_index`. */
#pragma once

#include "walk/cursor.h"
#include "walk/elf.h"

/* Where a section's sorted table of functions is: in .eh_frame_hdr, or built here for one that has none. */
struct eh_table {
    bool ready;
    uint64_t base, table, count;
    uint64_t debug_offset, debug_size; /* of .debug_frame in the file; it is not loaded, so `base` is not its own */
    byte_vector unpacked;              /* all of .debug_frame, if the file has it compressed */
    VECTOR(struct eh_entry { int32_t function, entry; }) built;
};

typedef bool section_unpacker(const struct elf *elf, const Elf64_Shdr *section, byte_vector *bytes);

struct eh_index {
    struct eh_table eh_frame, debug_frame;
    section_unpacker *unpack; /* without it, a compressed .debug_frame is not read */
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
void eh_index_free(struct eh_index *index);
uint64_t eh_read_pointer(struct cursor *cursor, uint8_t encoding);
