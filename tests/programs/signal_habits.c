/* signal_habits HABIT: does something that a profiler's signal could disturb, while it uses the CPU in `burn`.
 * It prints what it saw, and exits with a line number if a check fails. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <time.h>
#include <ucontext.h>
#include <unistd.h>

#define CHECK(condition) ((condition) ? (void)0 : (fprintf(stderr, "line %d\n", __LINE__), _exit(1)))
#define FOR_MS(ms) for (double end = cpu_ms() + (ms); cpu_ms() < end;)
#define BURN_MS 200

static char *program;
static volatile sig_atomic_t handled[65];
static sigset_t every; /* also the two that sigfillset leaves out */

static double cpu_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1e3 + now.tv_nsec / 1e6;
}

__attribute__((noinline, section("spinning"))) static void spin(long turns) {
    for (volatile long turn = 0; turn < turns; turn++) {
    }
}

__attribute__((noinline)) static void burn(double ms) {
    errno = 77;
    FOR_MS(ms) spin(300000);
    CHECK(errno == 77);
}

static void *burn_in_thread(void *unused) { return burn(BURN_MS / 2), unused; }

static void in_thread(void *(*run)(void *)) {
    pthread_t thread;
    CHECK(!pthread_create(&thread, NULL, run, NULL) && !pthread_join(thread, NULL));
}

static void note(int number) { handled[number]++; }

static void handle(int number, void (*handler)(int), int flags) {
    CHECK(!sigaction(number, &(struct sigaction){.sa_handler = handler, .sa_flags = flags}, NULL));
}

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

static char *handler_place;

static void note_place(int number) {
    char here;
    handler_place = (char *)((unsigned long)&here + number);
    burn(BURN_MS / 4);
}

static void use_signal_stack(char *memory, size_t size) {
    stack_t before;
    burn(20);
    CHECK(!sigaltstack(&(stack_t){memory, 0, size}, &before) && before.ss_flags == SS_DISABLE && !before.ss_sp);
    handle(SIGUSR1, note_place, SA_ONSTACK);
    raise(SIGUSR1);
    CHECK(handler_place > memory && handler_place < memory + size);
    burn(BURN_MS / 2);
}

static void has_a_static_signal_stack(void) {
    static char memory[1 << 16];
    stack_t now;
    use_signal_stack(memory, sizeof memory);
    CHECK(!sigaltstack(&(stack_t){.ss_flags = SS_DISABLE}, &now) && now.ss_sp == memory);
    memset(memory, 0, sizeof memory);
    burn(BURN_MS / 2);
    CHECK(!sigaltstack(NULL, &now) && now.ss_flags == SS_DISABLE);
    for (size_t i = 0; i < sizeof memory; i++)
        CHECK(!memory[i]);
}

static char *map(size_t size) { return mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0); }

static void frees_its_signal_stack(void) {
    char *memory = map(1 << 16);
    use_signal_stack(memory, 1 << 16);
    mprotect(memory, 1 << 16, PROT_NONE);
    burn(BURN_MS);
}

static void has_a_tiny_signal_stack(void) {
    static char memory[5120];
    sigaltstack(&(stack_t){memory, 0, sizeof memory}, NULL);
    burn(BURN_MS);
    for (size_t i = 0; i < sizeof memory; i++)
        CHECK(!memory[i]);
}

static void burn_as_coroutine(void) { burn(BURN_MS / 2); }

/* It is smaller than any signal frame. */
static void *run_coroutine(void *unused) {
    ucontext_t back, coroutine;
    size_t page = getpagesize();
    char *memory = map(2 * page);
    mprotect(memory, page, PROT_NONE);
    getcontext(&coroutine);
    coroutine.uc_stack = (stack_t){memory + page, 0, 512};
    coroutine.uc_link = &back;
    makecontext(&coroutine, burn_as_coroutine, 0);
    swapcontext(&back, &coroutine);
    return unused;
}

static void has_tiny_stacks(void) {
    pthread_t thread;
    pthread_attr_t attributes;
    burn(1); /* binding a symbol takes more stack than that */
    run_coroutine(NULL);
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, sysconf(_SC_THREAD_STACK_MIN));
    CHECK(!pthread_create(&thread, &attributes, run_coroutine, NULL) && !pthread_join(thread, NULL));
}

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

#define ALLOW(name) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_##name, 0, 1), BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)

static void *burn_for_ever(void *unused) {
    for (;;)
        burn(1);
    return unused;
}

static void filters_all_threads(void) {
    struct sock_filter steps[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
                                  ALLOW(clock_gettime), ALLOW(write), ALLOW(exit_group),
                                  BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS)};
    pthread_t thread;
    clockid_t clock;
    pthread_create(&thread, NULL, burn_for_ever, NULL);
    pthread_getcpuclockid(thread, &clock);
    for (struct timespec used = {0}; used.tv_nsec < 20000000; clock_gettime(clock, &used))
        burn(1);
    CHECK(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
    CHECK(!syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC,
                   &(struct sock_fprog){sizeof steps / sizeof *steps, steps}));
    burn(BURN_MS);
    _exit(write(1, "unharmed\n", 9) != 9);
}

static void *pause_for_ever(void *unused) {
    for (;;)
        pause();
    return unused;
}

/* glibc does both with signals of its own. */
static void changes_ids_and_cancels(void) {
    pthread_t sleeper;
    void *result;
    pthread_create(&sleeper, NULL, pause_for_ever, NULL);
    for (int round = 0; round < 20; round++)
        CHECK(!seteuid(geteuid())), burn(BURN_MS / 20);
    CHECK(!pthread_cancel(sleeper) && !pthread_join(sleeper, &result) && result == PTHREAD_CANCELED);
}

static void makes_long_calls(void) {
    static char buffer[1 << 20];
    static struct pollfd files[500];
    int zeros = open("/dev/zero", O_RDONLY), ends[2];
    CHECK(!pipe(ends));
    for (int i = 0; i < 500; i++)
        files[i] = (struct pollfd){ends[0], POLLIN, 0};
    FOR_MS(BURN_MS) CHECK(read(zeros, buffer, sizeof buffer) == sizeof buffer);
    FOR_MS(BURN_MS / 2) CHECK(!ppoll(files, 500, &(struct timespec){0, 1000}, NULL));
    burn(BURN_MS);
}

static _Atomic int rounds_begun;

static int is_first_thread_asleep(void) {
    char text[256] = "";
    int file = open("/proc/self/stat", O_RDONLY);
    CHECK(read(file, text, sizeof text - 1) > 0 && !close(file));
    return strstr(text, ") S ") != NULL;
}

static void *interrupt_each_round(void *unused) {
    for (int round = 1;; round++) {
        while (rounds_begun < round || !is_first_thread_asleep())
            usleep(100);
        kill(getpid(), SIGUSR1);
    }
    return unused;
}

/* Each call works in the kernel for long enough that ticks fall in it, and then sleeps until it is interrupted. */
static void is_interrupted_in_long_calls(void) {
    static struct pollfd files[1000];
    char path[4000] = "";
    for (int i = 0; i < 1900; i++)
        strcat(path, "./");
    unlink("fifo"), unlink("link");
    CHECK(!mkfifo("fifo", 0600) && !symlink(strcat(path, "fifo"), "link"));
    strcpy(path + 3800, "link");
    int ends[2];
    CHECK(!pipe(ends));
    for (int i = 0; i < 1000; i++)
        files[i] = (struct pollfd){ends[0], POLLIN, 0};
    pthread_t thread;
    sigset_t none = {0};
    handle(SIGUSR1, note, 0);
    sigprocmask(SIG_BLOCK, &every, NULL);
    pthread_create(&thread, NULL, interrupt_each_round, NULL);
    sigprocmask(SIG_SETMASK, &none, NULL);
    burn(BURN_MS);
    FOR_MS(60) {
        alarm(20);
        rounds_begun++;
        CHECK(open(path, O_RDONLY) < 0 && errno == EINTR && handled[SIGUSR1] == rounds_begun);
    }
    sigprocmask(SIG_BLOCK, &every, NULL);
    FOR_MS(60) {
        alarm(20);
        rounds_begun++;
        CHECK(ppoll(files, 1000, NULL, &none) < 0 && errno == EINTR && handled[SIGUSR1] == rounds_begun);
    }
}

static void burn_in_libcs_thread(union sigval done) {
    burn(4 * BURN_MS);
    CHECK(write(done.sival_int, "", 1) == 1);
}

static void works_in_a_thread_of_libcs(void) {
    timer_t timer;
    int ends[2];
    CHECK(!pipe(ends));
    struct sigevent event = {.sigev_value.sival_int = ends[1], .sigev_notify = SIGEV_THREAD};
    event.sigev_notify_function = burn_in_libcs_thread;
    CHECK(!timer_create(CLOCK_MONOTONIC, &event, &timer));
    CHECK(!timer_settime(timer, 0, &(struct itimerspec){.it_value = {0, 1}}, NULL) && read(ends[0], ends, 1) == 1);
}

static void has_no_memory_left(void) {
    CHECK(!setrlimit(RLIMIT_AS, &(struct rlimit){0, RLIM_INFINITY}));
    burn(BURN_MS);
    CHECK(!setrlimit(RLIMIT_AS, &(struct rlimit){RLIM_INFINITY, RLIM_INFINITY}));
}

static int count_timers(void) {
    char line[128];
    int count = 0;
    FILE *file = fopen("/proc/self/timers", "r");
    while (file && fgets(line, sizeof line, file))
        count += !strncmp(line, "ID:", 3);
    if (file) fclose(file);
    return count;
}

static void *do_nothing(void *unused) { return unused; }

static void has_many_brief_threads(void) {
    int timers = count_timers(), lowest = dup(0);
    for (int i = 0; i < 2100; i++)
        in_thread(do_nothing);
    in_thread(burn_in_thread), in_thread(burn_in_thread);
    CHECK(count_timers() == timers && dup(0) == lowest + 1 && lowest == 3);
}

/* Like a wild pointer, it changes bytes of the memory that the profiler reads. Seeded, so alike each time. */
static void scribbles(void) {
    char line[512], *shared = NULL;
    FILE *maps = fopen("/proc/self/maps", "r");
    while (fgets(line, sizeof line, maps))
        if (strstr(line, "-timer (deleted)")) shared = (char *)strtoul(line, NULL, 16);
    FOR_MS(2 * BURN_MS)
    for (int i = 0; shared && i < 100; i++)
        shared[65536 + 8 + rand() % 1500] = (char)rand(), spin(20000);
}

static void outlives_the_profiler(void) {
    burn(20);
    printf("%d\n", count_timers()), fflush(stdout);
    getchar();
    for (int waited = 0; count_timers(); waited++)
        burn(10), usleep(40000), CHECK(waited < 1000);
}

int main(int count, char **words) {
#define HABIT(name) \
    if (!strcmp(words[1], #name)) return name(), puts("unharmed"), 0
    if (count != 2) return 2;
    program = words[0];
    memset(&every, 0xff, sizeof every);
    HABIT(blocks_all);
    HABIT(waits_for_all);
    HABIT(handles_all);
    HABIT(resets_all);
    HABIT(resets_all_past_libc);
    HABIT(blocks_all_past_libc);
    HABIT(after_exec);
    HABIT(execs_with_one_pending);
    HABIT(execs_in_a_thread);
    HABIT(forks);
    HABIT(has_a_static_signal_stack);
    HABIT(frees_its_signal_stack);
    HABIT(has_a_tiny_signal_stack);
    HABIT(has_tiny_stacks);
    HABIT(profiles_itself);
    HABIT(filters_all_threads);
    HABIT(changes_ids_and_cancels);
    HABIT(makes_long_calls);
    HABIT(is_interrupted_in_long_calls);
    HABIT(works_in_a_thread_of_libcs);
    HABIT(has_no_memory_left);
    HABIT(has_many_brief_threads);
    HABIT(scribbles);
    HABIT(outlives_the_profiler);
    return 2;
}
