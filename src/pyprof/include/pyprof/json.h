/* Writes JSON values into a buffer that the caller has made large enough.
 *
 * Rules: no stdio, locale or allocation, so that a signal handler may use it.
 */
#ifndef PYPROF_JSON_H
#define PYPROF_JSON_H

#include "system.h"

enum { PYPROF_ESCAPED_BYTES_ = 6, PYPROF_NUMBER_BYTES_ = 32 }; /* the most for one byte of text, and for a number */

/* The length of the UTF-8 character here, or 0 if these bytes are not one. */
static inline size_t pyprof_character_bytes_(const char *text, size_t left_bytes) {
    const unsigned char *at = (const unsigned char *)text;
    if (*at < 0x80) return 1;
    size_t size = *at < 0xc2 ? 0 : *at < 0xe0 ? 2 : *at < 0xf0 ? 3 : *at < 0xf5 ? 4 : 0;
    if (!size || size > left_bytes) return 0;
    for (size_t index = 1; index < size; index++)
        if ((at[index] & 0xc0) != 0x80) return 0;
    unsigned start = (unsigned)*at << 8 | at[1];
    if (size == 3) return start < 0xe0a0 || (start >= 0xeda0 && start < 0xee00) ? 0 : size;
    return size == 4 && (start < 0xf090 || start >= 0xf490) ? 0 : size;
}

/* The length of as much of a text as fits, in whole characters. */
static inline size_t pyprof_fitting_(const char *text, size_t size_bytes, size_t most_bytes) {
    if (size_bytes <= most_bytes) return size_bytes;
    size_t kept = most_bytes;
    while (kept + 3 > most_bytes && (text[kept] & 0xc0) == 0x80) kept--;
    return kept;
}

/* A byte that is not UTF-8 is spelled \xNN, as everywhere in pyprof. It stops early at `limit`. */
static inline char *pyprof_put_string_(char *at, const char *text, char *limit) {
    *at++ = '"';
    for (size_t left = strlen(text), size; left && at < limit; text += size, left -= size) {
        unsigned char byte = (unsigned char)*text;
        size = pyprof_character_bytes_(text, left);
        if (!size || byte < ' ') {
            at = pyprof_put_text_(at, size ? "\\u00" : "\\\\x");
            *at++ = "0123456789abcdef"[byte >> 4];
            *at++ = "0123456789abcdef"[byte & 15];
            size = 1;
        } else {
            if (byte == '"' || byte == '\\') *at++ = '\\';
            for (size_t index = 0; index < size; index++) *at++ = text[index];
        }
    }
    *at++ = '"';
    return at;
}

static inline char *pyprof_put_integer_(char *at, int64_t number) {
    if (number < 0) *at++ = '-';
    return pyprof_put_number_(at, number < 0 ? 0 - (uint64_t)number : (uint64_t)number);
}

/* To fifteen digits. JSON has no infinity or NaN: they are null. */
static inline char *pyprof_put_real_(char *at, double number) {
    uint64_t bits;
    memcpy(&bits, &number, sizeof bits);
    if ((bits >> 52 & 0x7ff) == 0x7ff) return pyprof_put_text_(at, "null");
    if (!(bits << 1)) return pyprof_put_text_(at, "0");
    if (number < 0) *at++ = '-';
    long double digits = (long double)(number < 0 ? -number : number);
    int exponent = 0;
    for (; digits >= 1e15L; exponent++) digits /= 10;
    for (; digits < 1e14L && exponent > -400; exponent--) digits *= 10;
    uint64_t whole = (uint64_t)(digits + 0.5L);
    for (; whole % 10 == 0 && exponent < 0; exponent++) whole /= 10;
    at = pyprof_put_number_(at, whole);
    return exponent ? pyprof_put_integer_(pyprof_put_text_(at, "e"), exponent) : at;
}

#endif
