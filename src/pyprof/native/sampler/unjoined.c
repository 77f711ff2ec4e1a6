/* Samples whose Python frames and native stack cannot be joined: keeps the half that is certain, and says so if they
 * are many. The event loop's thread. */
#include "sampler/event_loop.h"

#define NOTICED_PERCENT 5
#define NOTICED_SAMPLES 10

bool unjoined_keep_half(struct event_loop *loop, const struct thread *thread, const struct sample *sample,
                        const struct halves *halves, const struct window *stack) {
    enum unjoined cause = sample->python_result == WALK_FAILED ? UNJOINED_BROKEN
                          : halves->python_count               ? UNJOINED_MISFIT
                                                               : UNJOINED_NO_STATE;
    /* These two have warnings of their own. */
    bool ran_on = sample->reading == READ_RUNNING;
    if (!ran_on && !(thread->process->troubles >> TROUBLE_CANNOT_READ & 1)) thread->process->unjoined[cause]++;
    return (!ran_on && merge_python_half(halves, stack, &loop->stack)) || merge_native_half(halves, &loop->stack);
}

void unjoined_report(struct event_loop *loop, struct process *process) {
    static const enum trouble troubles[] = {TROUBLE_NO_STATE, TROUBLE_BROKEN_FRAMES, TROUBLE_MISFIT_FRAMES};
    uint64_t total = 0;
    size_t commonest = 0;
    for (size_t cause = 0; cause < UNJOINED_KINDS; cause++) {
        total += process->unjoined[cause];
        if (process->unjoined[cause] > process->unjoined[commonest]) commonest = cause;
    }
    if (total >= NOTICED_SAMPLES && 100 * total > NOTICED_PERCENT * process->stacks_read)
        tree_trouble(loop, process, troubles[commonest], 100 * total / process->stacks_read);
}
