/* Makes system calls in known numbers. usage: trace_calls MODE [COUNT] */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define NAMED __attribute__((noinline))

static long count;

static double seconds(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

/* One call in ten fails. */
static void *burst(void *unused) {
    for (long i = 0; i < count; i++) i % 10 ? syscall(SYS_getppid) : close(-1);
    return unused;
}

static void family(void) {
    pthread_t thread;
    pid_t child = fork();
    if (!child) burst(NULL), _exit(0);
    pthread_create(&thread, NULL, burst, NULL);
    burst(NULL);
    pthread_join(thread, NULL);
    waitpid(child, NULL, 0);
}

NAMED static void touch_pages(long pages) {
    volatile char *memory = mmap(NULL, pages * 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise((void *)memory, pages * 4096, MADV_NOHUGEPAGE);
    for (long i = 0; i < pages; i++) memory[i * 4096] = 1;
    munmap((void *)memory, pages * 4096);
}

NAMED static void only_compute(void) {
    for (double end = seconds(CLOCK_THREAD_CPUTIME_ID) + 0.2; seconds(CLOCK_THREAD_CPUTIME_ID) < end;)
        for (volatile int i = 0; i < 100000; i++) {}
}

static void print_usage(void) {
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    printf("%d %ld\n", getpid(), usage.ru_minflt + usage.ru_majflt);
    fflush(stdout);
}

/* The child touches three times as many pages as its parent. */
static void faults(void) {
    pid_t child = fork();
    only_compute();
    for (int round = 0; round < (child ? 10 : 30); round++) touch_pages(count / 10);
    if (child) waitpid(child, NULL, 0);
    print_usage();
}

NAMED static void read_zeros(void) {
    size_t size = 256 << 20;
    char *memory = malloc(size);
    if (read(open("/dev/zero", O_RDONLY), memory, size) < 0) abort();
}

/* Waits for 300 ms, while a signal that it ignores arrives every 20. */
static void ignoring(void) {
    struct epoll_event event;
    signal(SIGALRM, SIG_IGN);
    pid_t parent = getpid(), child = fork();
    for (int i = 0; !child && i < 100; i++) kill(parent, SIGALRM), usleep(20000);
    if (!child) _exit(0);
    double start = seconds(CLOCK_MONOTONIC);
    int result = epoll_wait(epoll_create1(0), &event, 1, 300);
    printf("%d %d\n", result, waitpid(child, NULL, WNOHANG) == 0 && seconds(CLOCK_MONOTONIC) - start >= 0.3);
    kill(child, SIGKILL);
}

static void timed(void) {
    double start = seconds(CLOCK_MONOTONIC);
    burst(NULL);
    printf("%f\n", 1e9 * (seconds(CLOCK_MONOTONIC) - start) / count);
}

int main(int words, char **word) {
    count = words > 2 ? atol(word[2]) : 0;
    if (!strcmp(word[1], "on-cue")) {
        puts("ready"), fflush(stdout);
        while (getchar() == '\n') burst(NULL), puts("done"), fflush(stdout);
    }
    if (!strcmp(word[1], "burst")) burst(NULL);
    if (!strcmp(word[1], "family")) family();
    if (!strcmp(word[1], "faults")) faults();
    if (!strcmp(word[1], "zeros")) read_zeros();
    if (!strcmp(word[1], "ignoring")) ignoring();
    if (!strcmp(word[1], "timed")) timed();
    return 0;
}
