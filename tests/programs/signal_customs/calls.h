/* Which calls a signal ends. */
#include "common.h"

/* A call that never waits never fails with EINTR. The pause draws ticks to the instruction that makes the call. */
static void makes_calls_that_never_wait(void) {
    pid_t parent = getpid();
    cpu_set_t here = {0};
    CPU_SET(sched_getcpu(), &here);
    sched_setaffinity(0, sizeof here, &here);
    pid_t rival = fork(); /* its wakings draw ticks to context switches at that instruction */
    while (!rival && getppid() == parent)
        usleep(20);
    if (!rival) _exit(0);
    long files[] = {open(program, O_RDONLY), open("/dev/null", O_RDONLY)};
    handle(SIGPROF, note, 0);
    send_every(SIGPROF, CLOCK_PROCESS_CPUTIME_ID, 1000000);
    FOR_MS(3 * BURN_MS)
    for (int i = 0; i < 1000; i++) {
        long result = SYS_read;
        if (!i) usleep(1);
#ifdef __x86_64__
        __asm__ volatile("pause; syscall"
                         : "+a"(result)
                         : "D"(files[i % 2]), "S"(""), "d"(0L)
                         : "rcx", "r11", "memory");
#else
        result = syscall(result, files[i % 2], "", 0);
#endif
        CHECK(!result);
    }
    kill(rival, SIGKILL);
    burn(BURN_MS);
}

/* So many descriptors take long to poll, which draws ticks to the start of the wait. */
static void is_aborted_in_its_waits(void) {
    static struct pollfd files[1000];
    int ends[2];
    CHECK(!pipe(ends));
    for (size_t i = 0; i < sizeof files / sizeof *files; i++)
        files[i] = (struct pollfd){ends[0], POLLIN, 0};
    handle(SIGABRT, note, 0);
    send_every(SIGABRT, CLOCK_MONOTONIC, 500000);
    FOR_MS(BURN_MS / 2) {
        sigset_t abort, usual;
        sigemptyset(&abort), sigaddset(&abort, SIGABRT);
        sigprocmask(SIG_BLOCK, &abort, &usual);
        int before = handled;
        CHECK(ppoll(files, sizeof files / sizeof *files, NULL, &usual) == -1 && handled == before + 1);
        sigprocmask(SIG_SETMASK, &usual, NULL);
    }
    burn(BURN_MS);
}

static const struct timespec read_only = {20, 0};

/* A signal that only the wait's own mask lets in. The kernel never writes to a timeout of zero. */
static void has_timeouts_that_must_not_change(void) {
    sigset_t one, usual;
    sigemptyset(&one), sigaddset(&one, SIGUSR1);
    sigprocmask(SIG_BLOCK, &one, &usual);
    handle(SIGUSR1, note, 0);
    volatile struct timespec *zero = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pid_t parent = getpid(), sharer = fork();
    while (!sharer && getppid() == parent)
        CHECK(!zero->tv_sec);
    if (!sharer) _exit(0);
    FOR_MS(2 * BURN_MS) {
        int before = handled;
        CHECK(!raise(SIGUSR1) && syscall(SYS_ppoll, NULL, 0, before % 2 ? &read_only : zero, &usual, 8) == -1);
        CHECK(handled == before + 1);
    }
    int status;
    CHECK(!kill(sharer, SIGKILL) && waitpid(sharer, &status, 0) == sharer && WIFSIGNALED(status));
    burn(BURN_MS);
}

static bool succeeds(pid_t child) {
    int status;
    return waitpid(child, &status, 0) == child && !status;
}

/* The read itself raises the signal, and fails without having slept. */
static void reads_its_terminal_in_the_background(void) {
    pid_t leader = fork();
    if (leader) return CHECK(succeeds(leader)), burn(BURN_MS);
    int master = posix_openpt(O_RDWR | O_NOCTTY);
    CHECK(setsid() > 0 && !unlockpt(master));
    int terminal = open(ptsname(master), O_RDWR);
    pid_t job = fork();
    if (job) _exit(!succeeds(job));
    CHECK(!setpgid(0, 0));
    handle(SIGTTIN, note, 0);
    FOR_MS(2 * BURN_MS) {
        handled = 0;
        CHECK(read(terminal, &(char){0}, 1) == -1 && errno == EINTR && handled == 1);
    }
    _exit(0);
}

/* The handler has a tick now and then as it returns. */
static void has_its_waits_ended(void) {
    timer_t timer;
    handle(SIGABRT, note, 0);
    CHECK(!timer_create(CLOCK_MONOTONIC, &(struct sigevent){.sigev_signo = SIGABRT}, &timer));
    sigset_t abort, usual;
    sigemptyset(&abort), sigaddset(&abort, SIGABRT);
    sigprocmask(SIG_BLOCK, &abort, &usual);
    FOR_MS(2 * BURN_MS) {
        CHECK(!timer_settime(timer, 0, &(struct itimerspec){.it_value = {0, 1000}}, NULL));
        CHECK(syscall(SYS_ppoll, NULL, 0, &(struct timespec){20, 0}, &usual, 8) == -1 && errno == EINTR);
    }
    burn(BURN_MS);
}
