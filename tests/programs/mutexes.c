/* Threads that hang on pthread's locks, as the argument says. A comment `at NAME` marks where one waits. */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static pthread_mutex_t mutexes[2];
static pthread_rwlock_t table = PTHREAD_RWLOCK_INITIALIZER;
static pthread_cond_t work = PTHREAD_COND_INITIALIZER;
static pthread_barrier_t both;
static const char *scenario;

static int is(const char *name) { return !strcmp(scenario, name); }

static void meet(void) {
    if (pthread_barrier_wait(&both)) puts("ready"), fflush(stdout);
}

static void *left(void *unused) {
    pthread_mutex_lock(&mutexes[0]);
    meet();
    if (is("ended")) return unused;
    if (is("idle")) pthread_cond_wait(&work, &mutexes[0]);
    if (is("rwlock")) pthread_rwlock_rdlock(&table); /* at rwlock */
    pthread_mutex_lock(&mutexes[1]);                 /* at left */
    return unused;
}

static void *right(void *unused) {
    struct timespec never = {2000000000000};
    pthread_rwlock_wrlock(&table);
    pthread_mutex_lock(&mutexes[1]);
    meet();
    if (is("timeout")) pthread_mutex_timedlock(&mutexes[0], &never);
    if (is("idle")) pthread_cond_wait(&work, &mutexes[1]);
    pthread_mutex_lock(&mutexes[0]); /* at right */
    return unused;
}

int main(int count, char **arguments) {
    pthread_t threads[2];
    pthread_mutexattr_t kind;
    scenario = arguments[count - 1];
    pthread_mutexattr_init(&kind);
    if (is("recursive")) pthread_mutexattr_settype(&kind, PTHREAD_MUTEX_RECURSIVE);
    if (is("robust")) pthread_mutexattr_setrobust(&kind, PTHREAD_MUTEX_ROBUST);
    for (int i = 0; i < 2; i++)
        pthread_mutex_init(&mutexes[i], &kind);
    pthread_barrier_init(&both, NULL, 2);
    pthread_create(&threads[0], NULL, left, NULL);
    pthread_setname_np(threads[0], "left");
    pthread_create(&threads[1], NULL, right, NULL);
    pthread_setname_np(threads[1], "right");
    return pthread_join(threads[1], NULL);
}
