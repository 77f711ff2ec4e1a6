/* Allocates, forks, loads libraries and waits, and checks every result, until its input ends.
 *
 *   churning          several threads, each with one job
 *   churning alone    one thread, which computes in the vector registers
 *
 * It prints "ready", then a line for each thing that went wrong, then "done". No call is retried after EINTR. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define CHECK(condition) ((condition) ? (void)0 : (void)dprintf(1, "line %d: %s\n", __LINE__, strerror(errno)))

static atomic_bool ending;

__attribute__((noinline)) void allocate_some(void) {
    unsigned char *blocks[64];
    for (int i = 0; i < 64; i++) memset(blocks[i] = malloc(1000 * i + 1), i, 1000 * i + 1);
    for (int i = 0; i < 64; i++) blocks[i] = realloc(blocks[i], 1500 * i + 1);
    for (int i = 0; i < 64; i++) {
        CHECK(blocks[i][0] == i && blocks[i][1000 * i] == i);
        errno = EDOM;
        free(blocks[i]);
        CHECK(errno == EDOM);
    }
    CHECK(!usleep(500));
}

static void compute(void) {
    typedef double pair __attribute__((vector_size(16)));
    pair sum = {0, 0};
    long double wide = 0;
    errno = ERANGE;
    for (long i = 0; i < 3000000; i++) {
        sum += (pair){1, 2};
        wide += 3;
        __asm__ volatile("" : "+m"(errno));
    }
    CHECK(sum[0] == 3e6 && sum[1] == 6e6 && wide == 9e6 && errno == ERANGE);
}

static void reap(pid_t child, int expected) {
    int status;
    CHECK(waitpid(child, &status, 0) == child && WIFEXITED(status) && WEXITSTATUS(status) == expected);
}

static void have_children(void) {
    pid_t child = fork();
    if (!child) allocate_some(), _exit(7);
    reap(child, 7);
    CHECK(!posix_spawnp(&child, "false", NULL, NULL, (char *[]){"false", NULL}, environ));
    reap(child, 1);
    CHECK(!usleep(20000));
}

static void *briefly(void *unused) { return allocate_some(), unused; }

static void load_and_start(void) {
    void *library = dlopen("libm.so.6", RTLD_NOW);
    double (*root)(double) = library ? dlsym(library, "sqrt") : NULL;
    CHECK(root && root(9) == 3 && !dlclose(library));
    pthread_t thread;
    CHECK(!pthread_create(&thread, NULL, briefly, NULL) && !pthread_join(thread, NULL));
    CHECK(!usleep(5000));
}

static long now_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static void wait_idly(void) {
    int set = epoll_create1(EPOLL_CLOEXEC);
    long began_ms = now_ms();
    CHECK(!epoll_wait(set, &(struct epoll_event){0}, 1, 30) && !poll(NULL, 0, 30) && now_ms() - began_ms >= 60);
    CHECK(!close(set));
}

static void *repeat(void *job) {
    while (!ending) ((void (*)(void))job)();
    return NULL;
}

int main(int count, char **arguments) {
    void *jobs[] = {allocate_some, allocate_some, have_children, load_and_start, wait_idly};
    pthread_t threads[5];
    int started = 0;
    /* If only posix_spawn blocked it, the kernel would wake another thread for it, out of epoll_wait. */
    sigset_t child;
    sigemptyset(&child), sigaddset(&child, SIGCHLD), sigprocmask(SIG_BLOCK, &child, NULL);
    for (; count == 1 && started < 5; started++) pthread_create(&threads[started], NULL, repeat, jobs[started]);
    /* Not dprintf: under Valgrind, a child that is forked meanwhile flushes its buffer again at _exit. */
    CHECK(write(1, "ready\n", 6) == 6);
    for (int waiting = 0; !waiting;) {
        if (!started) compute(), allocate_some();
        CHECK((waiting = poll(&(struct pollfd){0, POLLIN, 0}, 1, started ? 50 : 0)) >= 0);
    }
    ending = 1;
    while (started) pthread_join(threads[--started], NULL);
    dprintf(1, "done\n");
    (void)arguments;
}
