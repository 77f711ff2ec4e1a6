// Makes calls whose number is known, and then crashes. Compile it with -finstrument-functions.
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#define APART __attribute__((noipa))

extern "C" {
// In calls_plain.c, which is compiled without -fexceptions, and so does not report being unwound.
void through_c(void (*callback)(void));

static volatile int sink, signals;
static jmp_buf landing;

APART void leaf() { sink++; }
APART int fib(int n) { return n < 2 ? n : fib(n - 1) + fib(n - 2); }
static inline __attribute__((always_inline)) void inlined() { leaf(); }

APART void dive(int depth) {
    if (!depth) longjmp(landing, 1);
    dive(depth - 1);
}

// Its frame is larger than all that the jump left, so the stack pointer does not give the jump away.
APART void after_jump() {
    volatile char room[8192];
    room[0] = 0;
    sink += room[0];
}

APART void jumper() {
    if (!setjmp(landing)) dive(3);
    after_jump();
}

APART void thrower() { throw 1; }
APART void after_catch() {}

APART void catcher() {
    try {
        through_c(thrower);
    } catch (int) {
        after_catch();
    }
}

APART int compare(const void *a, const void *b) { return *(const int *)a - *(const int *)b; }
APART void threaded() {}
APART void quit() { pthread_exit(NULL); }

APART void *worker(void *) {
    for (int i = 0; i < 100000; i++) threaded();
    quit();
    return NULL;
}

APART void handler(int) { signals++; }
APART void interrupted() {}
APART void in_child() {}
APART void deep(int depth) { depth ? deep(depth - 1) : (void)0; }

APART void crash() {
    usleep(50000);
    raise(SIGSEGV);
}
}

int main() {
    for (int i = 0; i < 7; i++) leaf(); // seven
    for (int i = 0; i < 3; i++) inlined(); // three
    fib(10);
    deep(10000);
    for (int i = 0; i < 5; i++) jumper(), catcher();
    int pair[] = {2, 1};
    qsort(pair, 2, sizeof *pair, compare);

    if (!fork()) in_child(), _exit(0);
    wait(NULL);

    pthread_t threads[3];
    for (pthread_t &thread : threads) pthread_create(&thread, NULL, worker, NULL);
    for (pthread_t thread : threads) pthread_join(thread, NULL);

    // Most of these arrive while the thread is in a hook.
    long loops = 0;
    struct itimerval often = {{0, 200}, {0, 200}}, never = {};
    signal(SIGALRM, handler);
    setitimer(ITIMER_REAL, &often, NULL);
    for (; signals < 50; loops++) interrupted();
    setitimer(ITIMER_REAL, &never, NULL);
    printf("%d %ld\n", signals, loops);
    fflush(stdout);
    crash();
}
