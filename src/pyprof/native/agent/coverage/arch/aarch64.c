/* Pure. */
#include "agent/coverage/coverage.h"

#define BL 0x25 /* the top six bits; the others count instructions */
#define ADD_X29_SP 0x910003fd
#define ADD_IMMEDIATE 0x003ffc00

const uint8_t *coverage_next_call(const uint8_t *from, const uint8_t *end, const uint8_t *function) {
    for (from += -(uintptr_t)from & 3; end - from >= 4; from += 4)
        if (load32(from) >> 26 == BL && function - from == (int32_t)(load32(from) << 6) >> 4) return from + 4;
    return NULL;
}

bool coverage_sets_frame_pointer(const uint8_t *start, const uint8_t *end) {
    for (; end - start >= 4; start += 4)
        if ((load32(start) & ~ADD_IMMEDIATE) == ADD_X29_SP) return true;
    return false;
}
