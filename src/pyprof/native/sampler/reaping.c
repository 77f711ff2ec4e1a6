/* Holds the parents' totals of reaped children against the processes that are gone. reaping.h has the rules. */
#include <stdio.h>
#include <unistd.h>

#include "sampler/event_loop.h"

#define CHECK_NS (100 * MS)
/* A total is two figures, each rounded down to a hundredth of a second. */
#define ROUNDING_NS (20 * MS)
/* Less than this, or than this part of the ended processes' time, is not worth a row among the processes. */
#define LEAST_NS (30 * MS)
#define LEAST_PART 100

enum bound { AT_LEAST, AT_MOST };

/* Returns the page faults of those children, which tell whether there were any; or -1. */
static long long read_children(struct reapee *reapee) {
    char text[1024];
    long long faults, user, system;
    proc_read(reapee->pid, "stat", text, sizeof text);
    const char *rest = strrchr(text, ')'), *form = ") %*c %*d %*d %*d %*d %*d %*u %*u %lld %*u %*u %*u %*u %lld %lld";
    if (!rest || sscanf(rest, form, &faults, &user, &system) != 3) return -1;
    reapee->children_ns = (user + system) * (SECOND / sysconf(_SC_CLK_TCK));
    return faults;
}

static void explain(struct reaping *reaping, int64_t time_ns) {
    reaping->explained.cpu_ns += time_ns;
    reaping->explained.rows_ns += time_ns;
}

static void read_as_earlier(struct reaping *reaping, struct reapee *reapee) {
    if (read_children(reapee) > 0) reapee->rounded_off_ns = ROUNDING_NS;
    if (reapee->is_outsider) return;
    explain(reaping, reapee->children_ns - reapee->earlier_ns);
    reapee->earlier_ns = reapee->children_ns;
}

static struct reapee *add(struct reaping *reaping, pid_t pid, clockid_t clock) {
    struct reapee *reapee = NEW(struct reapee);
    *reapee = (struct reapee){.pid = pid, .clock = clock};
    PUSH(&reaping->reapees, reapee);
    return reapee;
}

void reaping_add(struct event_loop *loop, struct process *process, bool was_running) {
    struct process *parent = table_find(&loop->processes, process->parent, 0);
    process->reapee = add(&loop->reaping, process->pid, process->clock);
    process->reapee->process = process;
    process->reapee->has_children = was_running; /* they may be found first */
    if (parent && parent->reapee) parent->reapee->has_children = true;
    if (was_running) read_as_earlier(&loop->reaping, process->reapee);
}

void reaping_add_outsider(struct event_loop *loop, pid_t pid) {
    clockid_t clock;
    if (clock_getcpuclockid(pid, &clock)) return;
    struct reapee *reapee = add(&loop->reaping, pid, clock);
    reapee->is_outsider = true;
    reapee->clock_ns = clock_ns(clock);
    read_as_earlier(&loop->reaping, reapee);
}

void reaping_start(struct event_loop *loop) {
    struct reaping *reaping = &loop->reaping;
    for (size_t i = 0; i < reaping->reapees.count; i++)
        read_as_earlier(reaping, reaping->reapees.items[i]);
    reaping->read_ns = reaping->reported_ns = now_ns();
}

/* Until a process is closed, and where py-spy samples it, markers are yet to fill its rows up. */
static struct known_time known_of(const struct process *process, bool has_all_rows) {
    uint64_t used_ns = usage_cpu_ns(process), rows_ns = process->account.on_rows_ns;
    return (struct known_time){process->cpu_before_ns + used_ns,
                               process->cpu_before_ns + (has_all_rows ? rows_ns : MAX(rows_ns, used_ns))};
}

void reaping_close(struct event_loop *loop, struct process *process) {
    process->reapee->known = known_of(process, loop->sampler->options.cpu_time && !is_for_py_spy(loop, process));
    process->reapee->process = NULL;
    loop->reaping.ended_ns += process->threads ? 0 : usage_cpu_ns(process);
}

/* Returns whether any more are gone. */
static bool find_gone(struct reaping *reaping) {
    bool are_more_gone = false;
    size_t kept = 0;
    for (size_t i = 0; i < reaping->reapees.count; i++) {
        struct reapee *reapee = reaping->reapees.items[i];
        uint64_t cpu_ns = reapee->clock ? clock_ns(reapee->clock) : 0;
        bool is_gone = !cpu_ns || cpu_ns < reapee->clock_ns;
        are_more_gone |= is_gone && !reapee->is_gone;
        reapee->is_gone = is_gone;
        reapee->has_run = cpu_ns > reapee->clock_ns;
        reapee->clock_ns = MAX(reapee->clock_ns, cpu_ns);
        if (!is_gone || reapee->process) {
            reaping->reapees.items[kept++] = reapee;
            continue;
        }
        explain(reaping, reapee->rounded_off_ns + (reapee->is_outsider ? reapee->clock_ns + reapee->children_ns : 0));
        reaping->explained.cpu_ns += reapee->known.cpu_ns;
        reaping->explained.rows_ns += reapee->known.rows_ns;
        free(reapee);
    }
    reaping->reapees.count = kept;
    return are_more_gone;
}

/* Returns whether all could be read. */
static bool read_totals(struct reaping *reaping, bool of_all_parents) {
    bool is_whole = true;
    for (size_t i = 0; i < reaping->reapees.count; i++) {
        struct reapee *reapee = reaping->reapees.items[i];
        bool is_due = reapee->has_run || (of_all_parents && reapee->has_children);
        if (is_due && !reapee->is_gone) is_whole &= read_children(reapee) >= 0;
    }
    reaping->read_ns = now_ns();
    return is_whole;
}

/* Its total, rounded so that the bound holds. One that has not moved has no new rounding. */
static int64_t total_of(const struct reapee *reapee, enum bound bound) {
    if (reapee->is_outsider) return 0;
    if (reapee->is_gone) return bound == AT_LEAST ? -reapee->rounded_off_ns : 0;
    if (bound == AT_MOST) return reapee->children_ns + reapee->has_children * ROUNDING_NS;
    return MAX(reapee->children_ns - reapee->rounded_off_ns, reapee->earlier_ns);
}

/* By how much the totals exceed what is known. */
static struct known_time excess_of(const struct reaping *reaping, enum bound bound) {
    struct known_time excess = {-reaping->explained.cpu_ns, -reaping->explained.rows_ns};
    for (size_t i = 0; i < reaping->reapees.count; i++) {
        const struct reapee *reapee = reaping->reapees.items[i];
        struct known_time known = reapee->is_gone ? known_of(reapee->process, false) : (struct known_time){0};
        excess.cpu_ns += total_of(reapee, bound) - known.cpu_ns;
        excess.rows_ns += total_of(reapee, bound) - known.rows_ns;
    }
    return excess;
}

/* The totals were read before find_gone looked, so no process counts both in one of them and as still there. */
static void report(struct event_loop *loop) {
    struct reaping *reaping = &loop->reaping;
    struct known_time excess = excess_of(reaping, AT_LEAST), *unseen = &reaping->unseen;
    if (excess.cpu_ns <= unseen->cpu_ns) {
        reaping->reported_ns = reaping->read_ns;
        return;
    }
    if (!unseen->cpu_ns && excess.cpu_ns < MAX((int64_t)LEAST_NS, reaping->ended_ns / LEAST_PART)) return;
    *unseen = (struct known_time){excess.cpu_ns, MAX(unseen->rows_ns, MIN(excess.rows_ns, excess.cpu_ns))};
    output_event(&loop->sampler->output,
                 (struct sampler_event){OUTPUT_UNSEEN, 0, reaping->reported_ns,
                                        .unseen = {reaping->read_ns - reaping->reported_ns, unseen->cpu_ns,
                                                   unseen->rows_ns, reaping->ended_ns}});
    reaping->reported_ns = reaping->read_ns;
}

/* An orphan's time, or that of a child whose parent ignores SIGCHLD, is in none of the totals. It must not hide what
 * others lack. Here the totals were read after find_gone looked, so they have all that they will ever get. */
static void forget_unreaped(struct reaping *reaping) {
    explain(reaping, MIN(excess_of(reaping, AT_MOST).cpu_ns - reaping->unseen.cpu_ns, 0));
}

void reaping_tick(struct event_loop *loop, uint64_t horizon_ns, bool last) {
    struct reaping *reaping = &loop->reaping;
    if (!last && (horizon_ns < reaping->read_ns + CHECK_NS || loop->sampler->output.backed_up)) return;
    bool are_more_gone = find_gone(reaping);
    report(loop);
    if (read_totals(reaping, are_more_gone || last)) forget_unreaped(reaping);
    if (last) find_gone(reaping), report(loop);
}

void reaping_free(struct reaping *reaping) {
    while (reaping->reapees.count)
        free(reaping->reapees.items[--reaping->reapees.count]);
    free(reaping->reapees.items);
}
