/* Puts the timers' samples in their place among the other trigger's events, and decides which of the two samples a
 * process. timer.h has the rules. */
#include "sampler/timer/timer.h"

#include <errno.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "sampler/poller/proc_files.h"

#define BACKLOG 4096
#define MOST_AT_ONCE 512
#define STRANGER_NS SECOND /* by then the poller has found a process, if it is one of the program's */
#define CHECKED_INTERVALS 64
#define CHECKED_NS (100 * MS)
#define TOLD_AFTER_NS (100 * MS)

int timers_new(struct sampler *sampler, const char *socket_name, bool may_share, bool may_give_way,
               size_t spare_threads) {
    struct timers *timers = sampler->timers = NEW(struct timers);
    timers->may_share = may_share;
    timers->may_give_way = may_give_way;
    timers->dither.most_wakers = MIN(spare_threads, MAX_WAKERS);
    struct timespec tick;
    clock_getres(CLOCK_MONOTONIC_COARSE, &tick);
    timers->tick_ns = tick.tv_nsec;
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    size_t size = strnlen(socket_name, sizeof address.sun_path - 1);
    memcpy(address.sun_path + 1, socket_name, size);
    timers->listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    bool failed = timers->listener < 0 ||
                  bind(timers->listener, (void *)&address, offsetof(struct sockaddr_un, sun_path) + 1 + size) ||
                  listen(timers->listener, BACKLOG);
    return failed ? errno : 0;
}

static void free_sources(void *newest) {
    for (struct timer_source *source = newest, *older; source; source = older) {
        older = source->older;
        source_free(source);
    }
}

static void close_all(struct timers *timers) {
    if (timers->listener >= 0) close(timers->listener);
    timers->listener = -1;
    while (timers->callers.count)
        close(timers->callers.items[--timers->callers.count].file);
    table_clear(&timers->sources, free_sources);
    dither_end(&timers->dither);
}

void timers_free(struct sampler *sampler) {
    close_all(sampler->timers);
    free(sampler->timers->callers.items);
    free(sampler->timers);
}

static void take_dropped(struct event_loop *loop, struct timer_source *source) {
    uint64_t interval_ns = loop->sampler->options.interval_ns, total = source->header->dropped;
    uint64_t count = MIN(total - source->dropped, UINT32_MAX);
    source->dropped = total;
    source->sampled_ns += count * interval_ns;
    if (count)
        inbox_post_one(&loop->sampler->inbox, (struct event){now_ns(), .type = EVENT_DROPPED, .pid = source->pid,
                                                             .dropped = {DROP_OVERFLOW, count}});
}

void timers_collect(struct event_loop *loop) {
    struct sampler *sampler = loop->sampler;
    struct timers *timers = sampler->timers;
    struct timer_source *fresh;
    for (int taken = 0; taken < MOST_AT_ONCE && (fresh = source_accept(timers, sampler->options.origin_ns)); taken++) {
        fresh->older = table_find(&timers->sources, fresh->pid, 0);
        table_keep(&timers->sources, fresh->pid, 0, fresh);
    }
    FOR_EACH(struct timer_source, newest, &timers->sources) {
        for (struct timer_source *source = newest; source; source = source->older) {
            if (source->end) continue;
            uint32_t end = source->header->end;
            source_drain(source, sampler->options.interval_ns);
            take_dropped(loop, source);
            if (end) source_end(source, MIN(end, TIMER_END_UNWANTED));
        }
    }
}

/* The poller misses a thread that lives for a few milliseconds. */
static void record(struct event_loop *loop, const struct event *event) {
    struct event life = {event->time_ns, .type = EVENT_FORK, .pid = event->pid, .tid = event->tid,
                         .parent = {event->pid, event->pid}};
    char path[64];
    const struct thread *known = table_find(&loop->threads, event->tid, 0);
    if (event->tid <= 0 || (known && known->process->pid != event->pid)) return;
    bool is_unknown = !known && table_get(&loop->processes, event->pid, 0);
    if (is_unknown) tree_apply(loop, &life);
    sample_record(loop, event);
    lockstep_note(loop, event);
    if (!is_unknown) return;
    snprintf(path, sizeof path, "/proc/%d/task/%d", event->pid, event->tid);
    struct event death = {event->time_ns, .type = EVENT_EXIT, .pid = event->pid, .tid = event->tid};
    if (access(path, F_OK)) tree_apply(loop, &death);
}

static void record_before(struct event_loop *loop, struct timer_source *source, uint64_t time_ns, pid_t tid) {
    size_t kept = 0;
    for (size_t i = 0; i < source->samples.count; i++) {
        struct event *event = &source->samples.items[i];
        if (event->time_ns >= time_ns || (tid && event->tid != tid)) {
            source->samples.items[kept++] = *event;
            continue;
        }
        record(loop, event);
        sample_clear(event->sample);
        free(event->sample);
    }
    source->samples.count = kept;
}

static void remove_sources(struct event_loop *loop, pid_t pid) {
    free_sources((void *)table_remove(&loop->sampler->timers->sources, pid, 0));
    process_table_set_by_timer(&loop->sampler->process_table, pid, false);
}

/* Whether the timers may be those of the program that an exec starts. The poller sees an exec late, when they may
 * have begun. Only the newest can be, and those of a program that it missed altogether are lost. */
static bool may_follow_exec(const struct event_loop *loop, const struct timer_source *source, uint64_t exec_ns) {
    return source->start_ns > exec_ns || (loop->sampler->poller && !source->is_settled && !source->is_forked);
}

static void before_exec(struct event_loop *loop, struct timer_source *newest, uint64_t exec_ns) {
    struct timer_source **link = &newest;
    bool has_new_program = false;
    for (struct timer_source *source; (source = *link);) {
        bool is_new = may_follow_exec(loop, source, exec_ns);
        if (is_new && (source->start_ns > exec_ns || !has_new_program)) {
            has_new_program |= source->start_ns <= exec_ns;
            link = &source->older;
            continue;
        }
        if (!is_new) record_before(loop, source, UINT64_MAX, 0);
        pid_t pid = source->pid;
        *link = source->older;
        source_free(source);
        if (newest) table_keep(&loop->sampler->timers->sources, pid, 0, newest);
        else table_remove(&loop->sampler->timers->sources, pid, 0), remove_sources(loop, pid);
    }
}

void timers_before(struct event_loop *loop, const struct event *event) {
    bool is_exact = loop->sampler->perf;
    if (event->type != EVENT_EXEC && event->type != EVENT_EXIT && (event->type != EVENT_MAP || !is_exact)) return;
    struct timer_source *newest = table_find(&loop->sampler->timers->sources, event->pid, 0);
    if (event->type == EVENT_EXEC) return before_exec(loop, newest, event->time_ns);
    const struct process *process = table_find(&loop->processes, event->pid, 0);
    for (struct timer_source *source = newest; source && process; source = source->older) {
        bool was_exec_seen = is_exact || source->is_settled || source->is_forked || !process->forked;
        if (was_exec_seen) record_before(loop, source, event->time_ns, event->type == EVENT_EXIT ? event->tid : 0);
    }
}

static uint64_t user_time_ns(pid_t pid) {
    char text[1024];
    unsigned long long ticks = 0;
    proc_read(pid, "stat", text, sizeof text);
    const char *rest = strrchr(text, ')');
    if (rest) sscanf(rest, ") %*c %*d %*d %*d %*d %*d %*u %*u %*u %*u %*u %llu", &ticks);
    return ticks * SECOND / sysconf(_SC_CLK_TCK);
}

struct schedule schedule_of(pid_t pid, pid_t tid) {
    struct schedule schedule = {0};
    int file = 0;
    polled_schedule(&file, pid, tid, &schedule);
    polled_close(&file);
    return schedule;
}

/* Threads that libc starts for itself have no timer, and a thread that always sleeps at the tick gets no signal.
 * Only user time counts, since a long system call has its sample at its end. */
static void check_silence(struct timer_source *source, const struct process *process, uint64_t interval_ns) {
    uint64_t now = now_ns();
    if (source->checked_ns && (process->cpu_ns - source->checked_cpu_ns < CHECKED_INTERVALS * interval_ns ||
                               now - source->checked_ns < CHECKED_NS))
        return;
    uint64_t user_ns = user_time_ns(process->pid), used_ns = user_ns - MIN(source->checked_user_ns, user_ns);
    bool is_silent =
        source->checked_ns && used_ns > CHECKED_INTERVALS / 2 * interval_ns && source->sampled_ns < used_ns / 2;
    if (is_silent && (source->was_silent || !source->sampled_ns)) source_end(source, TIMER_END_SILENT);
    source->was_silent = is_silent;
    source->checked_ns = now;
    source->checked_cpu_ns = process->cpu_ns;
    source->checked_user_ns = user_ns;
    source->sampled_ns = 0;
}

static void tend(struct event_loop *loop, struct timer_source *source, struct process *process) {
    struct process_table *table = &loop->sampler->process_table;
    if (source->is_settled && is_for_py_spy(loop, process)) source_end(source, TIMER_END_UNWANTED);
    if (source->is_settled && !source->end) check_silence(source, process, loop->sampler->options.interval_ns);
    if (!source->end) dither_listen(loop, source), short_work_judge(loop, source, process);
    struct process_info info = process_table_get(table, source->pid);
    if (loop->sampler->timers->may_share) sharing_decide(loop, source, process);
    bool is_alone = !source->end && !is_shared_at(&source->sharing, now_ns());
    if (info.by_timer != is_alone) process_table_set_by_timer(table, source->pid, is_alone);
    if (info.stack_bytes > source->header->stack_bytes) source->header->stack_bytes = info.stack_bytes;
    process->by_timer = !source->end;
    process->is_shared = !is_alone;
}

void timers_settle(struct event_loop *loop, uint64_t horizon_ns, bool last) {
    struct timers *timers = loop->sampler->timers;
    /* The poller's horizon is the end of a pass through /proc, which has seen what happened before the last one's. */
    if (last || loop->sampler->perf) timers->settled_ns = last ? UINT64_MAX : horizon_ns;
    else if (horizon_ns != timers->horizon_ns) timers->settled_ns = timers->horizon_ns;
    timers->horizon_ns = horizon_ns;

    FOR_EACH(struct timer_source, newest, &timers->sources) {
        struct process *process = table_find(&loop->processes, newest->pid, 0);
        bool is_gone = !process && (newest->is_settled || newest->start_ns + STRANGER_NS < timers->settled_ns);
        if (is_gone) remove_sources(loop, newest->pid);
        if (!process) continue;
        for (struct timer_source *source = newest; source; source = source->older) {
            source->is_settled |= source->start_ns < timers->settled_ns && process->threads;
            if (source->is_settled) record_before(loop, source, timers->settled_ns, 0);
        }
        /* A process has one ring at a time, so the others are of programs, or of processes, that are gone. */
        if (newest->is_settled) free_sources(newest->older), newest->older = NULL;
        if (process->threads) tend(loop, newest, process);
    }
    if (last) close_all(timers);
    else dither_tend(&timers->dither);
}

bool timers_replace(struct event_loop *loop, struct process *process, const struct sample *sample) {
    if (!loop->sampler->timers || sample->by_timer || sample->event) return false;
    enum timer_end why = TIMER_END_NONE;
    struct timer_source *source = table_find(&loop->sampler->timers->sources, process->pid, 0);
    for (; source; source = source->older) {
        if (sample->taken_ns < source->start_ns) continue;
        why = source->end;
        if (sample->taken_ns >= source->end_ns) continue;
        if (!is_shared_at(&source->sharing, sample->taken_ns)) return true;
        if (sample->is_extra) return false;
        source->sampled_ns += loop->sampler->options.interval_ns;
        source->sharing.sampled_ns += loop->sampler->options.interval_ns;
        return false;
    }
    if (!sample->is_extra) process->untimed_ns += sample->weight * loop->sampler->options.interval_ns;
    if (process->untimed_ns > TOLD_AFTER_NS && why != TIMER_END_UNWANTED)
        tree_trouble(loop, process, TROUBLE_NO_TIMER, why);
    return false;
}
