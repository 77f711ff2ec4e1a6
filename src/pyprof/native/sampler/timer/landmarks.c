/* Tells roughly where a running thread is in native code, with no registers and no stop: by how many of a recent
 * sample's return addresses are still on its stack. timer.h has the rules.
 *
 * On x86-64 a frame ends with its return address. Elsewhere that word may be any of its values, which tells less. */
#include "sampler/timer/timer.h"

#define KEPT_NS (100 * MS)

void landmarks_take(struct landmarks *landmarks, const struct unwinder *unwinder, const struct sample *sample) {
    if (sample->is_own_work || sample->taken_ns < landmarks->taken_ns + KEPT_NS) return;
    landmarks->taken_ns = sample->taken_ns;
    landmarks->count = 0;
    for (size_t i = 0; i < MIN(unwinder->frames.count, MAX_LANDMARKS); i++) {
        uint64_t address = unwinder->frames.items[i].stack_end - sizeof(uint64_t);
        uint64_t offset = address - sample->registers.value[REGISTER_SP];
        if (offset >= sample->stack.count || offset + sizeof(uint64_t) > sample->stack.count) return;
        landmarks->addresses[landmarks->count] = address;
        landmarks->words[landmarks->count++] = load64(sample->stack.items + offset);
    }
}

uint64_t landmarks_place(const struct landmarks *landmarks, pid_t tid) {
    uint64_t words[MAX_LANDMARKS] = {0};
    struct transfer transfers[MAX_LANDMARKS];
    for (size_t i = 0; i < landmarks->count; i++)
        transfers[i] = (struct transfer){.address = landmarks->addresses[i], .into = &words[i], .size = sizeof *words};
    if (landmarks->count) remote_read_all(tid, transfers, landmarks->count);
    for (size_t i = landmarks->count; i--;)
        if (words[i] != landmarks->words[i]) return landmarks->addresses[i];
    return 0;
}
