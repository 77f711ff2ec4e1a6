/* Blocking, awaiting, handling and resetting signals, also across an exec or a fork. */
#include "common.h"

static void blocks_all(void) {
    sigset_t pending;
    sigprocmask(SIG_SETMASK, &every, NULL);
    burn(BURN_MS / 2);
    in_thread(burn_in_thread);
    CHECK(!sigpending(&pending) && !*(unsigned long *)&pending);
}

static void *await_signal(void *unused) {
    int number;
    CHECK(!sigwait(&every, &number) && number == SIGUSR1);
    return unused;
}

static void take_no_signal(void) {
    struct signalfd_siginfo about;
    int file = signalfd(-1, &every, SFD_NONBLOCK);
    FOR_MS(BURN_MS) {
        burn(1);
        CHECK(read(file, &about, sizeof about) < 0 && errno == EAGAIN);
        CHECK(sigtimedwait(&every, NULL, &(struct timespec){0}) < 0 && errno == EAGAIN);
    }
}

static void waits_for_all(void) {
    pthread_t waiter;
    sigprocmask(SIG_SETMASK, &every, NULL);
    pthread_create(&waiter, NULL, await_signal, NULL);
    take_no_signal();
    kill(getpid(), SIGUSR1);
    pthread_join(waiter, NULL);
}

static void handles_all(void) {
    for (int number = 1; number <= 64; number++)
        printf("%d", signal(number, note) == SIG_DFL);
    burn(BURN_MS);
    for (int number = 1; number <= 64; number++)
        CHECK(!handled[number]);
}

static void resets_all(void) {
    for (int number = 1; number <= 64; number++)
        signal(number, SIG_DFL);
    burn(BURN_MS);
}

static void resets_all_past_libc(void) {
    unsigned long nothing[4] = {0}, before[4];
    burn(20);
    for (int number = 1; number <= 64; number++)
        CHECK(syscall(SYS_rt_sigaction, number, nothing, before, 8) || before[0] <= (unsigned long)SIG_IGN);
    burn(BURN_MS);
}

static void blocks_all_past_libc(void) {
    burn(20);
    syscall(SYS_rt_sigprocmask, SIG_SETMASK, &every, NULL, 8);
    take_no_signal();
}

static void after_exec(void) {
    sigset_t none = {0};
    syscall(SYS_rt_sigprocmask, SIG_SETMASK, &none, NULL, 8);
    burn(BURN_MS);
}

static void *exec_again(void *unused) {
    burn(30);
    execl("/nowhere", "nothing", NULL);
    burn(30);
    execl(program, program, "after_exec", NULL);
    return unused;
}

static void exec_in_handler(int number) { (void)number, exec_again(NULL); }

/* A handler's mask is the one place where libc lets a program block every signal. */
static void execs_with_one_pending(void) {
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = exec_in_handler, .sa_mask = every}, NULL);
    raise(SIGUSR1);
}

static void execs_in_a_thread(void) { in_thread(exec_again); }

static void await_success(pid_t child) {
    int status;
    CHECK(waitpid(child, &status, 0) == child && !status);
}

static void *fork_children(void *unused) {
    for (int way = 0; way < 3; way++) {
        pid_t child = way == 0 ? fork() : way == 1 ? vfork() : syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0);
        if (!child && way == 0) burn(BURN_MS / 2), in_thread(burn_in_thread);
        if (!child) prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), _exit(0);
        await_success(child);
    }
    return burn_in_thread(unused);
}

static void forks(void) { in_thread(fork_children); }

extern char __start_spinning[], __stop_spinning[];
static volatile int in_spin;

static void note_position(int number, siginfo_t *about, void *context) {
#ifdef __x86_64__
    char *position = (char *)((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP];
#else
    char *position = (char *)((ucontext_t *)context)->uc_mcontext.pc;
#endif
    (void)about, handled[number]++;
    in_spin += position >= __start_spinning && position < __stop_spinning;
}

static void profiles_itself(void) {
    sigaction(SIGPROF, &(struct sigaction){.sa_sigaction = note_position, .sa_flags = SA_SIGINFO}, NULL);
    setitimer(ITIMER_PROF, &(struct itimerval){{0, 10000}, {0, 10000}}, NULL);
    while (handled[SIGPROF] < BURN_MS / 10)
        burn(10);
    CHECK(in_spin > BURN_MS / 10 / 2);
}
