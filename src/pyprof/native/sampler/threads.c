/* Starting the sampler's own threads, and how they are scheduled. */
#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/proc.h"
#include "sampler/sampler.h"

#define STACK_BYTES (1u << 20)
#define CPU_FIELD 39 /* of /proc/PID/stat */
#define MAX_CPUS 8192

int thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *context) {
    sigset_t all, before;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(thread, &attributes, run, context);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);
    if (error) *thread = 0;
    else pthread_setname_np(*thread, name);
    return error;
}

bool thread_hurry(bool real_time) {
    prctl(PR_SET_TIMERSLACK, 1);
    if (real_time && !syscall(SYS_sched_setscheduler, 0, SCHED_FIFO, &(struct sched_param){1})) return true;
    /* From Linux 6.12 a thread that asks for a short slice preempts one with a longer. See sched_setattr(2). */
    struct {
        uint32_t size, policy;
        uint64_t flags;
        int32_t nice;
        uint32_t priority;
        uint64_t runtime_ns, deadline_ns, period_ns;
    } attributes = {0};
    if (syscall(SYS_sched_getattr, 0, &attributes, sizeof attributes, 0) || attributes.priority) return false;
    attributes.policy = SCHED_OTHER;
    attributes.runtime_ns = 300 * US; /* longer than a walk, which should not be preempted in its turn */
    syscall(SYS_sched_setattr, 0, &attributes, 0);
    return false;
}

int cpu_to_visit(pid_t pid, pid_t tid) {
    char text[1024];
    int file = thread_open(pid, tid, "stat");
    if (file < 0) return -1;
    ssize_t size = read(file, text, sizeof text - 1);
    close(file);
    text[MAX(size, 0)] = 0;
    const char *at = strrchr(text, ')'); /* the end of the second field */
    for (int field = 2; at && field < CPU_FIELD; field++)
        at = strchr(at + 1, ' ');
    int cpu, real_time_priority;
    return at && sscanf(at, "%d %d", &cpu, &real_time_priority) == 2 && !real_time_priority ? cpu : -1;
}

bool thread_pin(int cpu) {
    cpu_set_t sets[MAX_CPUS / CPU_SETSIZE] = {0};
    if (cpu < 0 || cpu >= MAX_CPUS) return false;
    CPU_SET_S(cpu, sizeof sets, sets);
    return !sched_setaffinity(0, sizeof sets, sets);
}

void thread_join_pinned(pthread_t thread) {
    cpu_set_t allowed[MAX_CPUS / CPU_SETSIZE];
    bool is_known = !sched_getaffinity(0, sizeof allowed, allowed);
    while (pthread_tryjoin_np(thread, NULL)) {
        if (is_known) pthread_setaffinity_np(thread, sizeof allowed, allowed);
        sleep_until(now_ns() + 200 * US);
    }
}

void sleep_until(uint64_t deadline_ns) {
    struct timespec deadline = to_timespec(deadline_ns);
    while (clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &deadline, NULL) == EINTR) {}
}
