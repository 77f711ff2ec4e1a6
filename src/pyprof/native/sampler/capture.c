/* The part of a sample that is read from the target's memory. Called by whichever thread owns the walker,
 * while the target waits: it only copies. Allocates; takes no lock. */
#include "sampler/sampler.h"

/* A thread that runs for even a moment writes to the top of its stack. */
#define COMPARED_BYTES 512
#define CACHED_IN_ALL 32768

struct python_walker *walker_new(const struct sampler *sampler, size_t how_many_walkers) {
    struct python_walker *walker = NEW(struct python_walker);
    walker->max_cached = MAX(CACHED_IN_ALL / MAX(how_many_walkers, 8), 512);
    walker->asks_about_gc = sampler->options.all_states;
    return walker;
}

void walker_free(struct python_walker *walker) {
    if (walker) python_walker_free(walker);
    if (walker) free(walker->scratch.items);
    free(walker);
}

/* Most of what is asked for is never there, and so large a block would cost the target an mmap. */
void capture_stack(struct python_walker *walker, pid_t tid, struct sample *sample, size_t size) {
    size_t have = sample->stack.count;
    if (size <= have) return;
    RESERVE(&walker->scratch, size - have);
    size_t more =
        remote_read_some(tid, sample->registers.value[REGISTER_SP] + have, walker->scratch.items, size - have);
    APPEND(&sample->stack, walker->scratch.items, more);
}

void keep_frames(const struct python_walker *walker, struct sample *sample) {
    for (size_t i = 0; i < sample->python.count; i++) code_release(sample->python.items[i].code);
    sample->python.count = 0;
    if (sample->python_result == WALK_FAILED) return;
    sample->python_state = walker->state.address;
    sample->collecting = walker->collecting;
    sample->span = walker->span;
    APPEND(&sample->python, walker->frames.items, walker->frames.count);
    for (size_t i = 0; i < sample->python.count; i++) code_hold(sample->python.items[i].code);
}

void capture(struct python_walker *walker, const struct process_info *info, pid_t tid, struct sample *sample) {
    uint8_t top[COMPARED_BYTES];
    uint64_t stack_pointer = sample->registers.value[REGISTER_SP];
    struct transfer again = {stack_pointer, MIN(sample->sampled_size, sizeof top), top, 0};
    struct window stack = {stack_pointer, sample->stack.count, sample->stack.items};
    if (info->python.count) {
        sample->python_result = python_walk(walker, &info->python, tid, &stack, again.size ? &again : NULL);
        keep_frames(walker, sample);
    } else {
        remote_read_all(tid, &again, 1);
    }
    sample->stack_unchanged = !again.size || (again.read && !memcmp(top, stack.bytes, again.size));
}

void capture_running(struct python_walker *walker, const struct process_info *info, pid_t tid, struct sample *sample) {
    if (!info->python.count) return;
    struct window no_copy = {0};
    sample->python_result = python_walk(walker, &info->python, tid, &no_copy, NULL);
    keep_frames(walker, sample);
    bool agree = python_walk(walker, &info->python, tid, &no_copy, NULL) == sample->python_result &&
                 walker->frames.count == sample->python.count;
    for (size_t i = 0; agree && i < sample->python.count; i++) {
        const struct python_frame *first = &sample->python.items[i], *second = &walker->frames.items[i];
        agree = first->code == second->code && (!i || first->offset == second->offset);
    }
    if (!agree) sample->python_result = WALK_FAILED;
}
