/* Stops one running thread, copies its stack, and keeps it stopped while Python reads its variables.
 *
 * `trace` runs in a tracer task (ptrace/ptrace.h), and the rest in the thread that owns the snapshot. That thread
 * waits while the task uses the walker, which allocates. The task lets go by itself when hold->most_ns is over,
 * when pyprof is killed, and when pyprof is suspended, since it has a process group of its own. */
#include <elf.h>
#include <errno.h>

#include "ptrace/ptrace.h"
#include "sampler/snapshot/snapshot.h"

/* A thread stops only once it has a CPU. */
#define STOP_PATIENCE_NS (250 * MS)
#define NAP_NS (50 * US)
#define FIRST_STACK_BYTES (32u << 10)

static struct tracee *await_stop(void) {
    for (uint64_t began_ns = now_ns(); tracees_count() && now_ns() < began_ns + STOP_PATIENCE_NS;) {
        struct tracee *tracee = tracee_next(0, false);
        if (tracee) return tracee;
        tracees_tend();
        sleep_until(now_ns() + MAX(NAP_NS, (now_ns() - began_ns) / 8));
    }
    return NULL;
}

static bool copy(struct hold *hold, const struct tracee *tracee) {
    if (!tracee->has_registers || tracee->has_just_execed || tracee->tid != hold->tid) return false;
    *hold->sample = (struct sample){.has_registers = true, .reading = READ_STOPPED};
    arch_from_ptrace(&hold->sample->registers, &tracee->registers);
    capture_stack(hold->walker, hold->tid, hold->sample, MAX(hold->info.stack_bytes, FIRST_STACK_BYTES));
    if (hold->info.python.count) capture(hold->walker, &hold->info, hold->tid, hold->sample);
    return true;
}

/* sem_timedwait goes by the wall clock, which can be set back; so each wait is short. */
static bool await_release(struct hold *hold) {
    for (uint64_t deadline_ns = now_ns() + hold->most_ns; now_ns() < deadline_ns;) {
        struct timespec until = to_timespec(clock_ns(CLOCK_REALTIME) + MS);
        if (!sem_timedwait(&hold->released, &until)) return true;
    }
    return false;
}

static void trace(void *context) {
    struct hold *hold = context;
    /* A task that ends with pyprof could not finish a system call that the stop has cut short. */
    bool is_seized = tracer_outlives_pyprof() && !tracee_seize(hold->tid, NULL, false);
    struct tracee *tracee = is_seized ? await_stop() : NULL;
    bool is_copied = tracee && copy(hold, tracee);
    sem_post(&hold->copied);
    hold->has_lapsed = !is_copied || !await_release(hold);
    if (tracee) tracee_release(tracee);
}

/* A stop would give no stack of a 32-bit program, and its calls could not be mended. */
static bool is_64_bit(pid_t tid) {
    char header[EI_CLASS + 2] = {0};
    proc_read(tid, "exe", header, sizeof header);
    return header[EI_CLASS] == ELFCLASS64;
}

bool hold_begin(struct hold *hold) {
    if (!is_64_bit(hold->tid)) return false;
    sem_init(&hold->copied, 0, 0);
    sem_init(&hold->released, 0, 0);
    if (!(hold->task = tracer_task_start("snapshot", trace, hold))) return false;
    while (sem_wait(&hold->copied) && errno == EINTR) {
    }
    if (!hold->sample->has_registers) hold_end(hold);
    return hold->task;
}

bool hold_end(struct hold *hold) {
    if (!hold->task) return true;
    sem_post(&hold->released);
    tracer_task_join(hold->task);
    hold->task = NULL;
    return !hold->has_lapsed;
}
