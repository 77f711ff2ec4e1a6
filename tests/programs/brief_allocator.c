/* Allocates 50 MB and says so. With arguments, it then runs them. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

void *volatile kept;

__attribute__((noinline)) void allocate(void) { kept = malloc(50 << 20); }

#ifdef OPENS
/* A library that finds another through its own run path. */
void open_next(void) {
    void *next = dlopen(OPENS, RTLD_NOW);
    if (next) ((void (*)(void))dlsym(next, "allocate"))();
    puts(next ? "opened" : dlerror());
}
#else
int main(int count, char **arguments) {
    allocate();
    printf("allocated as %d\n", geteuid());
    fflush(stdout);
    return count > 1 ? execv(arguments[1], arguments + 1) : 0;
}
#endif
