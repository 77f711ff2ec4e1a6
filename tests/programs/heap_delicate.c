/* Correct programs that a heap profiler could harm. Each ends with status 0. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#define CHECK(condition) ((condition) ? (void)0 : abort())

static __attribute__((noipa)) void *seen(void *block) { return block; }

static void wait_for_line(void) {
    char line[16];
    CHECK(write(1, "ready\n", 6) == 6 && read(0, line, sizeof line) >= 0);
}

/* It keeps a pointer to realloc from before an attach, as the allocator table of a parser does. */
static void shrinks(void) {
    void *(*volatile resize)(void *, size_t) = realloc;
    wait_for_line();
    for (int is_grown = 0; is_grown < 2; is_grown++) {
        char *text = resize(seen(malloc(60000)), 100), *neighbour = memset(seen(malloc(50000)), 'x', 50000);
        free(seen(is_grown ? realloc(text, 200) : text));
        CHECK(!memchr(seen(neighbour), 0, 50000));
    }
}

static pthread_t worker;
static int wake_up;
static _Atomic pid_t waiter;

static void *serves(void *unused) {
    int events = epoll_create1(0);
    epoll_ctl(events, EPOLL_CTL_ADD, wake_up, &(struct epoll_event){EPOLLIN, {0}});
    waiter = gettid();
    CHECK(epoll_wait(events, &(struct epoll_event){0}, 1, -1) == 1);
    return unused;
}

static void start_worker(void) {
    char path[64], state = 0;
    wake_up = eventfd(0, 0);
    pthread_create(&worker, NULL, serves, NULL);
    while (state != 'S') {
        sprintf(path, "/proc/self/task/%d/stat", waiter);
        FILE *file = fopen(path, "r");
        if (file) CHECK(fscanf(file, "%*d %*s %c", &state) == 1), fclose(file);
    }
}

static __attribute__((noipa)) void loses_at_exit(void) { for (int i = 0; i < 100; i++) seen(malloc(1000)); }

static void stop_worker(void) {
    eventfd_write(wake_up, 1);
    pthread_join(worker, NULL);
    loses_at_exit();
}

static void joins_at_exit(void) {
    atexit(stop_worker);
    start_worker();
    wait_for_line();
}

/* The last of its output, which exit writes, waits for the reader. */
static void ends_slowly(void) {
    static char filling[4096];
    start_worker();
    CHECK(fcntl(1, F_SETPIPE_SZ, sizeof filling) >= 0);
    for (int left = fcntl(1, F_GETPIPE_SZ); left > 0; left -= sizeof filling) CHECK(write(1, filling, sizeof filling) > 0);
    fputs("the end", stdout);
    fputs("ready\n", stderr);
}

static sem_t stopped;
static _Atomic int is_stopping, turns;

static void stand_still(int number) {
    sem_post(&stopped);
    while (is_stopping) sched_yield();
    (void)number;
}

static void *churns(void *unused) {
    for (;; turns++) free(seen(malloc(100)));
    return unused;
}

/* As a garbage collector does, it stops a thread wherever that is, and maps memory meanwhile. A mapping
 * that is slow shows that the thread was stopped with a profiler's lock, and it is then left so. */
static void stop_until_it_matters(void) {
    alarm(20);
    signal(SIGUSR1, stand_still);
    sem_init(&stopped, 0, 0);
    pthread_create(&worker, NULL, churns, NULL);
    struct timespec before, after;
    for (int i = 0; i < 200; i++) {
        for (int last = turns; turns - last < 2;) usleep(50);
        is_stopping = 1;
        pthread_kill(worker, SIGUSR1);
        sem_wait(&stopped);
        clock_gettime(CLOCK_MONOTONIC, &before);
        CHECK(!munmap(mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 4096));
        clock_gettime(CLOCK_MONOTONIC, &after);
        if ((after.tv_sec - before.tv_sec) * 1000000000 + after.tv_nsec - before.tv_nsec > 900000000) break;
        is_stopping = 0;
    }
}

static void stops_the_world(void) { stop_until_it_matters(), is_stopping = 0; }
static void exits_with_the_world_stopped(void) { stop_until_it_matters(); }
static void quits_with_the_world_stopped(void) { stop_until_it_matters(), _exit(0); }

int main(int count, char **words) {
#define SCENE(name) if (count > 1 && !strcmp(words[1], #name)) return name(), 0
    SCENE(shrinks);
    SCENE(joins_at_exit);
    SCENE(ends_slowly);
    SCENE(stops_the_world);
    SCENE(exits_with_the_world_stopped);
    SCENE(quits_with_the_world_stopped);
    return 2;
}
