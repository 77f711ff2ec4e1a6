/* C workloads whose true stacks are known. Usage: stacks_native SCENARIO [ARGUMENT...] */
#define _GNU_SOURCE
#include <alloca.h>
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define FUNCTION __attribute__((noipa)) static void

static volatile long sink;

static double cpu_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

__attribute__((always_inline)) static inline void inlined(void) {
    for (int i = 0; i < 50000; i++) sink += i; /* the hot line */
}

FUNCTION burn(double seconds) {
    for (double end = cpu_seconds() + seconds; cpu_seconds() < end;) inlined();
}

FUNCTION light(void) { burn(0.01); }
FUNCTION heavy(void) { burn(0.03); }

FUNCTION realigned(int size) {
    volatile char aligned[64] __attribute__((aligned(64))), *varying = alloca(size);
    varying[0] = aligned[0] = 0;
    heavy();
}

FUNCTION shares(void) {
    double in_light = 0, in_heavy = 0;
    for (int round = 0; round < 12; round++) {
        double began = cpu_seconds();
        light();
        double between = cpu_seconds();
        realigned(100 + round);
        in_light += between - began, in_heavy += cpu_seconds() - between;
    }
    printf("{\"light\": %f, \"heavy\": %f}\n", in_light, in_heavy);
}

FUNCTION vdso(void) {
    struct timespec now;
    while (cpu_seconds() < 0.4)
        for (int i = 0; i < 10000; i++) clock_gettime(CLOCK_MONOTONIC, &now);
}

FUNCTION handler(int number) { burn(0.2 * number / SIGUSR1); }

FUNCTION interrupted(int flags) {
    sigaltstack(&(stack_t){.ss_sp = malloc(1 << 16), .ss_size = 1 << 16}, NULL);
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = handler, .sa_flags = flags}, NULL);
    raise(SIGUSR1);
}

static void *worker(void *unused) {
    burn(0.1);
    return unused;
}

FUNCTION threads(void) {
    pthread_t started[3];
    for (int i = 0; i < 3; i++) pthread_create(&started[i], NULL, worker, NULL);
    for (int i = 0; i < 3; i++) pthread_join(started[i], NULL);
}

FUNCTION descend(int left, int frame_bytes, double seconds) {
    volatile char *frame = alloca(frame_bytes);
    frame[0] = 0;
    if (left) descend(left - 1, frame_bytes, seconds);
    else burn(seconds);
}

FUNCTION callback(void) { burn(0.4); }

#ifndef STATIC
FUNCTION load_and_spin(const char *path, const char *name) {
    void *library = dlopen(path, RTLD_NOW);
    void (*spin)(double) = dlsym(library, name);
    fprintf(stderr, "loaded at %p\n", spin);
    spin(0.02);
    dlclose(library);
}

FUNCTION calls_first(const char *path) { load_and_spin(path, "first_spin"); }
FUNCTION calls_other(const char *path) { load_and_spin(path, "other_spin"); }

FUNCTION libraries(const char *scenario, char **paths) {
    if (!strcmp(scenario, "swap"))
        for (int round = 0; round < 8; round++) calls_first(paths[0]), calls_other(paths[1]);
    if (!strcmp(scenario, "relay"))
        ((void (*)(void (*)(void)))dlsym(dlopen(paths[0], RTLD_NOW), "relay_outer"))(callback);
    if (!strcmp(scenario, "stay")) {
        void (*spin)(double) = dlsym(dlopen(paths[0], RTLD_NOW), "library_spin");
        puts("ready");
        fflush(stdout);
        getchar();
        spin(0.3);
    }
}
#endif

int main(int count, char **words) {
    if (count < 2) return 2;
    if (!strcmp(words[1], "shares")) shares();
    if (!strcmp(words[1], "vdso")) vdso();
    if (!strcmp(words[1], "signal")) interrupted(0);
    if (!strcmp(words[1], "signal-stack")) interrupted(SA_ONSTACK);
    if (!strcmp(words[1], "threads")) threads();
    if (!strcmp(words[1], "deep")) descend(atoi(words[2]), atoi(words[3]), 1);
#ifndef STATIC
    libraries(words[1], words + 2);
#endif
    return 0;
}
