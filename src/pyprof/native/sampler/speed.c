/* Times a fixed piece of work on the target's CPUs. speed.h says why. */
#include "sampler/speed.h"

#include <semaphore.h>
#include <stdio.h>

/* The CPU time between two probes is this, or else this part of all so far. */
#define LEAST_GAP_NS (10 * MS)
#define GAP_PART 64
/* Probes compare only if these and `work` are the same: a change needs a new name in record/speed.py. */
#define ROUNDS 200
#define WARMING_ROUNDS 50

struct speed {
    pthread_t thread;
    sem_t asked;
    atomic_bool is_over;
    _Atomic uint64_t sampled;     /* a pid and, in the low half, a tid */
    _Atomic uint64_t unprobed_ns; /* the CPU time that the next probe stands for */
    uint64_t cpu_ns, due_ns;      /* the event loop's */
    double probed_ns, pieces;     /* the thread's: CPU time, and how often the work could have been done in it */
};

/* Formatting has the calls, branches and size of ordinary code. A tight loop feels less of what shares the core. */
static uint64_t work(int rounds) {
    char text[16];
    volatile int length;
    uint64_t began_ns = now_ns();
    while (rounds--)
        length = snprintf(text, sizeof text, "%d", 1000 + rounds);
    (void)length;
    return now_ns() - began_ns;
}

/* The median of three, since an interrupt may fall in one. */
static uint64_t probe_ns(void) {
    work(WARMING_ROUNDS);
    uint64_t first = work(ROUNDS), second = work(ROUNDS), third = work(ROUNDS);
    uint64_t lower = MIN(first, second), higher = MAX(first, second), capped = MIN(higher, third);
    return MAX(lower, capped);
}

static void *run(void *context) {
    struct speed *speed = context;
    while (!speed->is_over) {
        if (sem_wait(&speed->asked) || speed->is_over) continue;
        while (!sem_trywait(&speed->asked)) {
        }
        uint64_t sampled = speed->sampled, cpu_ns = atomic_exchange(&speed->unprobed_ns, 0);
        uint64_t took_ns = cpu_ns && thread_pin(cpu_to_visit(sampled >> 32, (uint32_t)sampled)) ? probe_ns() : 0;
        if (!took_ns) continue;
        speed->probed_ns += cpu_ns;
        speed->pieces += (double)cpu_ns / took_ns;
    }
    return NULL;
}

struct speed *speed_start(void) {
    struct speed *speed = NEW(struct speed);
    speed->due_ns = LEAST_GAP_NS;
    sem_init(&speed->asked, 0, 0);
    if (!thread_start(&speed->thread, "speed", run, speed)) return speed;
    free(speed);
    return NULL;
}

void speed_note(struct speed *speed, pid_t pid, pid_t tid, uint64_t cpu_ns) {
    speed->unprobed_ns += cpu_ns;
    if ((speed->cpu_ns += cpu_ns) < speed->due_ns) return;
    speed->due_ns = speed->cpu_ns + MAX(LEAST_GAP_NS, speed->cpu_ns / GAP_PART);
    speed->sampled = (uint64_t)pid << 32 | (uint32_t)tid;
    sem_post(&speed->asked);
}

uint64_t speed_end(struct speed *speed) {
    speed->is_over = true;
    sem_post(&speed->asked);
    thread_join_pinned(speed->thread);
    uint64_t mean_ns = speed->pieces ? (uint64_t)(speed->probed_ns / speed->pieces + 0.5) : 0;
    sem_destroy(&speed->asked);
    free(speed);
    return mean_ns;
}
