/* Starts a libpython, and lets another thread run some code in the first thread's state. Meanwhile the first
 * thread allocates, and calls no Python. It prints how many bytes it took. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

#define BLOCK_BYTES 1000

static void *library, *state;
static atomic_bool is_done;

static void *run(void *code) {
    ((void (*)(void *))dlsym(library, "PyEval_RestoreThread"))(state);
    if (((int (*)(const char *))dlsym(library, "PyRun_SimpleString"))(code)) exit(1);
    ((void *(*)(void))dlsym(library, "PyEval_SaveThread"))();
    is_done = true;
    return NULL;
}

static __attribute__((noipa)) long without_python(void) {
    long bytes = 0;
    for (void *volatile block; !is_done; free(block)) block = malloc(BLOCK_BYTES), bytes += BLOCK_BYTES;
    return bytes;
}

int main(int count, char **words) {
    pthread_t thread;
    library = dlopen(words[1], RTLD_NOW | RTLD_GLOBAL);
    ((void (*)(void))dlsym(library, "Py_Initialize"))();
    state = ((void *(*)(void))dlsym(library, "PyEval_SaveThread"))();
    pthread_create(&thread, NULL, run, words[count - 1]);
    printf("%ld\n", without_python());
    return pthread_join(thread, NULL);
}
