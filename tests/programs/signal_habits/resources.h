/* What the profiler's timers depend on: calls, memory, threads, and the profiler itself. */
#include "common.h"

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

static void burn_in_libcs_thread(union sigval done) {
    burn(4 * BURN_MS);
    CHECK(write(done.sival_int, "", 1) == 1);
}

static void have_libc_start_a_thread(typeof(timer_create) *create) {
    timer_t timer;
    int ends[2];
    CHECK(!pipe(ends));
    struct sigevent event = {.sigev_value.sival_int = ends[1], .sigev_notify = SIGEV_THREAD};
    event.sigev_notify_function = burn_in_libcs_thread;
    CHECK(!create(CLOCK_MONOTONIC, &event, &timer));
    CHECK(!timer_settime(timer, 0, &(struct itimerspec){.it_value = {0, 1}}, NULL) && read(ends[0], ends, 1) == 1);
}

static void works_in_a_thread_of_libcs(void) { have_libc_start_a_thread(timer_create); }

static void works_in_a_thread_that_no_hook_saw(void) { have_libc_start_a_thread(dlsym(RTLD_DEFAULT, "timer_create")); }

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
