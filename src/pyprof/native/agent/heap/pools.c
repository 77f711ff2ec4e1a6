/* Tells an allocator's mapping from a buffer of the program's. Any thread, also from inside an allocator. It calls
 * none, and takes only the core's brief locks, never while it holds the site totals'.
 *
 * An allocator maps far more than it is asked for, and serves later requests from that. Such a mapping says nothing of
 * the line that was running, so it is charged to none. */
#include <sys/mman.h>

#include "agent/heap/heap.h"

enum habit {
    MANAGES_PAGES = 1,   /* it imports madvise or sbrk, as jemalloc, mimalloc and tcmalloc do; or it is OpenBLAS */
    MAPS_FOR_OTHERS = 2, /* its calls of mmap are made on the program's orders */
    HABITS = 3,
};

/* A library's address, plus its habits. Finding them takes a pass over its relocations. */
static _Atomic uintptr_t known_habits[64];

static unsigned habits_of(const struct library *library) {
    static const char *const relays[] = {"PyInit_mmap", "Py_IsInitialized", "ffi_call", "PyInit__cffi_backend",
                                         "PyInit__ctypes"};
    _Atomic uintptr_t *slot = &known_habits[hash_mix((uintptr_t)library) % COUNT_OF(known_habits)];
    uintptr_t known = *slot;
    if ((known & ~(uintptr_t)HABITS) == (uintptr_t)library) return known & HABITS;
    bool manages = library_uses(library, "madvise") || library_uses(library, "sbrk") ||
                   library_symbol(library, "blas_memory_alloc");
    unsigned habits = manages ? MANAGES_PAGES : 0;
    for (size_t i = 0; i < COUNT_OF(relays); i++)
        if (library_symbol(library, relays[i])) habits |= MAPS_FOR_OTHERS;
    *slot = (uintptr_t)library | habits;
    return habits;
}

/* A program maps buffers of its own far more often than a library does, so there it takes two signs. */
static bool is_pool(const struct library *library, int protection, int flags) {
    unsigned habits = habits_of(library);
    if (habits & MAPS_FOR_OTHERS) return false;
    if (protection == PROT_NONE) return true;
    bool manages = habits & MANAGES_PAGES, overcommits = flags & MAP_NORESERVE;
    if (library->is_program) return manages && (overcommits || (site_totals && site_totals->flags & OWN_MALLOC));
    return manages || overcommits;
}

uint64_t heap_owner_of_mapping(const void *caller, size_t size, int protection, int flags) {
    if (heap_is_in(heap.other_malloc, caller)) return OWNER_MALLOC;
    /* Python's mimalloc overcommits. Its other mappings hold frames, or machine code. */
    if (heap_is_python_arena(caller, flags))
        return size == ARENA_BYTES || flags & MAP_NORESERVE ? OWNER_PYTHON : OWNER_NONE;
    uint64_t owner = protection == PROT_NONE ? OWNER_NONE : OWNER_PROGRAM;
    if (!(flags & MAP_PRIVATE) || flags & MAP_STACK || !agent_enter()) return owner;
    const struct library *library = library_at(caller);
    if (library && is_pool(library, protection, flags))
        owner = (OWNER_LIBRARY + library_id(library)) | (heap_thread.in_hooked_pool ? OWNER_IS_HOOKED : 0);
    agent_leave();
    return owner;
}
