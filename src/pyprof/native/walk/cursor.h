/* Reads DWARF's encodings from untrusted bytes. Reading past the end gives zeros and sets `failed`. */
#pragma once

#include "base/base.h"

struct cursor {
    const uint8_t *start, *at, *end;
    uint64_t address; /* of `start`, in the ELF file */
    bool failed;
};

static inline struct cursor cursor_over(const uint8_t *bytes, size_t size, uint64_t address) {
    return (struct cursor){bytes, bytes, bytes + size, address, false};
}

static inline bool cursor_more(const struct cursor *cursor) { return !cursor->failed && cursor->at < cursor->end; }

static inline uint64_t cursor_address(const struct cursor *cursor) {
    return cursor->address + (cursor->at - cursor->start);
}

static inline bool cursor_skip(struct cursor *cursor, uint64_t size) {
    if (size > (uint64_t)(cursor->end - cursor->at)) cursor->failed = true;
    if (!cursor->failed) cursor->at += size;
    return !cursor->failed;
}

static inline uint64_t read_unsigned(struct cursor *cursor, size_t size) {
    uint64_t value = 0;
    if (cursor_skip(cursor, size)) memcpy(&value, cursor->at - size, size);
    return value;
}

static inline uint64_t read_signed(struct cursor *cursor, size_t size) {
    unsigned unused = 64 - 8 * size;
    return (uint64_t)((int64_t)(read_unsigned(cursor, size) << unused) >> unused);
}

static inline uint64_t read_leb(struct cursor *cursor, bool is_signed) {
    uint64_t value = 0, byte;
    unsigned shift = 0;
    do {
        byte = read_unsigned(cursor, 1);
        value |= (byte & 0x7f) << shift;
        shift += 7;
    } while (byte & 0x80 && shift < 64);
    return is_signed && shift < 64 && byte & 0x40 ? value | ~0ull << shift : value;
}

static inline uint64_t read_uleb(struct cursor *cursor) { return read_leb(cursor, false); }
static inline uint64_t read_sleb(struct cursor *cursor) { return read_leb(cursor, true); }
