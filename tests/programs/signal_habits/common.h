/* What every habit uses. */
#pragma once

#define _GNU_SOURCE
#include <dlfcn.h>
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
#define LONG_BURN_MS 20
#define OWN_TICK_CLOCK ((clockid_t)(~0u << 3 | 4)) /* it moves when a tick finds the thread running */

static char *program;
static volatile sig_atomic_t handled[65];
static sigset_t every; /* also the two that sigfillset leaves out */

static double clock_ms(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * 1e3 + now.tv_nsec / 1e6;
}

static double cpu_ms(void) { return clock_ms(CLOCK_THREAD_CPUTIME_ID); }

__attribute__((noinline, section("spinning"))) static void spin(long turns) {
    for (volatile long turn = 0; turn < turns; turn++) {
    }
}

/* Reading the exact clock lets the scheduler end a thread's turn, so on a busy machine every turn can end before the
 * tick. A long burn therefore reads it only after a tick. */
__attribute__((noinline)) static void burn(double ms) {
    errno = 77;
    FOR_MS(ms) {
        double ticked_ms = clock_ms(OWN_TICK_CLOCK);
        do
            spin(300000);
        while (ms >= LONG_BURN_MS && clock_ms(OWN_TICK_CLOCK) == ticked_ms);
    }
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
