/* Hooks on the malloc family. Any thread. No lock is held, and the thread is not inside the agent, while the
 * allocator runs, so it may throw or fork.
 *
 * C++'s `new` is seen when it calls malloc. Only an allocator that brings its own has it hooked. */
#include "agent/heap/heap.h"

/* glibc points to the header of a free chunk, which would otherwise lie within the block before it. */
#define PADDING_BYTES 8
#define IS_MMAPPED 2 /* in the word before one of glibc's blocks */
#define FRESH_BYTES 256
#define LARGEST_MOVED (32u << 20)

/* Every function here takes at most three words. */
typedef void *any_function(size_t, size_t, size_t);

static struct {
    void *malloc, *free, *calloc, *realloc, *posix_memalign, *aligned_alloc, *memalign, *valloc, *pvalloc;
    void *reallocarray, *strdup, *strndup;
    size_t (*usable_size)(void *);
} real;

static const void *return_from_allocator;
static uint64_t flags;
static const struct library *defining_library;

/* Never a jump, so that an allocator that jumps on to another of its hooked functions can be told. */
PASSES_ON static __attribute__((noipa)) void *call(void *function, size_t a, size_t b, size_t c) {
    void *result = ((any_function *)function)(a, b, c);
    __asm__ volatile("");
    return result;
}

static __attribute__((noipa)) void *tell_caller(size_t a, size_t b, size_t c) { return (void)a, (void)b, (void)c, CALLER; }

struct request {
    struct heap_sample sample;
    struct heap_watch *watch;
    size_t padded_size;
};

/* The stack is taken first, so that the walker's memory never holds the new address. */
static inline __attribute__((always_inline)) void begin(struct request *request, size_t size, const void *caller) {
    request->sample.recording = 0;
    request->watch = NULL;
    request->padded_size = size;
    if (heap.other_malloc && (caller == return_from_allocator || heap_is_in(heap.other_malloc, caller))) return;
    if ((request->watch = heap_thread.watch)) {
        heap_thread.until[BY_MALLOC] = request->watch->until;
        heap_thread.watch = NULL;
        request->watch->size = size;
    }
    request->sample = heap_draw(BY_MALLOC, size);
    heap_trace(&request->sample);
    if (request->sample.recording && heap.finds_leaks && !heap.other_malloc) request->padded_size += PADDING_BYTES;
}

static inline void *end_with_contents(const struct request *request, void *block) {
    if (request->watch) request->watch->start = (uint64_t)block;
    if (!request->sample.recording) return block;
    site_totals_add(&request->sample, BY_MALLOC, block);
    if (heap.finds_leaks) heap_wipe_stack();
    return block;
}

/* A new block begins with the links that the allocator kept in it while it was free. */
static inline void *end(const struct request *request, void *block) {
    if (block && request->sample.recording && heap.finds_leaks) heap_wipe(block, MIN(request->sample.size, FRESH_BYTES));
    return end_with_contents(request, block);
}

static bool is_own_mapping(const void *block) { return !heap.other_malloc && ((const size_t *)block)[-1] & IS_MMAPPED; }

/* Free space is scanned like any other memory, so it must hold no stale pointers. The recorded size is too large
 * if a call that is not hooked has shrunk or replaced the block. */
static inline void wipe_taken(const struct block *taken) {
    void *block = (void *)~taken->hidden;
    if (!heap.finds_leaks || !taken->hidden || is_own_mapping(block)) return;
    size_t size = taken->size, usable = real.usable_size ? real.usable_size(block) : size;
    heap_wipe(block, MIN(size, usable));
}

/* A program that reads a block just after freeing it often gets away with that, and must still. So a small
 * block is wiped and freed only some hundreds of frees later. */
static SLOW void release(void *function, void *block, size_t b, size_t c, bool may_wait) {
    struct block taken, due;
    if (!heap.finds_leaks || !may_wait) {
        taken = site_totals_take(block, BY_MALLOC);
    } else if (site_totals_hold_back(block, &taken, &due)) {
        wipe_taken(&due);
        if (due.hidden) call(real.free, ~due.hidden, 0, 0);
        return;
    }
    wipe_taken(&taken);
    if (taken.hidden && taken.allocator == BY_NOBODY) call(real.free, (size_t)block, 0, 0); /* it is freed twice */
    call(function, (size_t)block, b, c);
}

PASSES_ON static void on_free(void *block) {
    if (LIKELY(!heap_may_know(block))) return ((void (*)(void *))real.free)(block);
    release(real.free, block, 0, 0, true);
}

static SLOW void *malloc_slowly(size_t size, const void *caller) {
    struct request request;
    begin(&request, size, caller);
    return end(&request, call(real.malloc, request.padded_size, 0, 0));
}

PASSES_ON static void *on_malloc(size_t size) {
    if (LIKELY(heap_passes(BY_MALLOC, size))) return ((void *(*)(size_t))real.malloc)(size);
    return malloc_slowly(size, CALLER);
}

static SLOW void *calloc_slowly(size_t count, size_t each, const void *caller) {
    struct request request;
    begin(&request, count * each, caller);
    if (request.padded_size != count * each) count = 1, each = request.padded_size;
    return end_with_contents(&request, call(real.calloc, count, each, 0));
}

PASSES_ON static void *on_calloc(size_t count, size_t each) {
    size_t size;
    if (__builtin_mul_overflow(count, each, &size) || LIKELY(heap_passes(BY_MALLOC, size)))
        return ((void *(*)(size_t, size_t))real.calloc)(count, each);
    return calloc_slowly(count, each, CALLER);
}

/* What realloc leaves behind cannot be wiped afterwards, so for -leaks the hook moves the block itself. It
 * takes an eighth more, which keeps growth by small steps linear. NULL leaves the job to realloc. */
static void *move_and_wipe(void *block, size_t old_size, size_t size, size_t padded_size) {
    if (!real.usable_size || size > LARGEST_MOVED || is_own_mapping(block)) return NULL;
    size_t usable = real.usable_size(block);
    old_size = MIN(old_size, usable);
    if (size < old_size) heap_wipe((uint8_t *)block + size, old_size - size);
    if (padded_size <= usable || size < old_size) return !heap.other_malloc && size > usable / 2 ? block : NULL;
    int error = errno;
    void *moved = call(real.malloc, padded_size + (heap.other_malloc ? 0 : size / 8), 0, 0);
    if (moved) {
        memcpy(moved, block, MIN(usable, size));
        heap_wipe(block, usable);
        call(real.free, (size_t)block, 0, 0);
    }
    errno = error;
    return moved;
}

/* It counts as a free and an allocation. */
static SLOW void *resize(void *function, void *block, size_t size, size_t c, const void *caller) {
    uint32_t recording = agent.recording;
    struct request request;
    begin(&request, size, caller);
    struct block old = site_totals_take(block, BY_MALLOC);
    if (block && !size) request.padded_size = 0;
    bool moves = heap.finds_leaks && function == real.realloc && old.hidden && old.allocator == BY_MALLOC;
    void *resized = moves ? move_and_wipe(block, old.size, size, request.padded_size) : NULL;
    if (!resized) resized = call(function, (size_t)block, request.padded_size, c);
    if (!resized && size) site_totals_put_back(old, recording);
    return block ? end_with_contents(&request, resized) : end(&request, resized);
}

PASSES_ON static void *on_realloc(void *block, size_t size) {
    if (LIKELY(!heap_may_know(block) && heap_passes(BY_MALLOC, size))) return ((void *(*)(void *, size_t))real.realloc)(block, size);
    return resize(real.realloc, block, size, 0, CALLER);
}

/* glibc makes the next three out of malloc and realloc, but mimalloc has its own. */
static void *on_reallocarray(void *block, size_t count, size_t each) {
    size_t size;
    void *resized = __builtin_mul_overflow(count, each, &size) ? NULL : resize(real.realloc, block, size, 0, CALLER);
    if (!resized && count && each) errno = ENOMEM;
    return resized;
}

static char *copy_text(const char *text, size_t length, const void *caller) {
    struct request request;
    begin(&request, length + 1, caller);
    char *copy = call(real.malloc, length + 1, 0, 0);
    if (copy) *(char *)mempcpy(copy, text, length) = 0;
    return end_with_contents(&request, copy);
}

/* Theirs take NULL. */
static char *on_strdup(const char *text) { return text ? copy_text(text, strlen(text), CALLER) : NULL; }
static char *on_strndup(const char *text, size_t most) { return text ? copy_text(text, strnlen(text, most), CALLER) : NULL; }

static int on_posix_memalign(void **block, size_t alignment, size_t size) {
    struct request request;
    begin(&request, size, CALLER);
    int error = (int)(size_t)call(real.posix_memalign, (size_t)block, alignment, request.padded_size);
    end(&request, error ? NULL : *block);
    return error;
}

#define SIZE_SECOND(name)                                                         \
    static void *on_##name(size_t alignment, size_t size) {                       \
        struct request request;                                                   \
        begin(&request, size, CALLER);                                            \
        return end(&request, call(real.name, alignment, request.padded_size, 0)); \
    }
SIZE_SECOND(aligned_alloc)
SIZE_SECOND(memalign)

static SLOW void *allocate(void *function, size_t size, size_t b, size_t c, const void *caller) {
    struct request request;
    begin(&request, size, caller);
    return end(&request, call(function, size, b, c));
}

static void *on_valloc(size_t size) { return allocate(real.valloc, size, 0, 0, CALLER); }
static void *on_pvalloc(size_t size) { return allocate(real.pvalloc, size, 0, 0, CALLER); }

#define STANDARD(name) {#name, on_##name, &real.name, HOOK_PUBLISH}
static const struct hook standard[] = {
    STANDARD(free),          STANDARD(realloc),  STANDARD(malloc), STANDARD(calloc),  STANDARD(posix_memalign),
    STANDARD(aligned_alloc), STANDARD(memalign), STANDARD(valloc), STANDARD(pvalloc),
};
static const struct hook derived[] = {STANDARD(reallocarray), STANDARD(strdup), STANDARD(strndup)};

/* What jemalloc, tcmalloc, mimalloc and newer C libraries add. A block of jemalloc's own interface may belong
 * to an arena that is about to go, so its freeing cannot wait. */
#define EXTRAS(ALLOCATES, RESIZES, FREES, FREES_NOW)                                                              \
    ALLOCATES(_Znwm) ALLOCATES(_Znam) ALLOCATES(_ZnwmRKSt9nothrow_t) ALLOCATES(_ZnamRKSt9nothrow_t)               \
    ALLOCATES(_ZnwmSt11align_val_t) ALLOCATES(_ZnamSt11align_val_t) ALLOCATES(_ZnwmSt11align_val_tRKSt9nothrow_t) \
    ALLOCATES(_ZnamSt11align_val_tRKSt9nothrow_t) ALLOCATES(mallocx) ALLOCATES(tc_malloc) ALLOCATES(mi_malloc)    \
    RESIZES(rallocx) RESIZES(tc_realloc) RESIZES(mi_realloc)                                                      \
    FREES(_ZdlPv) FREES(_ZdaPv) FREES(_ZdlPvm) FREES(_ZdaPvm) FREES(_ZdlPvRKSt9nothrow_t)                         \
    FREES(_ZdaPvRKSt9nothrow_t) FREES(_ZdlPvSt11align_val_t) FREES(_ZdaPvSt11align_val_t)                         \
    FREES(_ZdlPvmSt11align_val_t) FREES(_ZdaPvmSt11align_val_t) FREES(_ZdlPvSt11align_val_tRKSt9nothrow_t)        \
    FREES(_ZdaPvSt11align_val_tRKSt9nothrow_t) FREES(free_sized) FREES(free_aligned_sized) FREES(__libc_free)     \
    FREES(tc_free) FREES(tc_free_sized) FREES(mi_free) FREES_NOW(dallocx) FREES_NOW(sdallocx)

#define ALLOCATES(name)       \
    static void *real_##name; \
    static void *on_##name(size_t size, size_t b, size_t c) { return allocate(real_##name, size, b, c, CALLER); }
#define RESIZES(name)         \
    static void *real_##name; \
    static void *on_##name(void *block, size_t size, size_t c) { return resize(real_##name, block, size, c, CALLER); }
#define RELEASES(name, may_wait)                                                  \
    static void *real_##name;                                                     \
    PASSES_ON static void on_##name(void *block, size_t b, size_t c) {            \
        if (heap_may_know(block)) release(real_##name, block, b, c, may_wait);    \
        else ((any_function *)real_##name)((size_t)block, b, c);                  \
    }
#define FREES(name) RELEASES(name, true)
#define FREES_NOW(name) RELEASES(name, false)
EXTRAS(ALLOCATES, RESIZES, FREES, FREES_NOW)

#define EXTRA(name) {#name, on_##name, &real_##name, HOOK_PUBLISH},
static const struct hook extras[] = {EXTRAS(EXTRA, EXTRA, EXTRA, EXTRA)};

static const struct library *definer(const char *name) { return library_at(library_symbol(NULL, name)); }

static void hook_once(void) {
    const struct library *glibc = definer("gnu_get_libc_version");
    for (size_t i = 0; i < 4; i++) {
        const struct library *library = definer(standard[i].name);
        if (!defining_library || library != glibc) defining_library = library;
        /* A program's calls to itself have no relocation. Seeing some frees and not others would be worse than none. */
        if (!library || library->is_program) return (void)(flags = OWN_MALLOC);
    }
    if (defining_library != glibc) heap.other_malloc = defining_library, flags = OTHER_MALLOC;
    real.usable_size = library_symbol(defining_library, "malloc_usable_size");
    return_from_allocator = call(tell_caller, 0, 0, 0);
    hooks_bind(standard, COUNT_OF(standard));
    for (const struct hook *hook = derived; hook < derived + COUNT_OF(derived); hook++)
        if (definer(hook->name) == heap.other_malloc && heap.other_malloc) hooks_bind(hook, 1);
    for (const struct hook *hook = extras; hook < extras + COUNT_OF(extras); hook++)
        if (definer(hook->name) == defining_library) hooks_bind(hook, 1);
}

void heap_hook_malloc(void) {
    if (!defining_library && !flags) hook_once();
    site_totals->flags |= flags;
    const char *path = heap.other_malloc ? heap.other_malloc->path : "", *name = strrchr(path, '/');
    strncpy(site_totals->malloc_library, name ? name + 1 : path, sizeof site_totals->malloc_library - 1);
}
