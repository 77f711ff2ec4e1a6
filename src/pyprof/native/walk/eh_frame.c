/* The format is that of the Linux Standard Base, "Exception Frames", and of DWARF 5, section 6.4.1.
 * Allocates; takes no lock. */
#include "walk/eh_frame.h"

#include <unistd.h>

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

/* A place in .eh_frame is an address, and one in .debug_frame is an offset in that section. */
static bool read_at(const struct elf *elf, const struct eh_table *table, uint64_t place, void *into, size_t size) {
    if (!table->debug_size) return elf_read(elf, place, into, size) == size;
    if (place >= table->debug_size || size > table->debug_size - place) return false;
    if (table->unpacked.count) return memcpy(into, table->unpacked.items + place, size);
    return pread(elf->file, into, size, (off_t)(table->debug_offset + place)) == (ssize_t)size;
}

/* The body of an entry: all that follows its length. */
static bool read_entry(const struct elf *elf, const struct eh_table *table, uint64_t place, byte_vector *bytes,
                       struct cursor *cursor) {
    uint32_t size;
    if (!read_at(elf, table, place, &size, sizeof size) || size < 4 || size > MAX_ENTRY_BYTES) return false;
    RESERVE(bytes, size);
    *cursor = cursor_over(bytes->items, size, place + 4);
    return read_at(elf, table, place + 4, bytes->items, size);
}

/* What a common entry has where a function's refers to one. */
static uint32_t common_id(const struct eh_table *table) { return table->debug_size ? UINT32_MAX : 0; }

static bool read_common(const struct elf *elf, const struct eh_table *table, uint64_t place, struct eh_function *function) {
    struct cursor *cursor = &function->common_program;
    if (!read_entry(elf, table, place, &function->common_bytes, cursor) || read_unsigned(cursor, 4) != common_id(table))
        return false;
    uint64_t version = read_unsigned(cursor, 1);
    const uint8_t *letters = cursor->at;
    while (read_unsigned(cursor, 1)) {}
    if (version >= 4) cursor_skip(cursor, 2); /* the sizes of an address and of a segment selector */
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

static bool read_function(const struct elf *elf, const struct eh_table *table, uint64_t place, struct eh_function *function) {
    struct cursor *cursor = &function->program;
    if (!read_entry(elf, table, place, &function->bytes, cursor)) return false;
    uint64_t common = read_unsigned(cursor, 4);
    if (common == common_id(table) || !read_common(elf, table, table->debug_size ? common : place + 4 - common, function))
        return false;
    function->start = eh_read_pointer(cursor, function->pointer_encoding);
    function->size = eh_read_pointer(cursor, function->pointer_encoding & 0x0f);
    return cursor_skip(cursor, function->has_augmentation ? read_uleb(cursor) : 0);
}

static bool use_header(const struct elf *elf, struct eh_table *table) {
    const Elf64_Phdr *segment = elf_segment(elf, PT_GNU_EH_FRAME);
    if (!segment) return false;
    uint8_t bytes[32] = {0};
    struct cursor cursor = cursor_over(bytes, elf_read(elf, segment->p_vaddr, bytes, sizeof bytes), segment->p_vaddr);
    if (!cursor_skip(&cursor, 4) || bytes[0] != 1 || bytes[3] != (ENCODING_DATAREL | ENCODING_SDATA4)) return false;
    eh_read_pointer(&cursor, bytes[1]);
    uint64_t count = eh_read_pointer(&cursor, bytes[2]);
    if (cursor.failed || count > MAX_FUNCTIONS) return false;
    *table = (struct eh_table){.base = segment->p_vaddr, .table = cursor_address(&cursor), .count = count};
    return true;
}

static int by_function(const void *a, const void *b) {
    int32_t left = ((const struct eh_entry *)a)->function, right = ((const struct eh_entry *)b)->function;
    return (left > right) - (left < right);
}

static uint64_t place_of(const struct eh_table *table, int32_t entry) { return (table->debug_size ? 0 : table->base) + entry; }

static void build_table(const struct elf *elf, struct eh_table *table, uint64_t section_size, struct eh_function *function) {
    uint32_t size;
    for (uint64_t at = 0, seen = 0; at < MIN(section_size, INT32_MAX) && seen < MAX_FUNCTIONS; at += 4ull + size, seen++) {
        if (!read_at(elf, table, place_of(table, at), &size, sizeof size) || !size) break;
        /* A linker leaves the functions that it discards in .debug_frame, at address 0. */
        if (read_function(elf, table, place_of(table, at), function) && function->start)
            PUSH(&table->built, (struct eh_entry){(int32_t)(function->start - table->base), (int32_t)at});
    }
    if ((table->count = table->built.count)) qsort(table->built.items, table->count, sizeof(struct eh_entry), by_function);
}

/* gcc links static executables without .eh_frame_hdr. */
static void open_eh_frame(const struct elf *elf, struct eh_table *table, struct eh_function *function) {
    Elf64_Shdr section;
    if (use_header(elf, table) || !elf_section(elf, ".eh_frame", &section)) return;
    table->base = section.sh_addr;
    build_table(elf, table, section.sh_size, function);
}

/* It is what -g leaves under -fno-asynchronous-unwind-tables. */
static void open_debug_frame(const struct elf *elf, struct eh_index *index, struct eh_function *function) {
    struct eh_table *table = &index->debug_frame;
    Elf64_Shdr section, go;
    const Elf64_Phdr *first = elf_segment(elf, PT_LOAD);
    bool has_plain_name = elf_section(elf, ".debug_frame", &section);
    if (!first || !(has_plain_name || elf_section(elf, ".zdebug_frame", &section)) || section.sh_type == SHT_NOBITS) return;
    if (!has_plain_name || section.sh_flags & SHF_COMPRESSED) {
        /* Go compresses its own, which leaves out the frame pointer that leads from one of its stacks to the next. */
        if (!index->unpack || elf_section(elf, ".go.buildinfo", &go) || !index->unpack(elf, &section, &table->unpacked)) return;
        section.sh_size = table->unpacked.count;
    }
    table->base = first->p_vaddr, table->debug_offset = section.sh_offset, table->debug_size = section.sh_size;
    build_table(elf, table, section.sh_size, function);
}

static bool find_in(const struct elf *elf, const struct eh_table *table, uint64_t address, struct eh_function *function) {
    struct eh_entry entry, found = {0};
    bool is_found = false;
    for (uint64_t low = 0, high = table->count; low < high;) {
        uint64_t middle = low + (high - low) / 2;
        if (table->built.count) entry = table->built.items[middle];
        else if (!read_at(elf, table, table->table + middle * sizeof entry, &entry, sizeof entry)) return false;
        if (table->base + entry.function <= address) {
            found = entry, is_found = true;
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return is_found && read_function(elf, table, place_of(table, found.entry), function) &&
           address - function->start < function->size;
}

bool eh_find(const struct elf *elf, struct eh_index *index, uint64_t address, struct eh_function *function) {
    if (!index->eh_frame.ready) open_eh_frame(elf, &index->eh_frame, function);
    index->eh_frame.ready = true;
    if (find_in(elf, &index->eh_frame, address, function)) return true;
    if (elf->is_loaded) return false; /* the agent has no sections, and its threads share the index */
    if (!index->debug_frame.ready) open_debug_frame(elf, index, function);
    index->debug_frame.ready = true;
    return find_in(elf, &index->debug_frame, address, function);
}

void eh_index_free(struct eh_index *index) {
    free(index->eh_frame.built.items);
    free(index->debug_frame.built.items);
    free(index->debug_frame.unpacked.items);
}
