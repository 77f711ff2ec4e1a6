/* Tests, on a thread of pyprof's own, that the signal of a CPU timer waits until a system call is over. A kernel
 * without CONFIG_POSIX_CPU_TIMERS_TASK_WORK sends it from the tick, and so cuts the call short. Python's thread. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "sampler/sampler.h"

#define PROBE_SIGNAL SIGURG
#define OWN_TICK_CLOCK ((clockid_t)(~0u << 3 | 4))
#define PIECES 256
#define PIECE_BYTES (16u << 10)
/* A tick can fall between two reads, which proves nothing. Those gaps are a thousandth of the time. */
#define WANTED_SIGNALS 2
#define MOST_CPU_NS (100 * MS)

static volatile sig_atomic_t signals;

static void count_signal(int number, siginfo_t *about, void *context) {
    (void)number, (void)context;
    signals += about->si_code == SI_TIMER;
}

/* A read of /dev/zero looks for a signal at every page. */
static int read_until_signalled(int zeros) {
    static char buffer[PIECE_BYTES];
    struct iovec pieces[PIECES];
    for (size_t i = 0; i < PIECES; i++)
        pieces[i] = (struct iovec){buffer, sizeof buffer};
    for (uint64_t began_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID), reads = 1; signals < WANTED_SIGNALS; reads++) {
        if (readv(zeros, pieces, PIECES) != PIECES * PIECE_BYTES) return EINTR;
        if (reads % 64 == 0 && clock_ns(CLOCK_THREAD_CPUTIME_ID) - began_ns > MOST_CPU_NS) return ETIME;
    }
    return 0;
}

static void *probe(void *result) {
    struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = PROBE_SIGNAL};
    event._sigev_un._tid = (pid_t)syscall(SYS_gettid);
    sigset_t wanted;
    sigemptyset(&wanted);
    sigaddset(&wanted, PROBE_SIGNAL);
    pthread_sigmask(SIG_UNBLOCK, &wanted, NULL);
    int id, zeros = open("/dev/zero", O_RDONLY | O_CLOEXEC);
    bool has_timer = zeros >= 0 && !syscall(SYS_timer_create, OWN_TICK_CLOCK, &event, &id);
    bool is_armed = has_timer && !syscall(SYS_timer_settime, id, 0, &(struct itimerspec){{0, MS}, {0, 1}}, NULL);
    *(int *)result = is_armed ? read_until_signalled(zeros) : errno;
    if (has_timer) syscall(SYS_timer_delete, id);
    if (zeros >= 0) close(zeros);
    return NULL;
}

int pyprof_try_timer(void) {
    struct sigaction before, counting = {.sa_sigaction = count_signal, .sa_flags = SA_SIGINFO | SA_RESTART};
    pthread_t thread;
    signals = 0;
    sigaction(PROBE_SIGNAL, &counting, &before);
    int result, error = thread_start(&thread, "probe", probe, &result);
    if (!error) pthread_join(thread, NULL);
    sigaction(PROBE_SIGNAL, &before, NULL);
    return error ? error : result;
}
