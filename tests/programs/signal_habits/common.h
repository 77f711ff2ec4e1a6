/* What every habit uses. */
#pragma once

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
