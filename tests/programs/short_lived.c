/* short_lived threads|processes: half of its work is in threads, or processes, that each run for 0.6 ms. It prints the CPU
 * seconds of both halves. */
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static struct {
    double steady, brief;
} *spent;

static double cpu_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

static inline __attribute__((always_inline)) double work(double seconds) {
    double began = cpu_seconds(), used;
    while ((used = cpu_seconds() - began) < seconds)
        for (volatile int i = 0; i < 20000; i++) {
        }
    return used;
}

__attribute__((noinline)) static void steady(void) { spent->steady += work(0.006); }

__attribute__((noinline)) static void *brief(void *unused) {
    spent->brief += work(0.0006);
    return unused;
}

int main(int count, char **words) {
    spent = mmap(NULL, sizeof *spent, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    while (count == 2 && spent->steady + spent->brief < 1.2) {
        steady();
        for (int i = 0; i < 10; i++) {
            pthread_t thread;
            if (!strcmp(words[1], "threads")) {
                pthread_create(&thread, NULL, brief, NULL);
                pthread_join(thread, NULL);
            } else if (fork()) {
                wait(NULL);
            } else {
                brief(NULL);
                _exit(0);
            }
        }
    }
    printf("{\"steady\": %f, \"brief\": %f}\n", spent->steady, spent->brief);
}
