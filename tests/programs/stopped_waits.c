/* Stops and continues a child as fast as it can, while that makes each of the waits that Linux resumes after a stop.
 * It prints "unharmed", or the name of a wait that failed, ended early or changed errno. */
#define _GNU_SOURCE
#include <errno.h>
#include <poll.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/select.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define MS 1000000L
#define LENGTH_MS 100

static long now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 * MS + now.tv_nsec;
}

static int wait_for_semaphore(void) {
    sem_t semaphore;
    sem_init(&semaphore, 0, 0);
    long end_ns = now_ns() + LENGTH_MS * MS;
    sem_clockwait(&semaphore, CLOCK_MONOTONIC, &(struct timespec){end_ns / (1000 * MS), end_ns % (1000 * MS)});
    return errno == ETIMEDOUT ? errno = 0 : -1;
}

#define LASTS(ms, call)                                                               \
    do {                                                                              \
        long began_ns = now_ns();                                                     \
        errno = 0;                                                                    \
        if ((call) || errno || now_ns() - began_ns < (ms) * MS) puts(#call), exit(1); \
    } while (0)

static void wait_in_every_way(void) {
    const struct timespec length = {0, LENGTH_MS * MS};
    struct timespec left = length;
    sigset_t none;
    sigemptyset(&none);
    LASTS(LENGTH_MS, poll(NULL, 0, LENGTH_MS));
    LASTS(LENGTH_MS, ppoll(NULL, 0, &length, &none));
    LASTS(LENGTH_MS, select(0, NULL, NULL, NULL, &(struct timeval){0, LENGTH_MS * 1000}));
    LASTS(LENGTH_MS, pselect(0, NULL, NULL, NULL, &length, NULL));
    LASTS(LENGTH_MS, nanosleep(&length, NULL));
    LASTS(LENGTH_MS, nanosleep(&left, &left));
    LASTS(LENGTH_MS, clock_nanosleep(CLOCK_MONOTONIC, 0, &length, NULL));
    LASTS(LENGTH_MS, usleep(LENGTH_MS * 1000));
    LASTS(LENGTH_MS, wait_for_semaphore());
    LASTS(1000, sleep(1));
}

int main(void) {
    pid_t child = fork();
    if (!child) return alarm(60), wait_in_every_way(), puts("unharmed"), 0;
    int status;
    do {
        kill(child, SIGSTOP);
        waitpid(child, &status, WUNTRACED);
    } while (WIFSTOPPED(status) && !kill(child, SIGCONT) && !usleep(20));
    return 0;
}
