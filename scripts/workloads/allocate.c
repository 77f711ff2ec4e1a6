/* `loop N` prints the nanoseconds of CPU time that a malloc and its free take.
 * `heap BYTES SIZE` fills a heap with a list of blocks, says so, and waits for its input to end. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static void **volatile list;

static double now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1e9 + now.tv_nsec;
}

static void loop(long pairs) {
    double began_ns = now_ns();
    for (long i = 0; i < pairs; i++) {
        void *volatile block = malloc(16 + i % 256);
        free(block);
    }
    printf("%f\n", (now_ns() - began_ns) / pairs);
}

static void fill(long bytes, long size) {
    for (; bytes > 0; bytes -= size) {
        void **block = memset(malloc(size), 'x', size);
        *block = list;
        list = block;
    }
    puts("full");
    fflush(stdout);
    while (getchar() != EOF) {}
}

int main(int count, char **words) {
    if (count == 3) loop(atol(words[2]));
    else fill(atol(words[2]), atol(words[3]));
}
