/* Hooks on the allocators inside Apache Arrow. Any thread. No lock is held, and the thread is not inside the agent,
 * while the allocator runs. Arguments and results pass unchanged, and no block is padded, wiped or held back.
 *
 * libarrow reaches its mimalloc and its jemalloc only through these functions, which it calls by relocation. */
#include "agent/heap/heap.h"

/* arrow::Status, which is null for success. It has a destructor, so C++ returns it through memory. */
struct status {
    void *failure;
};

static struct {
    void *(*mi_malloc_aligned)(size_t size, size_t alignment);
    void *(*mi_realloc_aligned)(void *block, size_t size, size_t alignment);
    void (*mi_free)(void *block);
    struct status *(*je_allocate)(struct status *result, size_t size, size_t alignment, void **block);
    struct status *(*je_reallocate)(struct status *result, size_t old_size, size_t size, size_t alignment,
                                    void **block);
    void (*je_deallocate)(void *block, size_t size, size_t alignment);
} real;

/* The stack is taken first, so that the walker's memory never holds the new address. Arrow gives every empty buffer
 * the same one. */
static inline __attribute__((always_inline)) struct heap_sample draw(size_t size) {
    if (!size || LIKELY(heap_passes(BY_MALLOC, size))) return (struct heap_sample){0};
    struct heap_sample sample = heap_draw(BY_MALLOC, size);
    heap_trace(&sample);
    return sample;
}

/* What the allocator maps during such a call is a pool whose blocks are seen. */
#define HOOKED(call)                              \
    ({                                            \
        bool was_in = heap_thread.in_hooked_pool; \
        heap_thread.in_hooked_pool = true;        \
        void *returned = call;                    \
        heap_thread.in_hooked_pool = was_in;      \
        returned;                                 \
    })

PASSES_ON static void *on_mi_malloc_aligned(size_t size, size_t alignment) {
    struct heap_sample sample = draw(size);
    void *block = HOOKED(real.mi_malloc_aligned(size, alignment));
    site_totals_add(&sample, BY_MALLOC, block);
    return block;
}

PASSES_ON static void *on_mi_realloc_aligned(void *block, size_t size, size_t alignment) {
    uint32_t recording = agent.recording;
    struct heap_sample sample = draw(size);
    struct block old = site_totals_take(block, BY_MALLOC);
    void *resized = HOOKED(real.mi_realloc_aligned(block, size, alignment));
    if (!resized) site_totals_put_back(old, recording);
    site_totals_add(&sample, BY_MALLOC, resized);
    return resized;
}

PASSES_ON static void on_mi_free(void *block) {
    site_totals_take(block, BY_MALLOC);
    real.mi_free(block);
}

/* Where the address of a Status is the first argument. On aarch64 it has a register of its own, which C cannot pass on. */
#ifdef __x86_64__
PASSES_ON static struct status *on_je_allocate(struct status *result, size_t size, size_t alignment, void **block) {
    struct heap_sample sample = draw(size);
    HOOKED(real.je_allocate(result, size, alignment, block));
    if (!result->failure) site_totals_add(&sample, BY_MALLOC, *block);
    return result;
}

/* From or to a size of 0 it calls one of the other two, whose hook then counts the block. */
PASSES_ON static struct status *on_je_reallocate(struct status *result, size_t old_size, size_t size, size_t alignment,
                                                 void **block) {
    uint32_t recording = agent.recording;
    struct heap_sample sample = draw(old_size ? size : 0);
    struct block old = site_totals_take(*block, BY_MALLOC);
    HOOKED(real.je_reallocate(result, old_size, size, alignment, block));
    if (result->failure) site_totals_put_back(old, recording);
    else site_totals_add(&sample, BY_MALLOC, *block);
    return result;
}

PASSES_ON static void on_je_deallocate(void *block, size_t size, size_t alignment) {
    site_totals_take(block, BY_MALLOC);
    real.je_deallocate(block, size, alignment);
}
#endif

/* A mangled name spells out the parameters, so a release that changes them is not hooked. */
#define JEMALLOC "_ZN5arrow11memory_pool8internal17JemallocAllocator"
#define HOOK(symbol, name) {symbol, on_##name, (void **)&real.name, HOOK_IF_SOLE}

/* Frees first, so that no block is seen to come that could go unseen. */
void heap_hook_arrow(void) {
    static const struct hook frees[] = {
        HOOK("arrow_mi_free", mi_free),
#ifdef __x86_64__
        HOOK(JEMALLOC "17DeallocateAlignedEPhll", je_deallocate),
#endif
    };
    static const struct hook allocations[] = {
        HOOK("arrow_mi_realloc_aligned", mi_realloc_aligned),
        HOOK("arrow_mi_malloc_aligned", mi_malloc_aligned),
#ifdef __x86_64__
        HOOK(JEMALLOC "17ReallocateAlignedElllPPh", je_reallocate),
        HOOK(JEMALLOC "15AllocateAlignedEllPPh", je_allocate),
#endif
    };
    hooks_bind(frees, COUNT_OF(frees));
    hooks_bind(allocations, COUNT_OF(allocations));
}
