/* signal_customs CUSTOM: relies on where and when Linux runs its own signal handlers, while it uses the CPU in `burn`.
 * It prints "unharmed", or exits with a line number if a check fails. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <threads.h>
#include <time.h>
#include <unistd.h>

#define CHECK(condition) ((condition) ? (void)0 : (fprintf(stderr, "line %d\n", __LINE__), _exit(1)))
#define FOR_MS(ms) for (double end = cpu_ms() + (ms); cpu_ms() < end;)
#define BURN_MS 200

static char *program;
static _Atomic int handled, strays, interruptions;

static double cpu_ms(void) {
    struct timespec now;
    syscall(SYS_clock_gettime, CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1e3 + now.tv_nsec / 1e6;
}

__attribute__((noinline)) static void burn(double ms) {
    FOR_MS(ms)
    for (volatile long turn = 0; turn < 300000; turn++) {
    }
}

static void note(int number) { (void)number, handled++, strays += syscall(SYS_gettid) != getpid(); }

static void handle(int number, void (*handler)(int), int flags) {
    CHECK(!sigaction(number, &(struct sigaction){.sa_handler = handler, .sa_flags = flags}, NULL));
}

static _Atomic pid_t waiter;

static void *wait_for_events(void *unused) {
    struct epoll_event event;
    waiter = syscall(SYS_gettid);
    for (int file = epoll_create1(0);; interruptions++)
        epoll_wait(file, &event, 1, -1);
    return unused;
}

static char state_of(pid_t thread) {
    char path[64], state;
    snprintf(path, sizeof path, "/proc/self/task/%d/stat", thread);
    FILE *stat = fopen(path, "r");
    CHECK(stat && fscanf(stat, "%*d (%*[^)]) %c", &state) == 1);
    fclose(stat);
    return state;
}

/* It returns once the thread sleeps: Linux gives a timer's signal to whichever thread is running. */
static void start_waiter(void) {
    pthread_t thread;
    CHECK(!pthread_create(&thread, NULL, wait_for_events, NULL));
    for (int asleep = 0; asleep < 3; usleep(1000))
        asleep = waiter && state_of(waiter) == 'S' ? asleep + 1 : 0;
}

static timer_t send_every(int number, clockid_t clock, long period_ns) {
    timer_t timer;
    CHECK(!timer_create(clock, &(struct sigevent){.sigev_signo = number}, &timer));
    CHECK(!timer_settime(timer, 0, &(struct itimerspec){{0, period_ns}, {0, period_ns}}, NULL));
    return timer;
}

/* Linux prefers the first thread while that runs and does not block the signal. */
static void expect_signals_here(int number) {
    FOR_MS(3 * BURN_MS) {
        int before = handled;
        timer_t timer;
        CHECK(!timer_create(CLOCK_MONOTONIC, &(struct sigevent){.sigev_signo = number}, &timer));
        CHECK(!timer_settime(timer, 0, &(struct itimerspec){.it_value = {0, 50000}}, NULL));
        while (handled == before)
            burn(0);
        timer_delete(timer);
    }
    CHECK(!strays && !interruptions);
    burn(BURN_MS);
}

static void handles_in_its_first_thread(void) {
    handle(SIGUSR1, note, SA_NODEFER);
    start_waiter();
    expect_signals_here(SIGUSR1);
}

static void handles_by_the_older_call(void) {
    CHECK(signal(SIGUSR1, note) == SIG_DFL && signal(SIGUSR1, note) == note);
    start_waiter();
    expect_signals_here(SIGUSR1);
}

/* Linux prefers the thread whose id is given. */
static void kills_one_thread(void) {
    handle(SIGUSR1, note, 0);
    start_waiter();
    burn(BURN_MS);
    CHECK(!kill(waiter, SIGUSR1));
    while (!interruptions && !(handled && !strays))
        usleep(1000);
    CHECK(strays == 1);
}

static void *burn_under_own_timer(void *unused) {
    struct sigevent event = {.sigev_signo = SIGUSR1, .sigev_notify = SIGEV_THREAD_ID};
    event._sigev_un._tid = syscall(SYS_gettid);
    timer_t timer;
    CHECK(!timer_create(CLOCK_MONOTONIC, &event, &timer));
    CHECK(!timer_settime(timer, 0, &(struct itimerspec){{0, 100000}, {0, 100000}}, NULL));
    burn(BURN_MS);
    timer_delete(timer);
    return unused;
}

static void aims_a_timer_at_a_thread(void) {
    pthread_t thread;
    handle(SIGUSR1, note, 0);
    CHECK(!pthread_create(&thread, NULL, burn_under_own_timer, NULL) && !pthread_join(thread, NULL));
    CHECK(handled && strays == handled);
}

static void profiles_itself_beside_a_thread(void) {
    start_waiter();
    signal(SIGPROF, note);
    setitimer(ITIMER_PROF, &(struct itimerval){{0, 10000}, {0, 10000}}, NULL);
    burn(BURN_MS);
    CHECK(handled && !strays && !interruptions);
}

static void keeps_signals_from_its_threads(void) {
    sigset_t all, before;
    sigfillset(&all);
    handle(SIGCHLD, note, 0);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    start_waiter();
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    expect_signals_here(SIGCHLD);
}

/* The kernel drops an ignored signal only if the thread that it is meant for does not block it. */
static void ignores_signals_beside_a_thread(void) {
    start_waiter();
    pid_t parent = getpid(), child = fork();
    while (!child && !kill(parent, SIGWINCH))
        usleep(50);
    if (!child) _exit(0);
    burn(3 * BURN_MS);
    kill(child, SIGKILL);
    CHECK(!interruptions);
}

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

static void *volatile returns_to;

static void note_return(int number, siginfo_t *about, void *context) {
    returns_to = __builtin_return_address(0);
    CHECK(about->si_signo == number && about->si_code == SI_TKILL && context);
}

static void reads_its_handlers_back(void) {
    struct sigaction found;
    struct {
        void *handler;
        long flags;
        void *restorer;
        long mask;
    } bare;
    handle(SIGUSR1, (void *)note_return, SA_SIGINFO | SA_RESETHAND);
    CHECK(!sigaction(SIGUSR1, NULL, &found) && found.sa_sigaction == note_return && found.sa_flags & SA_SIGINFO);
    CHECK(!syscall(SYS_rt_sigaction, SIGUSR1, NULL, &bare, 8) && bare.handler == note_return);
    raise(SIGUSR1);
    CHECK(returns_to && (!bare.restorer || returns_to == bare.restorer) && signal(SIGUSR1, note) == SIG_DFL);
    CHECK(!syscall(SYS_rt_sigaction, SIGUSR1, NULL, &bare, 8) && bare.handler == note && !(bare.flags & SA_SIGINFO));
    handle(SIGUSR1, note, 0);
#ifdef __x86_64__
    /* It puts back what it has read past the C library. */
    register long size __asm__("r10") = 8;
    long result = SYS_rt_sigaction;
    __asm__ volatile("syscall" : "+a"(result) : "D"(SIGUSR1), "S"(0L), "d"(&bare), "r"(size) : "rcx", "r11", "memory");
    handle(SIGUSR1, bare.handler, (int)bare.flags);
#endif
    CHECK(!raise(SIGUSR1) && handled == 1 && ssignal(SIGUSR1, SIG_DFL) == note);
    burn(BURN_MS);
}

/* None of these is called. */
static void has_many_handlers(void) {
    handle(SIGUSR1, note, 0);
    for (char *handler = (char *)note; handler < (char *)note + 500; handler++)
        CHECK(sysv_signal(SIGUSR1, (void *)(handler + 1)) == (void *)handler);
    burn(BURN_MS);
}

static void handles_past_libc(void) {
    CHECK(!syscall(SYS_rt_sigaction, SIGUSR1, (long[4]){(long)note}, NULL, 8));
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

static void note_plainly(int number) { handled += !!number; }

static int sleep_and_await_signal(void *done) {
    syscall(SYS_nanosleep, &(struct timespec){0, 1000}, NULL);
    stack_t stack;
    if (sigaltstack(NULL, &stack) || prctl(PR_GET_DUMPABLE) != 1 || signal(SIGUSR2, SIG_IGN) != SIG_DFL) _exit(1);
    while (!handled) {
    }
    *(_Atomic int *)done = 1;
    return 0;
}

/* Of the block that the thread pointer leads to, only the first words can be read. */
static char *foreign_block(void) {
    char *block = (char *)mmap(NULL, 2 << 20, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) + (1 << 20);
    CHECK(!mprotect(block, 64, PROT_READ | PROT_WRITE));
    return *(char **)block = block;
}

#ifdef __x86_64__
enum { SET_FS = 0x1002, GET_FS };
int arch_prctl(int, void *);

static void switches_its_thread_pointer(void) {
    char *usual, *block = foreign_block();
    CHECK(!arch_prctl(GET_FS, &usual));
    CHECK(!syscall(SYS_arch_prctl, SET_FS, block) && !arch_prctl(SET_FS, usual));
    CHECK(!arch_prctl(SET_FS, block) && !syscall(SYS_arch_prctl, SET_FS, usual));
    stack_t stack;
    CHECK(!sigaltstack(NULL, &stack) && stack.ss_flags == SS_DISABLE);
    burn(BURN_MS);
}
#endif

static void has_a_thread_that_libc_does_not_know(void) {
    static _Alignas(16) char stack[1 << 18];
    static _Atomic int done;
    char *block = foreign_block();
    handle(SIGUSR1, note_plainly, 0);
    int flags = CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD | CLONE_SETTLS;
    pid_t thread = clone(sleep_and_await_signal, stack + sizeof stack, flags, &done, NULL, block, NULL);
    CHECK(thread > 0);
    burn(BURN_MS);
    CHECK(!syscall(SYS_tgkill, getpid(), thread, SIGUSR1));
    while (!done)
        usleep(1000);
}

#ifdef __x86_64__
static _Atomic long *_Atomic counter;

static void *count_up(void *unused) {
    while (!counter) {
    }
    for (int i = 0; i < 20000000; i++)
        ++*counter;
    return handled = 1, unused;
}

/* Calls `syscall` while its lowest word, where a seventh argument would be, is a counter. Returns that. */
long call_beside_a_counter(_Atomic long *_Atomic *counter, _Atomic int *is_done);
__asm__(".text\ncall_beside_a_counter: push %rbx; push %rbx; push $0; mov %rsi, %rbx; mov %rsp, (%rdi)\n"
        "1: mov $39, %edi; call syscall@PLT; cmpl $0, (%rbx); je 1b\n"
        "pop %rax; pop %rbx; pop %rbx; ret\n");

static void shares_a_word_of_its_stack(void) {
    pthread_t thread;
    CHECK(!pthread_create(&thread, NULL, count_up, NULL));
    CHECK(call_beside_a_counter(&counter, &handled) == 20000000);
    burn(BURN_MS);
}
#endif

static void use_much_stack(int number) {
    volatile char room[1 << 20];
    for (size_t at = sizeof room; at; at -= 1024)
        room[at - 1] = (char)number;
}

static void asks_for_a_signal_stack_and_has_none(void) {
    handle(SIGUSR1, use_much_stack, SA_ONSTACK);
    raise(SIGUSR1);
    burn(BURN_MS);
}

static char common_stack[1 << 16];

static void *burn_with_common_stack(void *unused) {
    CHECK(!sigaltstack(&(stack_t){common_stack, 0, sizeof common_stack}, NULL));
    return burn(BURN_MS), unused;
}

/* It is meant for a crash, which one thread has at most. */
static void has_one_signal_stack_for_all(void) {
    pthread_t threads[3];
    for (int i = 0; i < 3; i++)
        CHECK(!pthread_create(&threads[i], NULL, burn_with_common_stack, NULL));
    for (int i = 0; i < 3; i++)
        pthread_join(threads[i], NULL);
}

static int burn_and_answer(void *unused) { return (void)unused, burn(BURN_MS), -7; }

static void has_c11_threads(void) {
    thrd_t thread;
    int answer;
    CHECK(thrd_create(&thread, burn_and_answer, NULL) == thrd_success && !thrd_join(thread, &answer) && answer == -7);
}

/* Reading the clock in user mode is then a fault. Only x86 has this. */
static void forbids_the_cycle_counter(void) {
    prctl(PR_SET_TSC, PR_TSC_SIGSEGV, 0, 0, 0);
    burn(BURN_MS);
}

static void only_burns(void) { burn(BURN_MS); }

static void traces_its_children(void) {
    for (int execs = 0, status; execs < 2; execs++) {
        pid_t child = fork();
        if (!child) {
            CHECK(!ptrace(PTRACE_TRACEME, 0, 0, 0));
            if (execs) CHECK(freopen("/dev/null", "w", stdout)), execl(program, program, "only_burns", NULL);
            raise(SIGTRAP), burn(BURN_MS), _exit(0);
        }
        CHECK(waitpid(child, &status, 0) == child && WSTOPSIG(status) == SIGTRAP && !ptrace(PTRACE_CONT, child, 0, 0));
        CHECK(waitpid(child, &status, 0) == child && !status);
    }
}

int main(int count, char **words) {
#define CUSTOM(name) \
    if (!strcmp(words[1], #name)) return name(), puts("unharmed"), 0
    if (count != 2) return 2;
    program = words[0];
    CUSTOM(handles_in_its_first_thread);
    CUSTOM(handles_by_the_older_call);
    CUSTOM(kills_one_thread);
    CUSTOM(aims_a_timer_at_a_thread);
    CUSTOM(profiles_itself_beside_a_thread);
    CUSTOM(keeps_signals_from_its_threads);
    CUSTOM(ignores_signals_beside_a_thread);
    CUSTOM(makes_calls_that_never_wait);
    CUSTOM(asks_for_a_signal_stack_and_has_none);
    CUSTOM(has_one_signal_stack_for_all);
    CUSTOM(is_aborted_in_its_waits);
    CUSTOM(has_its_waits_ended);
    CUSTOM(reads_its_handlers_back);
    CUSTOM(has_a_thread_that_libc_does_not_know);
    CUSTOM(has_many_handlers);
    CUSTOM(handles_past_libc);
    CUSTOM(has_timeouts_that_must_not_change);
    CUSTOM(reads_its_terminal_in_the_background);
#ifdef __x86_64__
    CUSTOM(switches_its_thread_pointer);
    CUSTOM(shares_a_word_of_its_stack);
#endif
    CUSTOM(has_c11_threads);
    CUSTOM(forbids_the_cycle_counter);
    CUSTOM(only_burns);
    CUSTOM(traces_its_children);
    return 2;
}
