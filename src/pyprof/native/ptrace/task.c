/* A tracer task: a process that shares pyprof's memory and descriptors, and so runs the sampler's code as a thread
 * would. It borrows the thread-local storage of a host thread, which does nothing but wait for it.
 *
 * When pyprof dies a signal takes the task out of whatever it was doing, for good. It then finishes the stops and
 * calls that are under way, and ends. It has a process group of its own, so that a kill of pyprof's spares it. */
#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "ptrace/internal.h"

#define WAKE_SIGNAL (SIGRTMIN + 2)
#define STACK_BYTES (1u << 20)
#define GUARD_BYTES (64u << 10)
/* How long pyprof waits for the last stops. */
#define PATIENCE_NS (200 * MS)
#define CALL_CLOSE_RANGE 436

struct tracer_task {
    const char *name;
    void (*run)(void *);
    void *context;
    pid_t pyprof;
    bool is_process;
    _Atomic pid_t tid;
    pthread_t host;
    sem_t has_run;
    atomic_bool lingers; /* after pyprof has stopped waiting for it */
    atomic_int holders;
    volatile sig_atomic_t depth, is_orphaned;
};

static PER_TASK struct tracer_task *current;

bool tracer_outlives_pyprof(void) { return current->is_process; }

/* Yama lets a process without CAP_SYS_PTRACE trace only its own descendants. */
static bool may_be_process(void) {
#if defined(__SANITIZE_THREAD__) || defined(__SANITIZE_ADDRESS__)
    return false; /* their runtimes take any clone for a fork */
#endif
    char scope = '0';
    struct __user_cap_data_struct held[2] = {0};
    int file = open("/proc/sys/kernel/yama/ptrace_scope", O_RDONLY | O_CLOEXEC);
    if (file >= 0) (void)!read(file, &scope, 1), close(file);
    syscall(SYS_capget, &(struct __user_cap_header_struct){_LINUX_CAPABILITY_VERSION_3, 0}, held);
    return scope == '0' || held[0].effective & 1u << CAP_SYS_PTRACE;
}

/* Whoever waits for pyprof's pipes to close, or for its locks on the bundle, must not wait for the task. False if
 * pyprof still uses the same descriptors: a container may deny both ways of parting from them. */
static bool close_descriptors(const struct tracer_task *task) {
    enum { UNSHARE = 2 };
    struct rlimit limit;
    if (!syscall(CALL_CLOSE_RANGE, 0, ~0u, UNSHARE)) return true;
    if ((!task->is_orphaned && unshare(CLONE_FILES)) || getrlimit(RLIMIT_NOFILE, &limit)) return false;
    for (rlim_t file = 0; file < MIN(limit.rlim_cur, 1u << 20); file++) close(file);
    return true;
}

static void nap(uint64_t length_ns) {
    struct timespec length = to_timespec(length_ns);
    nanosleep(&length, NULL);
}

static void unblock_wake_signal(void) {
    sigset_t waking;
    sigemptyset(&waking);
    sigaddset(&waking, WAKE_SIGNAL);
    pthread_sigmask(SIG_UNBLOCK, &waking, NULL);
}

static void let_all_go(struct tracer_task *task) {
    task->depth++; /* for good */
    if (!task->is_process)
        while (tracees_give_up_one()) {}
    uint64_t deadline_ns = now_ns() + PATIENCE_NS;
    bool must_stay;
    while ((must_stay = tracees_wind_down()) && !task->is_orphaned && now_ns() < deadline_ns) nap(50 * US);
    if (!must_stay || !task->is_process) return;
    bool has_closed = close_descriptors(task);
    task->lingers = true;
    sem_post(&task->has_run);
    while (tracees_wind_down()) {
        if (!has_closed && task->is_orphaned) has_closed = close_descriptors(task);
        waitid(P_ALL, 0, &(siginfo_t){0}, WSTOPPED | WEXITED | WNOWAIT | __WALL);
    }
}

static void end_if_orphaned(struct tracer_task *task) {
    if (!task->is_orphaned || task->depth) return;
    task->depth++;
    unblock_wake_signal(); /* this may be its handler */
    let_all_go(task);
    _exit(0);
}

void task_enter(void) {
    current->depth++;
    atomic_signal_fence(memory_order_seq_cst);
}

void task_leave(void) {
    atomic_signal_fence(memory_order_seq_cst);
    current->depth--;
    end_if_orphaned(current);
}

static void on_wake(int signal) {
    (void)signal;
    int error = errno;
    if (current) {
        tracees_unblock_seize();
        if (current->is_process && getppid() != current->pyprof) current->is_orphaned = true;
        end_if_orphaned(current);
    }
    errno = error;
}

static int trace(void *context) {
    struct tracer_task *task = context;
    timer_t timer;
    struct sigevent tick = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = WAKE_SIGNAL};
    tick._sigev_un._tid = syscall(SYS_gettid);
    prctl(PR_SET_NAME, task->name);
    sigaction(WAKE_SIGNAL, &(struct sigaction){.sa_handler = on_wake}, NULL);
    if (task->is_process) setpgid(0, 0), prctl(PR_SET_PDEATHSIG, WAKE_SIGNAL);
    task->tid = tick._sigev_un._tid;
    unblock_wake_signal();
    bool ticks = !timer_create(CLOCK_MONOTONIC, &tick, &timer);
    if (ticks) timer_settime(timer, 0, &(struct itimerspec){{0, TRACER_TICK_NS}, {0, TRACER_TICK_NS}}, NULL);
    task->run(task->context);
    let_all_go(task);
    if (ticks) timer_delete(timer);
    task->tid = 0;
    return 0;
}

static void drop(struct tracer_task *task) {
    if (--task->holders) return;
    sem_destroy(&task->has_run);
    free(task);
}

/* False if no process could be made. */
static bool trace_in_process(struct tracer_task *task) {
    char *stack = mmap(NULL, STACK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
    if (stack == MAP_FAILED) return false;
    mprotect(stack, GUARD_BYTES, PROT_NONE);
    /* With no exit signal it is hidden from pyprof's waits for its children. */
    pid_t pid = clone(trace, stack + STACK_BYTES, CLONE_VM | CLONE_FILES | CLONE_FS, task);
    siginfo_t end = {0};
    if (pid > 0) syscall(SYS_waitid, P_PID, pid, &end, WEXITED | __WALL, NULL);
    /* It may have held pyprof's locks, so pyprof shares its fate, as it would a thread's. */
    if (pid > 0 && end.si_pid && end.si_code != CLD_EXITED && !task->lingers) kill(getpid(), SIGKILL);
    munmap(stack, STACK_BYTES);
    return pid > 0;
}

static void *host(void *context) {
    struct tracer_task *task = current = context;
    tracees_new();
    if (!task->is_process || !trace_in_process(task)) {
        task->is_process = false;
        trace(task);
    }
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, NULL);
    tracees_free();
    sem_post(&task->has_run);
    drop(task);
    return NULL;
}

struct tracer_task *tracer_task_start(const char *name, void (*run)(void *), void *context) {
    struct tracer_task *task = NEW(struct tracer_task);
    *task = (struct tracer_task){name, run, context, getpid(), may_be_process(), .holders = 2};
    sem_init(&task->has_run, 0, 0);
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(&task->host, NULL, host, task);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (!error) return task;
    free(task);
    errno = error;
    return NULL;
}

void tracer_task_wake(struct tracer_task *task) {
    pid_t tid = task->tid;
    if (tid) syscall(SYS_tgkill, task->is_process ? tid : task->pyprof, tid, WAKE_SIGNAL);
}

void tracer_task_join(struct tracer_task *task) {
    while (sem_wait(&task->has_run)) {}
    if (task->lingers) pthread_detach(task->host);
    else pthread_join(task->host, NULL);
    drop(task);
}
