/* Reads the span that owns a thread's work. span_owner.h has the method. Allocates nothing; takes no lock. */
#include "walk/span_owner.h"

#include "walk/python_walk.h"

/* Contexts come and go with requests, so they are not worth a place in the forecast. */
static uint64_t word_of_thread(void *tid, uint64_t address) { return remote_word(*(pid_t *)tid, address); }

uint32_t python_span(struct python_walker *walker, uint64_t guide_address) {
    struct owner_guide guide;
    const uint8_t *bytes = memory_at(&walker->memory, guide_address, sizeof guide);
    if (!bytes) return 0;
    memcpy(&guide, bytes, sizeof guide);
    if (!guide.variable || !(bytes = memory_at(&walker->memory, walker->state.address + guide.state_context, 8)))
        return 0;
    return owner_in_context(&guide, load64(bytes), word_of_thread, &walker->memory.tid);
}
