/* -allthreadstates: where threads wait, and for what. The event loop's thread, at each interval.
 *
 * A sleeping thread is never stopped or woken: /proc gives its stack pointer and pc, and its stack cannot
 * change. It is read once per sleep. After a while it is not even looked at, until a context switch is
 * reported. Time spent runnable with no CPU is not sampled: the kernel adds it up exactly. */
#include <errno.h>
#include <unistd.h>

#include "sampler/poller/proc_files.h"
#include "sampler/waits/reasons.h"

/* Reports of context switches come a moment late, which matters only to short waits. */
#define DORMANT_AFTER_NS (20 * MS)
#define WRITTEN_EVERY_NS (400 * MS)
#define MAX_CARRIED_NS (50 * MS)
#define FIRST_STACK_BYTES (32u << 10)

static void write_wait(struct event_loop *loop, struct thread *thread, const struct wait *wait, uint64_t end_ns) {
    if (loop->sampler->output.backed_up && wait->id != thread->watch.written_id) {
        dropped_add(loop, thread->process->pid, DROP_OVERFLOW, 1);
    } else {
        output_wait(&loop->sampler->output, tree_thread_serial(loop, thread), wait, MAX(end_ns, wait->start_ns));
        if (wait == &thread->watch.wait) thread->watch.written_id = wait->id;
    }
}

static void end_wait(struct event_loop *loop, struct thread *thread, uint64_t end_ns) {
    struct wait *wait = &thread->watch.wait;
    if (!wait->id) return;
    write_wait(loop, thread, wait, end_ns);
    thread->watch.asleep_ns += MAX(end_ns, wait->start_ns) - wait->start_ns;
    wait->id = 0;
}

static void close_files(struct wait_state *watch) {
    polled_close(&watch->schedule_file);
    polled_close(&watch->call_file);
}

static bool read_schedule(struct thread *thread, struct schedule *schedule) {
    return polled_schedule(&thread->watch.schedule_file, thread->process->pid, thread->tid, schedule);
}

void waits_wake(struct event_loop *loop, struct thread *thread) {
    if (!loop->sampler->options.all_states || thread->watch.active) return;
    thread->watch.active = true;
    loop->stirred_ns = now_ns();
    PUSH(&loop->active, thread->tid);
}

void waits_leave(struct event_loop *loop, struct thread *thread, uint64_t time_ns) {
    turns_leave(loop, thread, time_ns);
    end_wait(loop, thread, time_ns);
    close_files(&thread->watch);
}

static bool has_memory(pid_t tid) {
    char status[STATUS_BYTES];
    return proc_read(tid, "status", status, sizeof status) && proc_field(status, "VmRSS") >= 0;
}

/* See /proc/PID/syscall in proc(5). False if the thread is running or runnable. */
static bool read_call(struct event_loop *loop, struct thread *thread, struct blocked_call *call,
                      struct registers *registers) {
    char text[256] = {0}, *at = text;
    uint64_t numbers[8];
    size_t count = 0;
    int file = polled_open(&thread->watch.call_file, thread->process->pid, thread->tid, "syscall");
    int error = file < 0 || pread(file, text, sizeof text - 1, 0) < 0 ? errno : 0;
    polled_done(thread->watch.call_file, file);
    /* An exiting thread's files are closed to its own user. */
    if ((error == EPERM || error == EACCES) && has_memory(thread->tid))
        tree_trouble(loop, thread->process, TROUBLE_CANNOT_READ, error);
    if (error || !text[0] || text[0] == 'r') return false;
    *call = (struct blocked_call){.number = strtol(at, &at, 10)};
    while (count < COUNT_OF(numbers) && *at == ' ') numbers[count++] = strtoull(at, &at, 16);
    if (count < 2 || !numbers[count - 1]) return false;
    if (count == COUNT_OF(numbers)) memcpy(call->arguments, numbers, sizeof call->arguments);
    register_set(registers, REGISTER_SP, numbers[count - 2]);
    registers->pc = numbers[count - 1];
    return true;
}

bool capture_sleeper(struct event_loop *loop, struct thread *thread, struct blocked_call *call, struct sample *sample) {
    *sample = (struct sample){.has_registers = true, .reading = READ_STOPPED};
    if (!read_call(loop, thread, call, &sample->registers)) return false;
    struct process_info info = process_table_get(&loop->sampler->process_table, thread->process->pid);
    capture_stack(loop->walker, thread->tid, sample, MAX(info.stack_bytes, FIRST_STACK_BYTES));
    if (info.python.count) capture(loop->walker, &info, thread->tid, sample);
    sample->collecting = false;
    return true;
}

static void note_gil_holder(struct event_loop *loop, struct thread *thread, struct gil gil, struct wait *wait) {
    uint64_t state = remote_word(thread->tid, gil.holder);
    for (struct thread *holder = thread->process->threads; state && holder; holder = holder->next) {
        if (holder == thread || holder->python_state != state) continue;
        wait->holder = tree_thread_serial(loop, holder);
        wait->holder_stack = holder->last_stack;
        return;
    }
}

/* While a thread sleeps, its clocks are up to date, and all its time that they lack was spent asleep. What
 * the waits have missed of that, or counted twice, moves this one's start: by no more than `unseen_ns`. */
static uint64_t start_of_wait(struct wait_state *watch, uint64_t tick_ns, int64_t unseen_ns) {
    uint64_t asleep_ns = tick_ns - watch->schedule.ran_ns - watch->schedule.delayed_ns;
    int64_t missed_ns = watch->asleep_ns ? asleep_ns - watch->asleep_ns : 0, most_ns = MAX_CARRIED_NS + unseen_ns;
    missed_ns = MAX(MIN(missed_ns, most_ns), -most_ns);
    watch->asleep_ns = asleep_ns - missed_ns;
    return tick_ns - MAX(MIN(missed_ns, unseen_ns), -unseen_ns);
}

/* A search for a thread's Python state that came too early puts off the next, and a sleep is read only once. So each
 * thread may have one search out of turn. False if it has had that. */
static bool search_at_once(struct event_loop *loop, struct thread *thread) {
    struct process_info info = process_table_get(&loop->sampler->process_table, thread->process->pid);
    if (thread->watch.has_searched || !info.python.count) return false;
    python_thread_of(loop->walker, &info.python, thread->tid)->next_search_ns = 0;
    return thread->watch.has_searched = true;
}

static void begin_wait(struct event_loop *loop, struct thread *thread, uint64_t tick_ns, uint64_t unseen_ns) {
    struct wait_state *watch = &thread->watch;
    struct blocked_call call;
    struct sample sample;
    if (!capture_sleeper(loop, thread, &call, &sample)) return;
    struct gil gil = sample.python_state ? python_gil(&loop->walker->state, thread->tid) : (struct gil){0};
    struct wait wait = {++loop->last_wait, tick_ns, .reason = reason_of(thread->tid, &call, gil.futexes)};
    if (wait.reason == NOT_A_WAIT) return sample_clear(&sample);
    if (wait.reason == WAIT_GIL) note_gil_holder(loop, thread, gil, &wait);

    struct schedule after;
    enum drop why;
    bool stood_still = read_schedule(thread, &after) && after.arrivals == watch->schedule.arrivals;
    wait.stack = stood_still ? sample_stack(loop, thread, &sample, &why) : 0;
    if (stood_still && !sample.python.count && !loop->unwinding.is_joined && search_at_once(loop, thread)) {
        sample_clear(&sample);
        return begin_wait(loop, thread, tick_ns, unseen_ns);
    }
    if (stood_still) wait.start_ns = start_of_wait(watch, tick_ns, unseen_ns);
    if (wait.stack) sight_wait(loop, thread, wait.start_ns, sample.span);
    if (!wait.stack) wait.stack = output_marker(&loop->sampler->output, MARKER_UNREAD);
    watch->wait = wait;
    watch->call_number = call.number;
    sample_clear(&sample);
}

/* The stack is that of its last sample or wait: a thread with no CPU shows no registers. */
static void count_delay(struct event_loop *loop, struct thread *thread, uint64_t delay_ns, uint64_t tick_ns) {
    struct wait_state *watch = &thread->watch;
    if ((watch->delay_ns += delay_ns) < loop->sampler->options.interval_ns) return;
    struct wait wait = {++loop->last_wait, MAX(tick_ns - watch->delay_ns, loop->sampler->options.origin_ns),
                        .reason = WAIT_RUNNABLE,
                        .stack = thread->last_stack ? thread->last_stack
                                                    : output_marker(&loop->sampler->output, MARKER_UNREAD)};
    write_wait(loop, thread, &wait, tick_ns);
    watch->delay_ns = 0;
}

/* Returns whether to look again at the next tick. */
static bool look_at(struct event_loop *loop, struct thread *thread, uint64_t tick_ns) {
    struct wait_state *watch = &thread->watch;
    struct schedule before = watch->schedule;
    if (!thread->process->space.count) return true; /* it is held before exec, or just past one */
    if (is_for_py_spy(loop, thread->process) || !read_schedule(thread, &watch->schedule)) {
        if (errno == EMFILE) tree_trouble(loop, thread->process, TROUBLE_CANNOT_WATCH, errno);
        end_wait(loop, thread, tick_ns);
        return false;
    }
    uint64_t unseen_ns = watch->wait.id || !watch->looked_ns ? 0 : tick_ns - watch->looked_ns;
    watch->looked_ns = tick_ns;
    /* A thread that has woken, and is moved to another run queue, gets its delay so far without an arrival. */
    if (watch->wait.id && watch->schedule.arrivals == before.arrivals && watch->schedule.delayed_ns == before.delayed_ns)
        return tick_ns < watch->wait.start_ns + DORMANT_AFTER_NS;

    /* The clocks go back when an exec gives the id to another thread. */
    bool comparable = before.arrivals && watch->schedule.ran_ns >= before.ran_ns &&
                      watch->schedule.delayed_ns >= before.delayed_ns;
    uint64_t delay_ns = comparable ? watch->schedule.delayed_ns - before.delayed_ns : 0;
    uint64_t ran_ns = comparable ? watch->schedule.ran_ns - before.ran_ns : 0;
    end_wait(loop, thread, tick_ns - delay_ns - ran_ns);
    count_delay(loop, thread, delay_ns, tick_ns - (unseen_ns ? 0 : ran_ns));
    begin_wait(loop, thread, tick_ns, unseen_ns);
    return true;
}

void waits_tick(struct event_loop *loop, bool last) {
    uint64_t tick_ns = now_ns();
    size_t kept = 0;
    loop->looks_closely = false;
    for (size_t i = 0; i < loop->active.count && !last; i++) {
        struct thread *thread = table_find(&loop->threads, loop->active.items[i], 0);
        if (!thread || !thread->watch.active) continue;
        struct event look = turns_begin_look(loop, thread);
        errno = 0;
        thread->watch.active = look_at(loop, thread, tick_ns);
        thread->watch.active |= turns_end_look(loop, thread, look);
        if (thread->watch.active) loop->active.items[kept++] = thread->tid;
        else close_files(&thread->watch);
    }
    loop->active.count = kept;
    loop->waits_looked_ns = tick_ns;
    if (!last && tick_ns < loop->waits_due_ns) return;
    /* A wait that goes on is written again under the same id, so that a killed recording has it too. */
    loop->waits_due_ns = tick_ns + WRITTEN_EVERY_NS;
    FOR_EACH(struct thread, thread, &loop->threads) {
        if (thread->watch.wait.id) loop->stirred_ns = tick_ns;
        if (last) waits_leave(loop, thread, tick_ns);
        else if (thread->watch.wait.id) write_wait(loop, thread, &thread->watch.wait, tick_ns);
    }
}

void waits_restart(struct event_loop *loop) {
    uint64_t now = now_ns();
    FOR_EACH(struct thread, thread, &loop->threads) {
        end_wait(loop, thread, now);
        thread->last_stack = 0;
        waits_wake(loop, thread);
    }
}
