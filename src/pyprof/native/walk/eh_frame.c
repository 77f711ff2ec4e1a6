/* The format is that of the Linux Standard Base, "Exception Frames". Allocates; takes no lock. */
#include "walk/eh_frame.h"

#define MAX_ENTRY_BYTES (1u << 20)
#define MAX_FUNCTIONS (4u << 20)

enum { ENCODING_SDATA4 = 0x0b, ENCODING_PCREL = 0x10, ENCODING_DATAREL = 0x30 };

uint64_t eh_read_pointer(struct cursor *cursor, uint8_t encoding) {
    uint64_t base = (encoding & 0x70) == ENCODING_PCREL ? cursor_address(cursor) : 0;
    switch (encoding & 0x0f) {
    case 0x00: case 0x04: case 0x0c: return base + read_unsigned(cursor, 8);
    case 0x01: return base + read_uleb(cursor);
    case 0x02: return base + read_unsigned(cursor, 2);
    case 0x03: return base + read_unsigned(cursor, 4);
    case 0x09: return base + read_sleb(cursor);
    case 0x0a: return base + read_signed(cursor, 2);
    case 0x0b: return base + read_signed(cursor, 4);
    }
    cursor->failed = true;
    return 0;
}

/* The body of the entry at an address: all that follows its length. */
static bool read_entry(const struct elf *elf, uint64_t address, byte_vector *bytes, struct cursor *cursor) {
    uint32_t size = 0;
    elf_read(elf, address, &size, sizeof size);
    if (size < 4 || size > MAX_ENTRY_BYTES) return false;
    RESERVE(bytes, size);
    *cursor = cursor_over(bytes->items, size, address + 4);
    return elf_read(elf, address + 4, bytes->items, size) == size;
}

static bool read_common(const struct elf *elf, uint64_t address, struct eh_function *function) {
    struct cursor *cursor = &function->common_program;
    if (!read_entry(elf, address, &function->common_bytes, cursor) || read_unsigned(cursor, 4)) return false;
    uint64_t version = read_unsigned(cursor, 1);
    const uint8_t *letters = cursor->at;
    while (read_unsigned(cursor, 1)) {}
    function->code_alignment = read_uleb(cursor);
    function->data_alignment = read_sleb(cursor);
    function->return_register = version == 1 ? read_unsigned(cursor, 1) : read_uleb(cursor);
    function->pointer_encoding = 0;
    function->is_signal_frame = false;
    if (cursor->failed) return false;
    if (!(function->has_augmentation = *letters == 'z')) return !*letters;

    uint64_t size = read_uleb(cursor);
    struct cursor data = *cursor;
    while (*++letters) {
        if (*letters == 'R') function->pointer_encoding = read_unsigned(&data, 1);
        if (*letters == 'P') eh_read_pointer(&data, read_unsigned(&data, 1));
        if (*letters == 'L') read_unsigned(&data, 1);
        if (*letters == 'S') function->is_signal_frame = true;
    }
    return cursor_skip(cursor, size) && !data.failed;
}

static bool read_function(const struct elf *elf, uint64_t address, struct eh_function *function) {
    struct cursor *cursor = &function->program;
    if (!read_entry(elf, address, &function->bytes, cursor)) return false;
    uint64_t back = read_unsigned(cursor, 4);
    if (!back || !read_common(elf, address + 4 - back, function)) return false;
    function->start = eh_read_pointer(cursor, function->pointer_encoding);
    function->size = eh_read_pointer(cursor, function->pointer_encoding & 0x0f);
    return cursor_skip(cursor, function->has_augmentation ? read_uleb(cursor) : 0);
}

static bool use_header(const struct elf *elf, struct eh_index *index) {
    const Elf64_Phdr *segment = elf_segment(elf, PT_GNU_EH_FRAME);
    if (!segment) return false;
    uint8_t bytes[32] = {0};
    struct cursor cursor = cursor_over(bytes, elf_read(elf, segment->p_vaddr, bytes, sizeof bytes), segment->p_vaddr);
    if (!cursor_skip(&cursor, 4) || bytes[0] != 1 || bytes[3] != (ENCODING_DATAREL | ENCODING_SDATA4)) return false;
    eh_read_pointer(&cursor, bytes[1]);
    uint64_t count = eh_read_pointer(&cursor, bytes[2]);
    if (cursor.failed || count > MAX_FUNCTIONS) return false;
    *index = (struct eh_index){.base = segment->p_vaddr, .table = cursor_address(&cursor), .count = count};
    return true;
}

static int by_function(const void *a, const void *b) {
    int32_t left = ((const struct eh_entry *)a)->function, right = ((const struct eh_entry *)b)->function;
    return (left > right) - (left < right);
}

/* gcc links static executables without .eh_frame_hdr. */
static void build_index(const struct elf *elf, struct eh_index *index, struct eh_function *function) {
    Elf64_Shdr section;
    if (!elf_section(elf, ".eh_frame", &section)) return;
    index->base = section.sh_addr;
    uint32_t size;
    for (uint64_t at = 0, seen = 0; at < section.sh_size && seen < MAX_FUNCTIONS; at += 4ull + size, seen++) {
        if (elf_read(elf, index->base + at, &size, sizeof size) != sizeof size || !size) break;
        if (read_function(elf, index->base + at, function))
            PUSH(&index->built, (struct eh_entry){(int32_t)(function->start - index->base), (int32_t)at});
    }
    if ((index->count = index->built.count))
        qsort(index->built.items, index->count, sizeof(struct eh_entry), by_function);
}

bool eh_find(const struct elf *elf, struct eh_index *index, uint64_t address, struct eh_function *function) {
    if (!index->ready && !use_header(elf, index)) build_index(elf, index, function);
    index->ready = true;
    uint64_t found = 0;
    for (uint64_t low = 0, high = index->count; low < high;) {
        uint64_t middle = low + (high - low) / 2;
        struct eh_entry entry;
        if (index->built.count) entry = index->built.items[middle];
        else if (elf_read(elf, index->table + middle * sizeof entry, &entry, sizeof entry) != sizeof entry)
            return false;
        if (index->base + entry.function <= address) {
            found = index->base + entry.entry;
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return found && read_function(elf, found, function) && address - function->start < function->size;
}
