/* Finds work that keeps step with the tick, in a process that the timers sample alone. timer.h has the rules.
 *
 * The timers always catch such work at the same points, and their samples cannot show that. So the event loop looks at
 * a sampled thread at random moments, without stopping it, and notes which function it runs and the phase of the
 * tick. Looks are too rough to be samples, but equally rough at every phase. If a function keeps to some phases, the
 * timers give way: to perf events for its user time, or else to ptrace. */
#include <unistd.h>

#include "sampler/timer/timer.h"

#define LATELY_NS (200 * MS)
#define CLOSE_ROUND_NS (1500 * US)
#define MOST_FRAMES 24
#define MOST_LOOKS 2048
#define ENOUGH_LOOKS 128 /* at a thread that shows no pattern, while others have samples too */
#define LEAST_LOOKS 12   /* at a function */
#define LEAST_PART 25    /* of the looks that found the thread running */
/* Values of chi-squared, with 7 degrees of freedom. Chance gives them once in 200 tests, in 10^5 and in 10^10. */
#define SUSPECT 20
#define PROBABLE 35
#define CERTAIN 60
/* A thread that waits this part of its time for a CPU gets it back at ticks. */
#define QUEUED_PART 10

/* Pearson's test of whether the looks that found a function have other phases than all looks. */
static double chi_squared(const struct phases *found, const struct phases *all) {
    double share = (double)found->total / all->total, sum = 0;
    for (size_t i = 0; i < TICK_PHASES && share < 1; i++) {
        double expected = share * all->counts[i], excess = found->counts[i] - expected;
        if (all->counts[i]) sum += excess * excess / (expected * (1 - share));
    }
    return sum;
}

static void count(struct phases *phases, size_t phase) {
    phases->counts[phase]++;
    phases->total++;
}

/* A new function takes the place of the rarest. */
static struct phases *phases_of(struct lockstep *lockstep, uint64_t place) {
    struct seen_function *rarest = lockstep->functions;
    for (size_t i = 0; i < COUNT_OF(lockstep->functions); i++) {
        struct seen_function *function = &lockstep->functions[i];
        if (function->place == place) return &function->phases;
        if (function->phases.total < rarest->phases.total) rarest = function;
    }
    *rarest = (struct seen_function){.place = place};
    return &rarest->phases;
}

static bool is_running(pid_t tid) {
    char text[1024];
    const char *rest = proc_read(tid, "stat", text, sizeof text) ? strrchr(text, ')') : NULL;
    return rest && !strncmp(rest, ") R", 3);
}

/* Counts a look at a place, and returns how unlike chance its phases now are. */
static double score_look(struct lockstep *lockstep, uint64_t place, size_t phase) {
    struct phases *found = phases_of(lockstep, place);
    count(found, phase);
    double score = found->total * LEAST_PART < lockstep->running ? 0 : chi_squared(found, &lockstep->all);
    lockstep->is_suspect |= score > SUSPECT && found->total >= LEAST_LOOKS / 2;
    return found->total < LEAST_LOOKS ? 0 : score;
}

/* Callers count too: two that take turns may do their work in the same function. */
static double highest_score(struct event_loop *loop, struct lockstep *lockstep, size_t phase) {
    struct process_info info = process_table_get(&loop->sampler->process_table, lockstep->pid);
    struct python_walker *walker = loop->walker;
    if (info.python.count && python_walk(walker, &info.python, lockstep->tid, &(struct window){0}, NULL) == WALK_FAILED)
        return 0;
    if (!info.python.count || !walker->frames.count)
        return score_look(lockstep, landmarks_place(&lockstep->landmarks, lockstep->tid), phase);
    const struct python_frame *frames = walker->frames.items;
    double highest = 0;
    for (size_t i = 0, first; i < MIN(walker->frames.count, MOST_FRAMES); i++) {
        for (first = 0; frames[first].code != frames[i].code;)
            first++;
        double score = first == i ? score_look(lockstep, (uint64_t)frames[i].code, phase) : 0;
        highest = MAX(highest, score);
    }
    return highest;
}

static bool has_queued(const struct lockstep *lockstep) {
    struct schedule now = schedule_of(lockstep->pid, lockstep->tid), before = lockstep->schedule;
    return now.ran_ns <= before.ran_ns ||
           now.delayed_ns - before.delayed_ns > (now.ran_ns - before.ran_ns) / QUEUED_PART;
}

static void begin(struct lockstep *lockstep, pid_t pid, pid_t tid) {
    *lockstep =
        (struct lockstep){pid, tid, now_ns(), .sampled_ns = lockstep->sampled_ns, .schedule = schedule_of(pid, tid)};
}

void lockstep_note(struct event_loop *loop, const struct event *sample) {
    struct timers *timers = loop->sampler->timers;
    struct lockstep *lockstep = &timers->lockstep;
    const struct timer_source *source = timers->may_share ? table_find(&timers->sources, sample->pid, 0) : NULL;
    if (!timers->may_give_way && (!source || source->keeps_step || !has_short_work(source, sample->time_ns))) return;
    bool is_done = lockstep->all.total >= MOST_LOOKS || sample->time_ns > lockstep->sampled_ns + LATELY_NS;
    is_done |= sample->tid != lockstep->tid && lockstep->all.total >= ENOUGH_LOOKS && !lockstep->is_suspect;
    if (is_done) begin(lockstep, sample->pid, sample->tid);
    if (sample->tid != lockstep->tid) return;
    lockstep->sampled_ns = sample->time_ns;
    landmarks_take(&lockstep->landmarks, &loop->unwinder, sample->sample);
}

static bool is_watching(const struct lockstep *lockstep, uint64_t now) {
    return lockstep->all.total < MOST_LOOKS && now < lockstep->sampled_ns + LATELY_NS;
}

/* On a busy CPU the scheduler can be what keeps the thread in step, and dither.c cures that. So it is tried first. */
static void judge(struct event_loop *loop, double score) {
    struct timers *timers = loop->sampler->timers;
    struct lockstep *lockstep = &timers->lockstep;
    struct timer_source *source = table_find(&timers->sources, lockstep->pid, 0);
    const struct missed_thread *helped = table_find(&timers->dither.threads, lockstep->tid, 0);
    bool needs_help = (!helped || helped->since_ns > lockstep->began_ns) && has_queued(lockstep);
    if (!needs_help && score < CERTAIN) return;
    if (needs_help) helped = dither_help(loop, lockstep->pid, lockstep->tid);
    else if (source && timers->may_give_way) source_end(source, TIMER_END_IN_STEP);
    else if (source) source->keeps_step = true;
    begin(lockstep, lockstep->pid, lockstep->tid);
    lockstep->is_suspect = needs_help && helped;
}

void lockstep_look(struct event_loop *loop) {
    struct timers *timers = loop->sampler->timers;
    struct lockstep *lockstep = &timers->lockstep;
    uint64_t now = now_ns();
    /* Two looks in one phase of one tick would count the same thing twice. */
    if (!is_watching(lockstep, now) || now < lockstep->looked_ns + timers->tick_ns / TICK_PHASES) return;
    lockstep->looked_ns = now;
    size_t phase = now % timers->tick_ns * TICK_PHASES / timers->tick_ns;
    count(&lockstep->all, phase);
    if (!is_running(lockstep->tid)) return;
    lockstep->running++;
    double score = highest_score(loop, lockstep, phase);
    if (score >= PROBABLE) judge(loop, score);
}

uint64_t lockstep_round_ns(const struct timers *timers, uint64_t now, uint64_t usual_ns) {
    if (!is_watching(&timers->lockstep, now)) return usual_ns;
    uint64_t longest_ns = timers->lockstep.is_suspect ? MIN(usual_ns, CLOSE_ROUND_NS) : usual_ns;
    return longest_ns - hash_mix(now) % (longest_ns / 2);
}
