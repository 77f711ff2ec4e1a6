/* Stops a thread, copies what a sample needs, and lets it go. The poller alone: it is the tracer. */
#include <elf.h>
#include <errno.h>
#include <sys/syscall.h>

#include "base/proc.h"
#include "sampler/poller/poller.h"
#include "sampler/syscalls/ptrace_syscalls.h"

/* A running thread stops sooner than this one could sleep and wake. */
#define SPIN_NS (150 * US)
#define NAP_NS (50 * US)
#define LEAVING_CALL_NS MS
#define CALL_STOPS_NS (300 * US) /* what following a call adds, besides the naps */
#define FIRST_STACK_BYTES (32u << 10)
#define MOST_CARRIED_INTERVALS 4
#define CARRIED_PART 32

void poller_trouble(struct poller *poller, struct polled_thread *thread, enum trouble kind, int error) {
    announce(poller->sampler, (struct event){now_ns(), .type = EVENT_TROUBLE, .pid = thread->process->pid,
                                             .trouble = {kind, error}});
}

static void drop(struct poller *poller, struct polled_thread *thread, enum drop reason, uint64_t count) {
    inbox_post_one(&poller->sampler->inbox,
                   (struct event){now_ns(), .type = EVENT_DROPPED, .pid = thread->process->pid, .tid = thread->tid,
                                  .dropped = {reason, count}});
}

static void leave_unsampled(struct poller *poller, struct polled_thread *thread, uint64_t count) {
    inbox_post_one(&poller->sampler->inbox, (struct event){now_ns(), .type = EVENT_UNSAMPLED, .pid = thread->process->pid,
                                                           .tid = thread->tid, .dropped.count = count});
}

/* How many samples the thread's CPU time has earned since it last had some. */
static uint64_t take_owed(struct poller *poller, struct polled_thread *thread) {
    uint64_t interval_ns = poller->sampler->options.interval_ns;
    uint64_t earned_ns = thread->schedule.ran_ns + interval_ns / 2;
    uint64_t owed = (earned_ns - MIN(thread->sampled_ns, earned_ns)) / interval_ns;
    thread->sampled_ns += owed * interval_ns;
    return owed;
}

/* The end of a followed call is no random moment. It stands only for the samples that would have fallen in the call:
 * rounding up would take the next one from the code that follows. */
static uint64_t take_owed_by_call(struct poller *poller, struct polled_thread *thread) {
    uint64_t interval_ns = poller->sampler->options.interval_ns, ran_ns = thread->schedule.ran_ns;
    uint64_t passed = (ran_ns - MIN(thread->last_sample_ran_ns, ran_ns)) / interval_ns, owed = take_owed(poller, thread);
    thread->sampled_ns -= (owed - MIN(owed, passed)) * interval_ns;
    return MIN(owed, passed);
}

/* A followed call holds its thread up far longer than a stop does. On the same grid the next sample would come early
 * in the thread's work, and only after such calls, which favours whatever runs then. So the grid goes on from the
 * thread's own clock. It moves once a round at most, so that many such calls cannot keep the other threads unsampled.
 * It stays if the call mostly waited, or it would be tied to whichever thread ended that wait. */
static void move_grid_after_call(struct poller *poller, const struct polled_thread *thread, uint64_t taken_ns) {
    uint64_t interval_ns = poller->sampler->options.interval_ns;
    uint64_t ran_ns = thread->schedule.ran_ns - MIN(thread->last_sample_ran_ns, thread->schedule.ran_ns);
    if (!poller->may_move_grid || taken_ns - thread->last_sample_ns > 2 * ran_ns + CALL_STOPS_NS) return;
    poller->may_move_grid = false;
    poller_plan(poller, taken_ns + interval_ns - ran_ns % interval_ns);
}

/* The first sample after a sleep finds the thread running as often as any other does, so it too should stand for one
 * interval. By the time since the last, the start of each stretch of work would get too little. The differences cancel
 * out, so they are carried, as long as they stay a small part of the thread's time. */
static void carry_over_sleep(struct poller *poller, struct polled_thread *thread) {
    int64_t interval_ns = poller->sampler->options.interval_ns;
    int64_t most_ns = MIN(thread->samples * interval_ns / CARRIED_PART, MOST_CARRIED_INTERVALS * interval_ns);
    int64_t odd_ns = thread->schedule.ran_ns - thread->sampled_ns - interval_ns;
    int64_t carried_ns = MAX(MIN(thread->carried_ns + odd_ns, most_ns), -most_ns);
    thread->sampled_ns += carried_ns - thread->carried_ns;
    thread->carried_ns = carried_ns;
}

/* A stop would give no stack of a 32-bit program, and its calls could not be mended. */
static bool is_32_bit(struct polled_thread *thread) {
    char header[EI_CLASS + 2] = {0};
    if (!thread->process->elf_class) {
        proc_read(thread->tid, "exe", header, sizeof header);
        thread->process->elf_class = header[EI_CLASS] == ELFCLASS32 ? ELFCLASS32 : ELFCLASS64;
    }
    return thread->process->elf_class == ELFCLASS32;
}

void ptrace_interrupt(struct poller *poller, struct polled_thread *thread) {
    if (poller->sampler->tracer) { /* a thread can have only one tracer */
        uint64_t owed = take_owed(poller, thread);
        if (owed) tracer_request(poller->sampler->tracer, thread->process->pid, thread->tid, MIN(owed, UINT32_MAX));
        return;
    }
    if (is_32_bit(thread)) {
        poller_trouble(poller, thread, TROUBLE_CANNOT_STOP, ENOEXEC);
        return drop(poller, thread, DROP_UNREADABLE, take_owed(poller, thread));
    }
    if (tracee_find(thread->tid)) return; /* an exec has given it the id */
    int error = tracee_seize(thread->tid, NULL, false);
    if (error) {
        char status[STATUS_BYTES];
        proc_read(thread->tid, "status", status, sizeof status);
        if (proc_field(status, "VmRSS") < 0) return; /* it is exiting */
        poller_trouble(poller, thread, TROUBLE_CANNOT_STOP, error);
        return drop(poller, thread, DROP_UNREADABLE, take_owed(poller, thread));
    }
    thread->seized = true;
    PUSH(&poller->seized, thread->tid);
}

void ptrace_end_missed_wait(struct poller *poller) {
    struct missed_signal missed;
    if (!poller->is_tracer || !strays_take(poller->sampler, &missed) || poller->paused) return;
    struct polled_thread *thread = table_find(&poller->threads, missed.tid, 0);
    if (!thread || !signal_is_missed(&missed)) return;
    /* A second stop, before the thread has left its failed call, would take the EINTR for its own and make the call
     * again. The thread may wait long for a CPU, so it is spared by its own clock. */
    if (schedule_refresh(thread)) thread->spared_until_ns = thread->schedule.ran_ns + LEAVING_CALL_NS;
    if (tracee_find(missed.tid)) { /* its wait is being followed */
        poller->sampler->ended_waits += tracee_end_wait(&missed);
        return;
    }
    if (tracee_seize(missed.tid, NULL, false)) return;
    tracee_find(missed.tid)->missed = missed;
    poller->sampler->ended_waits++;
    thread->seized = thread->maybe_just_woken = true;
    PUSH(&poller->seized, thread->tid);
}

/* Whether it was waiting or starting a program, rather than working. */
static bool shows_no_work(const struct polled_thread *thread, const struct tracee *tracee) {
    const struct system_call *call = &tracee->call;
    if (tracee->has_just_execed || (tracee->was_followed && call->result == -EINTR)) return true;
    if (!tracee_is_at_call(tracee) || tracee->was_followed || (tracee->is_unfinished && call->result > 0)) return false;
    return call->result == -EINTR || is_restart_result(call->result) || thread->maybe_just_woken;
}

static struct sample *copy_thread(struct poller *poller, struct polled_thread *thread, const struct tracee *tracee) {
    if (!tracee->has_registers || shows_no_work(thread, tracee)) return NULL;
    struct registers registers = {0};
    arch_from_ptrace(&registers, &tracee->registers);
    struct process_info info = process_table_get(&poller->sampler->process_table, thread->process->pid);
    struct sample *sample = NEW(struct sample);
    *sample = (struct sample){now_ns(), .has_registers = true, .registers = registers, .reading = READ_STOPPED};
    capture_stack(poller->walker, thread->tid, sample, MAX(info.stack_bytes, FIRST_STACK_BYTES));
    if (info.python.count) capture(poller->walker, &info, thread->tid, sample);
    return sample;
}

/* Takes off the list those that have been let go or have ended. */
static void prune_seized(struct poller *poller) {
    for (size_t i = poller->seized.count; i--;) {
        if (tracee_find(poller->seized.items[i])) continue;
        struct polled_thread *thread = table_find(&poller->threads, poller->seized.items[i], 0);
        if (thread) write_end(thread), thread->seized = false;
        poller->seized.items[i] = poller->seized.items[--poller->seized.count];
    }
}

/* Before Linux 4.19 a stop makes a fork begin again from its very end, so one that takes longer than the interval
 * would never get through. The thread is left alone for twice as long each time. */
static void spare_if_forking(struct poller *poller, struct polled_thread *thread, const struct system_call *call) {
    bool was_undone = call->number == SYS_clone && call->result == -ERESTARTNOINTR;
    thread->spared_ns = was_undone ? MAX(2 * thread->spared_ns, poller->sampler->options.interval_ns) : 0;
    if (was_undone && schedule_refresh(thread)) thread->spared_until_ns = thread->schedule.ran_ns + thread->spared_ns;
}

static void take_stop(struct poller *poller, struct tracee *tracee) {
    pid_t tid = tracee->tid;
    struct polled_thread *thread = table_find(&poller->threads, tid, 0);
    if (!thread) return tracee_release(tracee);
    thread->sleeps++;
    spare_if_forking(poller, thread, &tracee->call);
    int harm = tracee->harm;
    bool was_followed = tracee->was_followed;
    struct sample *sample = copy_thread(poller, thread, tracee);
    if (tracee->is_unfinished && !tracer_outlives_pyprof()) write_take_over(thread, tracee);
    if (!thread->write) tracee_release(tracee);
    if (harm) poller_trouble(poller, thread, TROUBLE_INTERRUPTED, harm);
    if (!sample) return;
    if (proc_scan_is_stale(thread)) { /* it would be unwound and named as the program that it was before */
        sample_clear(sample);
        return free(sample);
    }

    schedule_refresh(thread);
    uint64_t interval_ns = poller->sampler->options.interval_ns;
    if (thread->has_slept && thread->is_on_grid && thread->schedule.ran_ns > interval_ns) carry_over_sleep(poller, thread);
    thread->has_slept = false;
    thread->samples++;
    sample->is_extra = !thread->sampled_ns && thread->schedule.ran_ns < interval_ns;
    uint64_t owed = sample->is_extra ? 1 : (was_followed ? take_owed_by_call : take_owed)(poller, thread);
    uint64_t most = MAX(MAX_OWED_NS / interval_ns, 2);
    if (was_followed) move_grid_after_call(poller, thread, sample->taken_ns);
    thread->last_sample_ns = sample->taken_ns;
    thread->last_sample_ran_ns = thread->schedule.ran_ns;
    if (was_followed) most = UINT32_MAX; /* it has been in this one call since its last sample */
    sample->weight = MIN(owed, most);
    if (owed > most) leave_unsampled(poller, thread, owed - most);
    struct event event = {sample->taken_ns, .type = EVENT_SAMPLE, .pid = thread->process->pid, .tid = tid};
    event.sample = sample;
    inbox_post_one(&poller->sampler->inbox, event);
}

/* Returns one of the threads whose writes go on, if they are all that is seized. */
static struct polled_thread *tend_writes(struct poller *poller, bool abandon) {
    struct polled_thread *writer = NULL;
    bool others = false;
    for (size_t i = poller->seized.count; i--;) {
        struct polled_thread *thread = table_find(&poller->threads, poller->seized.items[i], 0);
        if (!thread || !thread->write) {
            others = true;
            continue;
        }
        bool goes_on = write_go_on(poller, thread);
        if (goes_on && !abandon) {
            writer = thread;
            continue;
        }
        if (goes_on) poller_trouble(poller, thread, TROUBLE_INTERRUPTED, EAGAIN);
        write_end(thread);
        struct tracee *tracee = tracee_find(thread->tid);
        if (tracee) tracee_release(tracee);
    }
    return others ? NULL : writer;
}

void ptrace_give_up_calls(struct poller *poller) {
    if (!tracees_count() || tracer_outlives_pyprof()) return;
    tend_writes(poller, true);
    for (pid_t tid; (tid = tracees_give_up_one());) {
        struct polled_thread *thread = table_find(&poller->threads, tid, 0);
        if (thread) poller_trouble(poller, thread, TROUBLE_INTERRUPTED, EAGAIN);
    }
}

/* A call that is followed may block for long, and each of its steps needs the poller. */
void ptrace_collect(struct poller *poller) {
    for (uint64_t began_ns = now_ns(); poller->is_tracer;) {
        struct tracee *tracee = tracee_next(0, false);
        if (tracee) take_stop(poller, tracee);
        prune_seized(poller);
        if (!tracees_count()) return;
        if (tracee || (now_ns() < began_ns + SPIN_NS && poller->may_spin)) continue;
        tracees_tend();
        struct polled_thread *writer = tend_writes(poller, false);
        uint64_t now = now_ns(), deadline_ns = poller->next_ns;
        if (now >= deadline_ns) return prune_seized(poller);
        if (writer) write_await_room(writer, deadline_ns - now);
        else sleep_until(MIN(now + MAX(NAP_NS, (now - began_ns) / 2), deadline_ns));
    }
}
