/* The leak scan's growable arrays. Their pages come straight from mmap, and running out is reported, not fatal. */
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "scan/scan.h"

#define GRAIN_BYTES (64u << 10)

/* The agent has its own, which keeps the pages out of the program's mlockall. */
__attribute__((weak)) long map_unlocked(size_t size, int flags, int file) {
    return syscall(SYS_mmap, 0L, size, PROT_READ | PROT_WRITE, flags, (long)file, 0L);
}

/* ThreadSanitizer does not see these system calls, so it is told that pages pass between threads through them. */
static void order_for_sanitizer(void) {
#ifdef __SANITIZE_THREAD__
    static int turns;
    __atomic_fetch_add(&turns, 1, __ATOMIC_ACQ_REL);
#endif
}

void *mapped_array_reserve(struct mapped_array *array, size_t more, size_t item_size) {
    size_t needed = (array->count + more) * item_size;
    if (needed > array->size || !array->items) {
        size_t size = (MAX(needed, 2 * array->size) + GRAIN_BYTES) & -(size_t)GRAIN_BYTES;
        order_for_sanitizer();
        long pages = array->items ? syscall(SYS_mremap, array->items, array->size, size, MREMAP_MAYMOVE)
                                  : map_unlocked(size, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1);
        order_for_sanitizer();
        if (pages == -1) return NULL;
        array->items = (void *)pages;
        array->size = size;
    }
    return (uint8_t *)array->items + array->count * item_size;
}

void mapped_array_free(struct mapped_array *array) {
    order_for_sanitizer();
    if (array->items) syscall(SYS_munmap, array->items, array->size);
    *array = (struct mapped_array){0};
}

void scan_discard_copy(struct scan *scan) {
    scan->highest = 0;
    memset(scan->near_blocks, 0, sizeof scan->near_blocks);
    mapped_array_free(&scan->mappings);
    mapped_array_free(&scan->blocks);
    mapped_array_free(&scan->kernel_roots);
    mapped_array_free(&scan->stretches);
    mapped_array_free(&scan->pointers);
}

void scan_free(struct scan *scan) {
    mapped_array_free(&scan->threads);
    scan_discard_copy(scan);
}
