/* Libraries for awkward.c. VERSION 1 and 2 are a plugin before and after an edit. The others bring their own runtime. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

void *volatile kept;

#if VERSION == 1
void run(void) { printf("first %d\n", (kept = malloc(1)) != NULL); }
#elif VERSION == 2
int (*volatile added_by_the_edit[])(void) = {getpid, getppid, rand, getchar, getpagesize};

__attribute__((noinline)) void after_the_edit(void) { kept = malloc(50 << 20); }

void run(void) {
    after_the_edit();
    printf("second %d\n", kept != NULL);
}
#elif VERSION == 3
static char pool[64];

void *malloc(size_t size) { return pool; }

void run(void) { printf("from its own pool: %d\n", (kept = malloc(8)) == pool); }
#else
void *__cxa_begin_catch(void *exception) { return printf("caught by runtime %d\n", VERSION), exception; }

void run(void) { kept = __cxa_begin_catch(NULL); }
#endif
