/* Pure. Bytes of other instructions could pass for a call, once in 2^32 times that they hold its opcode. */
#include "agent/coverage/coverage.h"

#define CALL 0xe8
#define CALL_BYTES 5

const uint8_t *coverage_next_call(const uint8_t *from, const uint8_t *end, const uint8_t *function) {
    for (; end - from >= CALL_BYTES && (from = memchr(from, CALL, end - from - (CALL_BYTES - 1))); from++)
        if (function - (from + CALL_BYTES) == (int32_t)load32(from + 1)) return from + CALL_BYTES;
    return NULL;
}

bool coverage_sets_frame_pointer(const uint8_t *start, const uint8_t *end) {
    return memmem(start, end - start, "\x48\x89\xe5", 3); /* mov %rsp, %rbp */
}
