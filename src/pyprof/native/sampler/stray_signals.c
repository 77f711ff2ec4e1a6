/* Finds the signals that a stop has kept from Python's first thread. The event loop's thread.
 *
 * A thread that leaves a stop takes any signal that waits for its process, even one for which the kernel has just woken
 * the first thread. That one then finds nothing, and sleeps on. But Python runs its handlers only there, so Ctrl-C would
 * end no `join` or `sleep`. No tracer can prevent this. So when Python has noted a signal, and its first thread sleeps
 * in a call of Python's own, the tracer fails that call with EINTR. Python then runs the handler and makes the call
 * again (PEP 475). A library's call is left alone, since it may count on SA_RESTART. */
#include <sys/syscall.h>

#include "sampler/event_loop.h"
#include "sampler/poller/poller.h"

#define LOOK_EVERY_NS (5 * MS)
#define WATCHED_FOR_NS SECOND /* after a stop. The thread may be slow to get a CPU */
#define NOTED_EVERY_NS (50 * MS)
#define LONGEST_GAP_NS SECOND
#define MOST_TRIES 4
#define SIGNALS_PENDING_BIT 2 /* of a thread state's eval_breaker, from 3.13 */

static bool is_plain_wait(const struct blocked_call *blocked) {
    // clang-format off
    static const short waits[] = {
        SYS_futex, SYS_read, SYS_recvfrom, SYS_recvmsg, SYS_accept, SYS_accept4, SYS_wait4, SYS_waitid, SYS_ppoll,
        SYS_pselect6, SYS_epoll_pwait, SYS_nanosleep, SYS_clock_nanosleep, SYS_rt_sigtimedwait, SYS_flock,
        SYS_restart_syscall,
#ifdef SYS_poll
        SYS_poll, SYS_select, SYS_epoll_wait, SYS_pause,
#endif
    };
    // clang-format on
    struct system_call call = {.number = blocked->number};
    memcpy(call.arguments, blocked->arguments, sizeof call.arguments);
    for (size_t i = 0; i < COUNT_OF(waits); i++)
        if (call.number == waits[i]) return !call_may_be_part_done(&call);
    return false;
}

static bool is_called_by_python(struct event_loop *loop, const struct process *process, const struct sample *sample) {
    struct window stack = {sample->registers.value[REGISTER_SP], sample->stack.count, sample->stack.items};
    loop->unwinder.generated = (struct generated_code){0};
    unwind(&loop->unwinder, &process->space, sample->registers, &stack);
    for (size_t i = 0; i < loop->unwinder.frames.count; i++) {
        const struct image *image = loop->unwinder.frames.items[i].image;
        if (!image) return false;
        if (!names_c_library(image->path) && !image->agent.is_it)
            return image->is_interpreter || strstr(image->path, "/lib-dynload/");
    }
    return false;
}

/* False if there is nothing to look at yet. */
static bool find_flag(struct event_loop *loop, struct thread *first, struct missed_signal *missed) {
    struct process_info info = process_table_get(&loop->sampler->process_table, first->tid);
    const struct python_runtime *runtime = info.python.runtimes;
    if (info.python.count != 1) return false;
    if (runtime->layout->minor < 13) {
        missed->flag = runtime->address + runtime->layout->runtime_signal_flag;
        missed->flag_bit = 1;
        return runtime->layout->runtime_signal_flag;
    }
    struct blocked_call call;
    struct sample sample;
    if (!first->python_state && capture_sleeper(loop, first, &call, &sample)) {
        first->python_state = sample.python_state;
        sample_clear(&sample);
    }
    missed->flag = first->python_state + runtime->layout->thread_interpreter + sizeof(uint64_t);
    missed->flag_bit = SIGNALS_PENDING_BIT;
    return first->python_state;
}

/* Tells one of the program's waits from another. */
static uint64_t place_of(const struct sample *sample) {
    const struct python_frame *frame = sample->python.items;
    uint64_t in_python = sample->python.count ? hash_mix((uintptr_t)frame->code) + frame->offset : 0;
    return hash_mix(in_python) ^ sample->registers.pc;
}

static bool is_pause(const struct blocked_call *call) {
#ifdef SYS_pause
    return call->number == SYS_pause;
#else
    return call->number == SYS_ppoll && !call->arguments[1] && !call->arguments[2];
#endif
}

static void note_calm_wait(struct event_loop *loop, struct thread *first, const struct missed_signal *missed) {
    struct blocked_call call;
    struct sample sample;
    if (!capture_sleeper(loop, first, &call, &sample)) return;
    if (!signal_is_missed(missed)) first->process->strays.calm_place = place_of(&sample);
    sample_clear(&sample);
}

/* The place of the first thread's wait if that may be ended, or 0. Python does not make `pause` again, so that must be
 * one that had begun before the flag went up. */
static uint64_t find_wait(struct event_loop *loop, struct thread *first, struct missed_signal *missed) {
    struct blocked_call call;
    struct sample sample;
    if (!capture_sleeper(loop, first, &call, &sample)) return 0;
    struct gil gil = sample.python_state ? python_gil(&loop->walker->state, first->tid) : (struct gil){0};
    uint64_t place = place_of(&sample);
    bool is_found = sample.python_state && sample.python_state == first->python_state && is_plain_wait(&call) &&
                    (!is_pause(&call) || place == first->process->strays.calm_place) &&
                    reason_of(first->tid, &call, gil.futexes) != WAIT_GIL &&
                    is_called_by_python(loop, first->process, &sample);
    if (sample.python_state) first->python_state = sample.python_state;
    missed->sp = sample.registers.value[REGISTER_SP];
    missed->pc = sample.registers.pc;
    sample_clear(&sample);
    return is_found ? place : 0;
}

/* The flag can stay up for long with no signal missed: while a library runs or waits, and in a wait that is the first
 * call after a KeyboardInterrupt. */
static void look_at(struct event_loop *loop, struct process *process, uint64_t now) {
    struct stray_watch *watch = &process->strays;
    struct thread *first = table_find(&loop->threads, process->pid, 0);
    struct missed_signal missed = {.tid = process->pid};
    if (!first || !find_flag(loop, first, &missed)) return;
    if (!signal_is_missed(&missed)) {
        watch->next_ns = watch->gap_ns = watch->tries = 0;
        if (now > watch->noted_ns + NOTED_EVERY_NS) watch->noted_ns = now, note_calm_wait(loop, first, &missed);
        return;
    }
    watch->until_ns = now + WATCHED_FOR_NS;
    if (now < watch->next_ns || loop->sampler->has_missed_signal) return;
    watch->next_ns = now + watch->gap_ns;
    watch->gap_ns = MIN(2 * watch->gap_ns + MS, LONGEST_GAP_NS);
    uint64_t place = find_wait(loop, first, &missed);
    if (!place) return;
    if (place != watch->tried_place) watch->tried_place = place, watch->tries = 0;
    else if (watch->tries && watch->ended_waits == loop->sampler->ended_waits)
        watch->tries--; /* the last came to nothing */
    if (watch->tries == MOST_TRIES) return;
    watch->tries++;
    watch->ended_waits = loop->sampler->ended_waits;
    loop->sampler->missed_signal = missed;
    loop->sampler->has_missed_signal = true;
}

void strays_expect(struct event_loop *loop, struct process *process) {
    const struct sampler *sampler = loop->sampler;
    bool is_stopped = sampler->tracer || (sampler->poller && sampler->poller->stop_threads && !process->by_timer);
    if (!is_stopped || process->python != PYTHON_WALKED || !process->threads || !process->threads->next) return;
    if (!process->strays.until_ns) PUSH(&loop->strays.pids, process->pid);
    process->strays.until_ns = now_ns() + WATCHED_FOR_NS;
}

void strays_tick(struct event_loop *loop, uint64_t now) {
    if (now < loop->strays.due_ns) return;
    loop->strays.due_ns = now + LOOK_EVERY_NS;
    for (size_t i = loop->strays.pids.count; i--;) {
        struct process *process = table_find(&loop->processes, loop->strays.pids.items[i], 0);
        if (process && process->strays.until_ns) look_at(loop, process, now);
        if (process && now < process->strays.until_ns) continue;
        if (process) process->strays = (struct stray_watch){0};
        loop->strays.pids.items[i] = loop->strays.pids.items[--loop->strays.pids.count];
    }
}

bool strays_take(struct sampler *sampler, struct missed_signal *missed) {
    if (!sampler->has_missed_signal) return false;
    *missed = sampler->missed_signal;
    sampler->has_missed_signal = false;
    return true;
}
