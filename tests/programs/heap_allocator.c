/* A malloc that never frees, to link into a program. With -DWRAPPER, a preload that counts calls and passes them on. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#ifdef WRAPPER
static long calls;

void *malloc(size_t size) {
    static void *(*next)(size_t);
    if (!next) next = dlsym(RTLD_NEXT, "malloc");
    calls += size == 10000;
    return next(size);
}

/* As newer releases of mimalloc have. */
char *strdup(const char *text) { return strcpy(malloc(strlen(text) + 1), text); }

__attribute__((destructor)) static void tell(void) {
    if (calls) dprintf(1, "%ld\n", calls);
}
#else
void *malloc(size_t size) {
    size_t *pages = mmap(NULL, size + 16, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return pages == MAP_FAILED ? NULL : (*pages = size, pages + 2);
}

void free(void *block) { (void)block; }

__attribute__((optimize("O0"))) void *calloc(size_t count, size_t each) { return malloc(count * each); }

void *realloc(void *block, size_t size) {
    size_t old_size = block ? ((size_t *)block)[-2] : 0;
    return memcpy(malloc(size), block, old_size < size ? old_size : size);
}
#endif
