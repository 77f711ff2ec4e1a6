/* Holds each process's rows against its CPU clock, ten times a second and at its end, and writes what they lack as
 * marker rows. accounting.h has the rules. */
#include "agent/timer/shared.h"
#include "sampler/event_loop.h"
#include "sampler/perf/perf.h"
#include "sampler/poller/poller.h"
#include "sampler/speed.h"

#define CHECK_NS (100 * MS)
/* The longest tick of the scheduler. A running thread's clock can be that far behind, and so can a trigger. */
#define TICK_NS (10 * MS)
/* Reading a process's threads waits this many times what it cost. */
#define THRIFT 200
/* A timer also counts time that a hypervisor takes. Past this part of the CPU time, samples are thinned. */
#define SURPLUS_PART 200
#define MOST_OVERPAID_INTERVALS 32
/* So that memory stays bounded after pyprof has been suspended for long. */
#define MOST_ROWS_AT_A_CHECK 100000
#define MOST_ROWS_AT_THE_END 2000000

static const enum marker drop_markers[DROP_KINDS] = {
    [DROP_OVERFLOW] = MARKER_DROPPED_OVERFLOW,
    [DROP_THROTTLED] = MARKER_DROPPED_THROTTLED,
    [DROP_LATE] = MARKER_DROPPED_LATE,
    [DROP_UNREADABLE] = MARKER_DROPPED_UNREADABLE,
};

struct period {
    uint64_t from_ns, to_ns;
};

static uint64_t interval_of(const struct event_loop *loop) { return loop->sampler->options.interval_ns; }

static bool is_by_ptrace(const struct event_loop *loop, const struct process *process) {
    return loop->sampler->poller && loop->sampler->poller->stop_threads && !process->by_timer;
}

/* Then a count of lost records is not all CPU time, and has to be reported as it is. */
static bool samples_events(const struct event_loop *loop) {
    return !loop->sampler->options.cpu_time || (loop->sampler->perf && loop->sampler->perf->samples_events);
}

static bool is_accounted(struct event_loop *loop, const struct process *process) {
    return loop->sampler->options.cpu_time && !is_for_py_spy(loop, process);
}

static void write_markers(struct event_loop *loop, struct process *process, uint64_t thread, enum marker marker,
                          uint64_t count, struct period period) {
    struct output *output = &loop->sampler->output;
    uint64_t stack = output_marker(output, marker), from_ns = MIN(MAX(period.from_ns, process->since_ns), period.to_ns);
    double step_ns = (double)(period.to_ns - from_ns) / count;
    for (uint64_t i = 0; i < count; i++)
        output_sample(output, from_ns + (uint64_t)((i + 0.5) * step_ns), thread, stack);
    process->account.on_rows_ns += count * interval_of(loop);
}

static void write_for_thread(struct event_loop *loop, struct thread *thread, enum marker marker, uint64_t count,
                             struct period period) {
    write_markers(loop, thread->process, tree_thread_serial(loop, thread), marker, count, period);
    thread->account.on_rows_ns += count * interval_of(loop);
}

/* Tells Python of markers that the clock showed to be due. */
static void report_missing(struct event_loop *loop, struct process *process, enum marker marker, uint64_t count) {
    if (marker != MARKER_DROPPED_OVERFLOW && marker != MARKER_DROPPED_THROTTLED)
        output_event(&loop->sampler->output,
                     (struct sampler_event){OUTPUT_UNSAMPLED, process->pid, now_ns(), .unsampled = {marker, count}});
    else if (!samples_events(loop))
        dropped_add(loop, process->pid, marker == MARKER_DROPPED_OVERFLOW ? DROP_OVERFLOW : DROP_THROTTLED, count);
}

static bool read_thread_clock(const struct thread *thread, uint64_t *ran_ns) {
    struct schedule schedule;
    int file = thread_open(thread->process->pid, thread->tid, "schedstat");
    bool was_read = file >= 0 && schedule_read(file, &schedule);
    if (file >= 0) close(file);
    if (was_read) *ran_ns = schedule.ran_ns;
    return was_read;
}

void account_begin(struct event_loop *loop, struct thread *thread, const struct event *birth) {
    if (!loop->sampler->options.cpu_time) return;
    if (birth->type == EVENT_FORK) thread->account.creator = birth->parent.tid;
    else read_thread_clock(thread, &thread->account.before_ns);
    if (!thread->process->account.checked_ns)
        thread->process->account.from_ns = thread->process->account.checked_ns = birth->time_ns;
}

void account_sample(struct event_loop *loop, struct thread *thread, uint64_t time_ns, uint64_t stack, uint64_t weight) {
    struct process_account *account = &thread->process->account;
    thread->account.tail.count = 0;
    thread->account.sampled_ns = time_ns;
    if (loop->sampler->speed)
        speed_note(loop->sampler->speed, thread->process->pid, thread->tid, weight * interval_of(loop));
    for (uint64_t i = 0; i < weight; i++) {
        if (account->surplus && ++account->passed % THINNED_ONE_IN == 0) {
            account->surplus--;
            continue;
        }
        output_sample(&loop->sampler->output, time_ns, tree_thread_serial(loop, thread), stack);
        thread->account.on_rows_ns += interval_of(loop);
        account->on_rows_ns += interval_of(loop);
        loop->accounts.sampled_ns += interval_of(loop);
    }
}

static struct period just_before(const struct event_loop *loop, uint64_t time_ns, uint64_t count) {
    return (struct period){time_ns - MIN((count - 1) * interval_of(loop), time_ns), time_ns};
}

void account_dropped(struct event_loop *loop, struct thread *thread, uint64_t time_ns, enum drop why, uint64_t count) {
    if (!thread || loop->sampler->output.backed_up) { /* the clock will show how much it was */
        loop->accounts.lost_ns[thread ? DROP_OVERFLOW : why] = time_ns;
    } else if (count && is_accounted(loop, thread->process)) {
        thread->account.tail.count = 0;
        dropped_add(loop, thread->process->pid, why, count);
        write_for_thread(loop, thread, drop_markers[why], count, just_before(loop, time_ns, count));
    }
}

/* What is held back stays within the slack that `check` allows a thread, so it is not marked as missing too. */
void account_late(struct event_loop *loop, struct thread *thread, uint64_t time_ns, uint64_t count) {
    struct thread_account *account = &thread->account;
    if (account->sampled_ns <= account->slept_ns || account->late + count > 1 + TICK_NS / interval_of(loop))
        return account_dropped(loop, thread, time_ns, DROP_LATE, count);
    account->late += count;
    account->last_late_ns = time_ns;
}

uint64_t account_take_late(struct thread *thread) {
    uint64_t count = thread->account.late;
    thread->account.late = 0;
    return count;
}

void account_on_cpu(struct thread *thread, uint64_t time_ns) {
    uint64_t from_ns = MAX(thread->in_ns, thread->account.counted_ns);
    if (time_ns < from_ns) return;
    if (from_ns && thread->in_ns >= thread->out_ns) thread->process->account.on_cpu_ns += time_ns - from_ns;
    thread->account.counted_ns = time_ns;
}

void account_end_stretch(struct event_loop *loop, struct thread *thread, uint64_t time_ns) {
    struct thread_account *account = &thread->account;
    if (account->late) account_dropped(loop, thread, account->last_late_ns, DROP_LATE, account->late);
    account->late = 0;
    account->slept_ns = time_ns;
}

/* Why a process lacks samples, where that is the same for all its threads; else `otherwise`. */
static enum marker cause_of(const struct event_loop *loop, const struct process *process, struct period period,
                            enum marker otherwise) {
    const uint32_t refusals = 1u << TROUBLE_CANNOT_WATCH | 1u << TROUBLE_LET_GO | 1u << TROUBLE_CANNOT_STOP;
    if (process->troubles & refusals) return MARKER_UNSAMPLED_REFUSED;
    if (loop->accounts.lost_ns[DROP_OVERFLOW] > period.from_ns) return MARKER_DROPPED_OVERFLOW;
    if (loop->accounts.lost_ns[DROP_THROTTLED] > period.from_ns) return MARKER_DROPPED_THROTTLED;
    bool has_ticks = process->by_timer && (!process->is_shared || otherwise != MARKER_UNSAMPLED_BETWEEN);
    bool misses_kernel = loop->sampler->perf && !loop->sampler->perf->kernel_time && !has_ticks;
    bool is_brief = otherwise == MARKER_UNSAMPLED_SHORT_THREADS || otherwise == MARKER_UNSAMPLED_SHORT_PROCESS;
    return misses_kernel && !is_brief ? MARKER_UNSAMPLED_KERNEL : otherwise;
}

static int64_t missing_of_thread(const struct thread *thread) {
    const struct thread_account *account = &thread->account;
    return MAX((int64_t)(account->ran_ns - account->before_ns - account->on_rows_ns), 0);
}

/* Marks what live threads lack beyond `slack_ns` each, which may yet be sampled, and no more than `most_ns`.
 * Returns how much they still lack. */
static int64_t mark_live_threads(struct event_loop *loop, struct process *process, struct period period,
                                 int64_t most_ns, int64_t slack_ns) {
    enum marker marker = cause_of(loop, process, period, MARKER_UNSAMPLED_BETWEEN);
    int64_t interval_ns = interval_of(loop), due_ns = 0, left_ns = 0, carried_ns = 0, marked = 0;
    for (struct thread *thread = process->threads; thread; thread = thread->next)
        due_ns += MAX(missing_of_thread(thread) - slack_ns, 0);
    double part = due_ns > most_ns ? (double)MAX(most_ns, 0) / MAX(due_ns, 1) : 1;
    for (struct thread *thread = process->threads; thread; thread = thread->next) {
        carried_ns += (int64_t)(part * MAX(missing_of_thread(thread) - slack_ns, 0));
        int64_t count = carried_ns / interval_ns;
        if (count) write_for_thread(loop, thread, marker, count, period);
        carried_ns -= count * interval_ns;
        marked += count;
        left_ns += missing_of_thread(thread);
    }
    if (marked) report_missing(loop, process, marker, marked);
    return left_ns;
}

/* The time that is no live thread's goes to the one that ended last, which stands for them all. */
static void mark_ended_threads(struct event_loop *loop, struct process *process, struct period period, uint64_t count) {
    struct process_account *account = &process->account;
    enum marker marker = MARKER_UNSAMPLED_START_OR_EXIT;
    if (account->has_short_threads) marker = MARKER_UNSAMPLED_SHORT_THREADS;
    else if (!process->threads && account->on_rows_ns < interval_of(loop)) marker = MARKER_UNSAMPLED_SHORT_PROCESS;
    marker = cause_of(loop, process, period, marker);
    uint64_t thread = count ? tree_ended_serial(loop, process, &account->last_ended) : 0;
    if (!thread) return;
    write_markers(loop, process, thread, marker, count, period);
    report_missing(loop, process, marker, count);
    account->has_short_threads = false;
}

static int64_t missing_of(const struct process *process, uint64_t used_ns) {
    return (int64_t)(used_ns - process->account.on_rows_ns);
}

/* ptrace's samples come by the clock on the wall, so it learns what ended threads used only from here. */
static int64_t offer_to_tails(struct event_loop *loop, struct process *process, int64_t time_ns) {
    if (time_ns <= 0) return 0;
    return is_by_ptrace(loop, process) ? time_ns - tail_pool_take(&process->account.pool, process, time_ns) : time_ns;
}

static void note_surplus(struct event_loop *loop, struct process *process, uint64_t used_ns) {
    int64_t surplus_ns = -missing_of(process, used_ns) - used_ns / SURPLUS_PART;
    for (struct thread *thread = process->threads; thread && surplus_ns > 0; thread = thread->next)
        if (thread->account.on_rows_ns && thread->in_ns >= thread->out_ns) surplus_ns -= TICK_NS;
    process->account.surplus = MAX(surplus_ns, 0) / interval_of(loop);
}

/* What a thread's next sample may yet stand for. ptrace's pays for all the time since the last, or says that it cannot. */
static int64_t slack_of(const struct event_loop *loop, const struct process *process) {
    if (is_by_ptrace(loop, process)) return INT64_MAX;
    bool is_timers_alone = process->by_timer && !process->is_shared;
    uint64_t intervals = is_timers_alone ? TIMER_CHANCE_INTERVALS + TIMER_MOST_MISSED_INTERVALS : 2;
    return (int64_t)(intervals * interval_of(loop) + TICK_NS);
}

/* Only what was missing at the last check too is marked, so a sample that is on its way is not counted twice. */
static void check(struct event_loop *loop, struct process *process, uint64_t time_ns, uint64_t used_ns) {
    struct process_account *account = &process->account;
    struct period period = {account->from_ns, account->checked_ns};
    account->is_being_read = false;
    if (!is_accounted(loop, process)) account->on_rows_ns = used_ns; /* py-spy's share, should it call exec */
    if (loop->sampler->output.backed_up) return;
    int64_t limit_ns = MOST_ROWS_AT_A_CHECK * interval_of(loop);
    bool is_behind = account->missing_ns > limit_ns;
    if (account->has_read_threads) {
        uint64_t before_ns = account->on_rows_ns;
        int64_t most_ns = MIN(MIN(account->missing_ns, limit_ns), missing_of(process, used_ns));
        int64_t live_ns = mark_live_threads(loop, process, period, most_ns, slack_of(loop, process));
        int64_t ended_ns =
            MIN(most_ns - (int64_t)(account->on_rows_ns - before_ns), missing_of(process, used_ns) - live_ns);
        if (account->last_ended.time_ns > period.from_ns)
            mark_ended_threads(loop, process, period, offer_to_tails(loop, process, ended_ns) / interval_of(loop));
    }
    note_surplus(loop, process, used_ns);
    account->missing_ns = missing_of(process, used_ns);
    if (!is_behind) account->from_ns = account->checked_ns;
    account->checked_ns = time_ns;
}

void account_take(struct event_loop *loop, const struct event *event) {
    struct thread *thread = table_find(&loop->threads, event->tid, 0);
    struct process *process = table_find(&loop->processes, event->pid, 0);
    if (event->type == EVENT_CPU_CLOCK) {
        if (process && process->account.is_being_read) check(loop, process, event->time_ns, event->cpu_ns);
        return;
    }
    enum drop why = event->dropped.reason;
    uint64_t count = event->dropped.count;
    if (event->type == EVENT_UNSAMPLED) {
        if (!thread || loop->sampler->output.backed_up) return;
        write_for_thread(loop, thread, MARKER_UNSAMPLED_BETWEEN, count, just_before(loop, event->time_ns, count));
        report_missing(loop, thread->process, MARKER_UNSAMPLED_BETWEEN, count);
    } else if (why == DROP_OVERFLOW || why == DROP_THROTTLED) { /* the count is a guess, or of other records too */
        account_dropped(loop, NULL, event->time_ns, why, count);
        if (samples_events(loop)) dropped_add(loop, event->pid, why, count);
    } else {
        account_dropped(loop, thread, event->time_ns, why, count);
    }
}

static void read_thread_clocks(struct event_loop *loop, struct process *process) {
    for (struct thread *thread = process->threads; thread; thread = thread->next) {
        bool is_asleep = loop->sampler->perf && thread->account.ran_ns && thread->out_ns > thread->in_ns &&
                         thread->out_ns < process->account.from_ns &&
                         loop->accounts.lost_ns[DROP_OVERFLOW] < thread->out_ns;
        if (!is_asleep) read_thread_clock(thread, &thread->account.ran_ns);
    }
}

/* The reading goes through the inbox, so that it is taken after the samples that came before it. */
static void read_clocks(struct event_loop *loop, struct process *process, uint64_t now) {
    struct process_account *account = &process->account;
    if (account->is_being_read || now < account->due_ns || !process->clock) return;
    bool is_idle = process->cpu_ns <= account->read_cpu_ns;
    bool is_behind = account->missing_ns > (int64_t)(MOST_ROWS_AT_A_CHECK * interval_of(loop));
    if (is_idle && account->read_cpu_ns == account->idle_cpu_ns && !is_behind) {
        account->from_ns = account->checked_ns = now;
        return;
    }
    if (is_idle) account->idle_cpu_ns = account->read_cpu_ns;
    uint64_t began_ns = now_ns(), cpu_ns = clock_ns(process->clock);
    if (!cpu_ns) return;
    account->has_read_threads = account->missing_ns >= (int64_t)(2 * interval_of(loop));
    if (account->has_read_threads) {
        uint64_t own_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID);
        read_thread_clocks(loop, process);
        account->due_ns = now + THRIFT * (clock_ns(CLOCK_THREAD_CPUTIME_ID) - own_ns);
    }
    account->read_cpu_ns = cpu_ns;
    account->is_being_read = true;
    inbox_post_one(&loop->sampler->inbox, (struct event){began_ns, .type = EVENT_CPU_CLOCK, .pid = process->pid,
                                                         .cpu_ns = cpu_ns - MIN(process->cpu_before_ns, cpu_ns)});
}

void account_tick(struct event_loop *loop, uint64_t now) {
    if (!loop->sampler->options.cpu_time || now < loop->accounts.due_ns) return;
    loop->accounts.due_ns = now + CHECK_NS;
    short_threads_tick(loop, now, false);
    FOR_EACH(struct process, process, &loop->processes) read_clocks(loop, process, now);
}

void account_end_thread(struct event_loop *loop, struct thread *thread, uint64_t time_ns) {
    if (!loop->sampler->options.cpu_time) return;
    account_end_stretch(loop, thread, time_ns);
    if (is_short(&thread->account, interval_of(loop))) short_thread_ended(loop, thread, time_ns);
    free(thread->account.tail.items);
    struct ended_thread *ended = &thread->process->account.last_ended;
    *ended = (struct ended_thread){thread->tid, thread->serial, .time_ns = time_ns};
    memcpy(ended->name, thread->name, NAME_BYTES);
}

/* A tick that finds a brief process stands for those too that no tick found. So they lack that much less. */
static int64_t less_overpaid(struct event_loop *loop, int64_t missing_ns) {
    struct accounts *accounts = &loop->accounts;
    if (!loop->sampler->timers) return missing_ns;
    int64_t interval_ns = interval_of(loop);
    int64_t taken_ns = MIN(MIN(missing_ns, accounts->overpaid_ns), TIMER_CHANCE_INTERVALS * interval_ns);
    accounts->overpaid_ns = MIN(accounts->overpaid_ns - taken_ns, MOST_OVERPAID_INTERVALS * interval_ns);
    return missing_ns - taken_ns;
}

void account_close(struct event_loop *loop, struct process *process, uint64_t time_ns) {
    struct process_account *account = &process->account;
    struct period period = {account->from_ns, time_ns};
    for (struct thread *thread = process->threads; thread; thread = thread->next)
        account_end_stretch(loop, thread, time_ns);
    if (is_accounted(loop, process)) {
        uint64_t used_ns = MIN(usage_cpu_ns(process), account->on_rows_ns + MOST_ROWS_AT_THE_END * interval_of(loop));
        read_thread_clocks(loop, process);
        mark_live_threads(loop, process, period, missing_of(process, used_ns), 0);
        /* Parts of an interval are carried from process to process, so that many brief ones add up. */
        uint64_t left_ns = offer_to_tails(loop, process, less_overpaid(loop, missing_of(process, used_ns)));
        if (left_ns) {
            left_ns += loop->accounts.carried_ns;
            loop->accounts.carried_ns = left_ns % interval_of(loop);
            mark_ended_threads(loop, process, period, left_ns / interval_of(loop));
        }
    }
    tail_pool_pay(loop, &account->pool, UINT64_MAX);
}

void accounts_free(struct event_loop *loop) {
    FOR_EACH(struct thread, thread, &loop->threads) free(thread->account.tail.items);
    FOR_EACH(struct process, process, &loop->processes) free(process->account.pool.samples.items);
    free(loop->accounts.processes.samples.items);
    for (size_t i = 0; i < COUNT_OF(loop->accounts.ended); i++)
        table_clear(&loop->accounts.ended[i], NULL);
}
