/* -systemtrace: pairs each system call's two ends, and follows each thread's scheduling. The event loop's thread.
 *
 * Everything is tallied, and then listed as a row. A program can make calls faster than rows can be stored,
 * and then rows are left out and counted: the tallies stay exact. */
#include <sys/syscall.h>

#include "sampler/event_loop.h"
#include "sampler/perf/perf.h"

#define LARGEST_ERRNO 4095

struct tally {
    pid_t pid;
    int64_t code;
    uint64_t thread, stack, count, errors, total_ns, longest_ns;
};

static struct tally *tally(struct event_loop *loop, struct thread *thread, int64_t code, uint64_t stack, uint64_t count,
                           uint64_t time_ns) {
    uint64_t serial = thread ? tree_thread_serial(loop, thread) : 0, key = serial << 32 | (uint32_t)code;
    struct tally *found = table_find(&loop->tallies, key, stack);
    if (!found) {
        table_keep(&loop->tallies, key, stack, found = NEW(struct tally));
        *found = (struct tally){thread ? thread->process->pid : 0, code, serial, stack, .count = 0};
    }
    found->count += count;
    found->total_ns += time_ns;
    found->longest_ns = MAX(found->longest_ns, time_ns / MAX(count, 1));
    return found;
}

void trace_report(struct event_loop *loop, uint64_t time_ns) {
    struct output *output = &loop->sampler->output;
    FOR_EACH(struct tally, each, &loop->tallies) {
        uint64_t stack = each->stack;
        if (each->code >= 0)
            stack = output_call(output, stack ? stack : output_marker(output, MARKER_UNREAD), each->code);
        struct tally_row row = {each->thread, each->code,     stack,           each->count,
                                each->errors, each->total_ns, each->longest_ns};
        output_event_text(output, (struct sampler_event){OUTPUT_TALLY, each->pid, .time_ns = time_ns},
                           (struct text){&row, sizeof row}, text_of(""));
    }
    table_clear(&loop->tallies, free);
}

static void list(struct event_loop *loop, struct thread *thread, enum rows kind, struct row row, bool precious) {
    if (!precious && output_is_crowded(&loop->sampler->output)) {
        tally(loop, thread, TALLY_UNLISTED, 0, 1, 0);
        return;
    }
    row.thread = tree_thread_serial(loop, thread);
    output_row(&loop->sampler->output, kind, row);
}

/* With no result, the call had not returned when its thread or the recording ended. */
static void end_call(struct event_loop *loop, struct thread *thread, uint64_t time_ns, const int64_t *result) {
    struct open_call *call = &thread->trace.call;
    uint64_t length_ns = call->start_ns ? time_ns - MIN(call->start_ns, time_ns) : 0, file = 0;
    if (length_ns < SLOW_CALL_NS) call->stack = 0; /* a timer's sample happened to fall in it */
    if (result)
        tally(loop, thread, call->number, call->stack, 1, length_ns)->errors +=
            *result < 0 && *result >= -LARGEST_ERRNO;
    if (call->file)
        output_event_text(
            &loop->sampler->output,
            (struct sampler_event){OUTPUT_FILE, thread->process->pid, .file = {file = ++loop->last_serial}},
            text_of(call->file), text_of(""));
    list(loop, thread, ROWS_CALLS,
         (struct row){time_ns - length_ns,
                      0,
                      .call = {call->start_ns ? (int64_t)length_ns : NOT_KNOWN, call->number, result ? *result : NOT_KNOWN,
                       call->stack, file}},
         length_ns >= SLOW_CALL_NS && !loop->sampler->output.backed_up);
    free(call->file);
    *call = (struct open_call){0};
}

static void take_enter(struct event_loop *loop, struct thread *thread, const struct event *event) {
    const struct traced *traced = &event->traced;
    if (traced->number < 0) return;
    if (thread->trace.call.start_ns) end_call(loop, thread, event->time_ns, NULL); /* its return was lost */
    thread->trace.call =
        (struct open_call){event->time_ns, traced->number, {traced->values[0], traced->values[1]}, .stack = 0};
    if (traced->kernel_tid && traced->kernel_tid != thread->trace.kernel_tid)
        table_put(&loop->by_kernel_tid, thread->trace.kernel_tid = traced->kernel_tid, 0, thread->tid);
    if (!thread->trace.calling) PUSH(&loop->calling, thread->tid);
    thread->trace.calling = true;
}

/* A return with no call before it is a new thread's first moment, or the end of the agent's call or of one from
 * before the recording. The exec that starts a launched program counts, as it does for strace. */
static void take_leave(struct event_loop *loop, struct thread *thread, const struct event *event) {
    struct open_call *call = &thread->trace.call;
    int32_t number = event->traced.number;
    int64_t result = event->traced.values[0];
    bool is_its_own = number == call->number || number < 0 /* sigreturn */ || number == SYS_execve /* or execveat */;
    if (call->start_ns && !is_its_own) end_call(loop, thread, event->time_ns, NULL);
    if (!call->start_ns && number != SYS_execve) return;
    if (!call->start_ns) call->number = number;
    end_call(loop, thread, event->time_ns, &result);
}

static bool is_asleep(const struct thread *thread) {
    char status[STATUS_BYTES];
    return proc_read(thread->tid, "status", status, sizeof status) && !strstr(status, "\nState:\tR");
}

void trace_found(struct event_loop *loop, struct thread *thread) {
    if (loop->sampler->tracing != TRACING_BY_PERF) return;
    thread->trace.was_asleep = is_asleep(thread);
    thread->trace.since_ns = now_ns();
}

/* No record tells of a sleep that began before the recording. The thread may have woken before its events were
 * enabled, so the sleep counts only once it is seen to end, or to last to the end. */
static void confirm_first_sleep(struct syscall_state *trace) {
    if (!trace->state && trace->was_asleep) trace->state = TALLY_BLOCKED, trace->cpu = -1;
}

static void change_state(struct event_loop *loop, struct thread *thread, enum tally_code state, int cpu,
                         uint64_t time_ns) {
    struct syscall_state *trace = &thread->trace;
    if (state == trace->state) return;
    if (trace->state && time_ns >= trace->since_ns) {
        tally(loop, thread, trace->state, 0, 1, time_ns - trace->since_ns);
        list(loop, thread, ROWS_STATES,
             (struct row){trace->since_ns, 0, .state = {time_ns - trace->since_ns, trace->state, trace->cpu}}, false);
    }
    trace->was_asleep = false;
    trace->state = state;
    trace->since_ns = time_ns;
    trace->cpu = cpu;
}

void trace_take(struct event_loop *loop, const struct event *event) {
    if (event->type == EVENT_TALLY) {
        struct thread *whose = table_find(&loop->threads, event->tid, 0);
        tally(loop, whose, event->tally.code, 0, event->tally.count, event->tally.time_ns)->longest_ns = 0;
        return;
    }
    /* A wake-up is recorded in the waker's context, and names the woken thread. */
    pid_t tid =
        event->type == EVENT_WAKE ? (pid_t)table_get(&loop->by_kernel_tid, event->traced.kernel_tid, 0) : event->tid;
    struct thread *thread = table_find(&loop->threads, tid, 0);
    if (event->type == EVENT_WAKE) {
        if (thread && thread->trace.state == TALLY_BLOCKED)
            change_state(loop, thread, TALLY_RUNNABLE, -1, event->time_ns);
        return;
    }
    if (!thread) {
        if (event->type != EVENT_SWITCH && !tree_thread(loop, event)) tally(loop, NULL, TALLY_LOST, 0, 1, 0);
        return;
    }
    if (event->type == EVENT_SWITCH) {
        enum tally_code state = !event->switched.out        ? TALLY_RUNNING
                                : event->switched.preempted ? TALLY_PREEMPTED
                                                            : TALLY_BLOCKED;
        if (state == TALLY_RUNNING) confirm_first_sleep(&thread->trace);
        return change_state(loop, thread, state, state == TALLY_RUNNING ? event->switched.cpu : -1, event->time_ns);
    }
    if (is_duplicate(thread, event->traced.slot, event->traced.source)) return;
    if (!thread->trace.state && event->traced.source) /* it has not left its CPU since the recording began */
        change_state(loop, thread, TALLY_RUNNING, event->traced.slot / MAX_SOURCES, event->time_ns);
    strays_expect(loop, thread->process);
    if (event->type == EVENT_ENTER) return take_enter(loop, thread, event);
    if (event->type == EVENT_LEAVE) return take_leave(loop, thread, event);
    tally(loop, thread, event->traced.number ? TALLY_MAJOR_FAULT : TALLY_MINOR_FAULT, 0, 1, 0);
    list(loop, thread, ROWS_FAULTS, (struct row){event->time_ns, 0, .fault = {event->traced.number}}, false);
}

void trace_leave(struct event_loop *loop, struct thread *thread, uint64_t time_ns) {
    if (!loop->sampler->tracing) return;
    if (thread->trace.call.start_ns) end_call(loop, thread, time_ns, NULL);
    if (thread->trace.was_asleep && is_asleep(thread)) confirm_first_sleep(&thread->trace);
    change_state(loop, thread, 0, -1, time_ns);
    if (thread->serial) trace_report(loop, time_ns); /* while its number still means something */
    table_remove(&loop->by_kernel_tid, thread->trace.kernel_tid, 0);
}
