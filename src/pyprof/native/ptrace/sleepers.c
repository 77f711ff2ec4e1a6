/* Judges from /proc, with no stop, whether a thread may be stopped. In a tracer task, whose CPU it may change.
 *
 * A call that is made again has its whole timeout again, and the kernel tells no one how much was left. So a
 * timed call is stopped only if it has just begun, or if the time that it has slept can be taken off. */
#include <sched.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/proc.h"
#include "ptrace/internal.h"

/* Longer than a tick, so that a task which looks at each tick catches the next call of a thread that has woken. */
#define JUST_BEGUN_NS (TRACER_TICK_NS * 3 / 2)
#define READING_LASTS_NS (100 * MS)
#define AGE_UNKNOWN UINT64_MAX
#define PROCESSOR_FIELD 39

static uint64_t arrivals_of(pid_t tid) {
    struct schedule schedule = {0};
    int file = proc_open(tid, "schedstat");
    if (file >= 0) schedule_read(file, &schedule), close(file);
    return schedule.arrivals;
}

bool sleeper_has_run(const struct sleeper *sleeper, pid_t tid) { return arrivals_of(tid) != sleeper->arrivals; }

uint64_t last_ran_ns(pid_t tid) {
    char text[512];
    unsigned long milliseconds, nanoseconds;
    const char *line = proc_read(tid, "sched", text, sizeof text) ? strstr(text, "\nse.exec_start") : NULL;
    if (!line || sscanf(line, " %*s : %lu.%lu", &milliseconds, &nanoseconds) != 2) return 0;
    return milliseconds * MS + nanoseconds;
}

uint64_t own_cpu_clock_ns(void) {
    clock_ns(CLOCK_THREAD_CPUTIME_ID); /* brings the scheduler's figures up to date */
    return last_ran_ns(syscall(SYS_gettid));
}

/* Each CPU's clock leaves out the time that interrupts and the host took from it, so it is read there. Moving
 * can take long on a busy machine, so a recent reading may be carried forward. Returns 0 if it cannot be read. */
static uint64_t present_on_cpu_ns(int cpu, bool exactly) {
    static PER_TASK struct reading { int cpu; uint64_t clock_ns, taken_ns; } readings[16];
    struct reading *last = &readings[cpu % COUNT_OF(readings)];
    if (!exactly && last->cpu == cpu && last->clock_ns && now_ns() - last->taken_ns < READING_LASTS_NS)
        return last->clock_ns + (now_ns() - last->taken_ns);
    cpu_set_t before, there;
    CPU_ZERO(&there);
    CPU_SET(cpu, &there);
    if (sched_getaffinity(0, sizeof before, &before) || sched_setaffinity(0, sizeof there, &there)) return 0;
    uint64_t present_ns = own_cpu_clock_ns();
    *last = (struct reading){cpu, present_ns, now_ns()};
    sched_setaffinity(0, sizeof before, &before);
    return present_ns;
}

/* With `exactly` the answer can only be too small, so that a timeout that it is taken from never ends early. */
static uint64_t time_off_cpu_ns(pid_t tid, bool exactly) {
    char text[1024];
    const char *field = proc_read(tid, "stat", text, sizeof text) ? strrchr(text, ')') : NULL;
    for (int number = 2; field && number < PROCESSOR_FIELD; number++) field = strchr(field + 1, ' ');
    uint64_t present_ns = field ? present_on_cpu_ns(atoi(field), exactly) : 0, then_ns = last_ran_ns(tid);
    return present_ns && then_ns ? present_ns - MIN(then_ns, present_ns) : AGE_UNKNOWN;
}

/* The C library's wrappers make no use of an argument's register after the call. Inlined calls may. */
static bool is_in_c_library(pid_t tid, uint64_t address) {
    char line[512];
    unsigned long start, end;
    snprintf(line, sizeof line, "/proc/%d/maps", tid);
    FILE *maps = fopen(line, "re");
    bool found = false;
    while (maps && !found && fgets(line, sizeof line, maps))
        found = sscanf(line, "%lx-%lx", &start, &end) == 2 && address >= start && address < end;
    if (maps) fclose(maps);
    return found && names_c_library(line);
}

static int judge(struct sleeper *sleeper, pid_t tid) {
    const struct system_call *call = &sleeper->call;
    if (call_may_be_part_done(call)) return STOP_IS_HARMFUL;
    uint64_t timeout_ns = call_timeout_ns(tid, call);
    if (timeout_ns <= JUST_BEGUN_NS) return STOP_IS_HARMLESS;
    bool can_shorten = call_rule(call->number)->timeout == TIMEOUT_MILLISECONDS && is_in_c_library(tid, call->pc);
    uint64_t age_ns = time_off_cpu_ns(tid, can_shorten);
    if (age_ns == AGE_UNKNOWN) return STOP_MAY_RESTART_TIMEOUT;
    if (can_shorten) sleeper->began_ns = now_ns() - age_ns;
    if (sleeper->began_ns || age_ns <= JUST_BEGUN_NS) return STOP_IS_HARMLESS;
    return timeout_ns == TIMEOUT_UNKNOWN ? STOP_MAY_RESTART_TIMEOUT : STOP_IS_HARMFUL;
}

/* A thread that is moved to another CPU as it wakes has its time of last running cleared. */
static int judge_runnable(pid_t tid) {
    char text[8];
    if (!last_ran_ns(tid)) return proc_read(tid, "sched", text, sizeof text) ? STOP_MUST_WAIT : STOP_IS_HARMLESS;
    uint64_t age_ns = time_off_cpu_ns(tid, false);
    return age_ns > JUST_BEGUN_NS && age_ns != AGE_UNKNOWN ? STOP_MUST_WAIT : STOP_IS_HARMLESS;
}

void sleeper_look(struct sleeper *sleeper, pid_t tid) {
    char text[256];
    uint64_t arrivals = arrivals_of(tid);
    if (sleeper->verdict > STOP_MUST_WAIT && arrivals && arrivals == sleeper->arrivals) return;
    proc_read(tid, "syscall", text, sizeof text);
    *sleeper = (struct sleeper){.call = call_parse(text), .arrivals = arrivals};
    sleeper->verdict = !strncmp(text, "running", 7) ? judge_runnable(tid) : judge(sleeper, tid);
}
