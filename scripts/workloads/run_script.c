/* Runs a JavaScript expression in Duktape, and prints its value and the CPU seconds that it took. */
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

#include "duktape.h"

/* Duktape seeds its hashes with addresses, so every build must get the same ones to take the same paths. */
static char *next;

static void *take(void *unused, size_t size) {
    size_t *head = (size_t *)next;
    next += (size + 31) & -16;
    *head = size;
    return head + 2;
}

static void *retake(void *unused, void *old, size_t size) {
    size_t held = old ? ((size_t *)old)[-2] : 0;
    return memcpy(take(unused, size), old ? old : "", held < size ? held : size);
}

static void keep(void *unused, void *block) {}

int main(int count, char **words) {
    next = mmap((void *)(1ul << 36), 1ul << 32, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    duk_context *context = duk_create_heap(take, retake, keep, NULL, NULL);
    int failed = duk_peval_string(context, words[count - 1]);
    printf("%s\n%f\n", duk_safe_to_string(context, -1), (double)clock() / CLOCKS_PER_SEC);
    duk_destroy_heap(context);
    return failed;
}
