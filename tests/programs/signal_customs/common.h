/* What the customs share. */
#pragma once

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

static timer_t send_every(int number, clockid_t clock, long period_ns) {
    timer_t timer;
    CHECK(!timer_create(clock, &(struct sigevent){.sigev_signo = number}, &timer));
    CHECK(!timer_settime(timer, 0, &(struct itimerspec){{0, period_ns}, {0, period_ns}}, NULL));
    return timer;
}
