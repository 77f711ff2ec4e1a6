/* Hooks on Python's allocators for objects and small buffers. Any thread. They stay in place for good.
 *
 * What Python passes on to malloc is malloc's hook's to sample. Which blocks those are depends on the build
 * and on PYTHONMALLOC, so it is found out for each sample, and the sample is then dropped. */
#include <sys/mman.h>

#include "agent/heap/heap.h"

enum { DOMAIN_RAW, DOMAIN_MEM, DOMAIN_OBJECT, NOT_TRACING = -2 };

/* PyMemAllocatorEx */
struct python_allocator {
    void *context;
    void *(*malloc)(void *context, size_t size);
    void *(*calloc)(void *context, size_t count, size_t each);
    void *(*realloc)(void *context, void *block, size_t size);
    void (*free)(void *context, void *block);
};

static struct python_allocator inner[3];
static const struct library *hooked, *interpreter;
static int (*is_finalizing)(void);
static bool is_pythons_own_main;

static void watch_malloc(struct heap_watch *watch, const struct heap_sample *sample) {
    *watch = (struct heap_watch){.until = heap_thread.until[BY_MALLOC]};
    if (!sample->recording) return;
    heap_thread.watch = watch;
    heap_thread.until[BY_MALLOC] = 0;
}

static void *finish(struct heap_watch *watch, struct heap_sample *sample, void *block) {
    if (!sample->recording) return block;
    if (heap_thread.watch == watch) heap_thread.until[BY_MALLOC] = watch->until;
    heap_thread.watch = NULL;
    if (!block || (watch->start && (uint64_t)block - watch->start <= watch->size)) return block;
    heap_trace(sample);
    site_totals_add(sample, BY_PYTHON, block);
    return block;
}

PASSES_ON static SLOW void *malloc_slowly(void *context, size_t size, int domain) {
    struct heap_sample sample = heap_draw(BY_PYTHON, size);
    struct heap_watch watch;
    watch_malloc(&watch, &sample);
    return finish(&watch, &sample, (inner[domain].malloc)(context, size));
}

PASSES_ON static SLOW void *calloc_slowly(void *context, size_t count, size_t each, int domain) {
    struct heap_sample sample = heap_draw(BY_PYTHON, count * each);
    struct heap_watch watch;
    watch_malloc(&watch, &sample);
    return finish(&watch, &sample, (inner[domain].calloc)(context, count, each));
}

PASSES_ON static SLOW void *realloc_slowly(void *context, void *block, size_t size, int domain) {
    uint32_t recording = agent.recording;
    struct heap_sample sample = heap_draw(BY_PYTHON, size);
    struct block old = site_totals_take(block, BY_PYTHON);
    struct heap_watch watch;
    watch_malloc(&watch, &sample);
    void *resized = (inner[domain].realloc)(context, block, size);
    if (!resized) site_totals_put_back(old, recording);
    return finish(&watch, &sample, resized);
}

PASSES_ON static SLOW void free_slowly(void *context, void *block, int domain) {
    site_totals_take(block, BY_PYTHON);
    (inner[domain].free)(context, block);
}

/* Python has checked that a count times a size does not overflow. */
#define HOOKS(name, domain)                                                                           \
    PASSES_ON static void *name##_malloc(void *context, size_t size) {                                \
        if (LIKELY(heap_passes(BY_PYTHON, size))) return (inner[domain].malloc)(context, size);       \
        return malloc_slowly(context, size, domain);                                                  \
    }                                                                                                 \
    PASSES_ON static void *name##_calloc(void *context, size_t count, size_t each) {                  \
        if (LIKELY(heap_passes(BY_PYTHON, count * each))) return (inner[domain].calloc)(context, count, each); \
        return calloc_slowly(context, count, each, domain);                                           \
    }                                                                                                 \
    PASSES_ON static void *name##_realloc(void *context, void *block, size_t size) {                  \
        if (LIKELY(!heap_may_know(block) && heap_passes(BY_PYTHON, size)))                            \
            return (inner[domain].realloc)(context, block, size);                                     \
        return realloc_slowly(context, block, size, domain);                                          \
    }                                                                                                 \
    PASSES_ON static void name##_free(void *context, void *block) {                                   \
        if (LIKELY(!heap_may_know(block))) return (inner[domain].free)(context, block);               \
        free_slowly(context, block, domain);                                                          \
    }
HOOKS(raw, DOMAIN_RAW)
HOOKS(mem, DOMAIN_MEM)
HOOKS(object, DOMAIN_OBJECT)

/* While it runs, tracemalloc's context is the allocator that it wraps, and that it puts back when it stops.
 * A hook above it would be lost then, so ours goes there. */
static struct python_allocator *beneath_tracemalloc(const struct library *library, const struct python_allocator *current) {
    int (*untrack)(unsigned, uintptr_t) = library_symbol(library, "PyTraceMalloc_Untrack");
    bool is_pythons = heap_is_in(library, current->malloc) && heap_is_in(library, current->context);
    return is_pythons && untrack && untrack(0, 0) != NOT_TRACING ? current->context : NULL;
}

/* From 3.15 mimalloc serves PyMem_RawMalloc too, so malloc's hook sees none of it. Elsewhere it must have no hook:
 * pymalloc passes its large blocks on to it, and they would count twice. */
static bool is_raw_from_mimalloc(const struct python *python) {
    const char *(*name_of_allocator)(void) = library_symbol(python->library, "_PyMem_GetCurrentAllocatorName");
    if (python->build.layout.minor < 15) return false;
    if (python->build.free_threaded) return true;
    const char *name = name_of_allocator ? name_of_allocator() : NULL;
    return name && !strncmp(name, "mimalloc", strlen("mimalloc"));
}

/* The context stays the same, so a thread without a GIL may see any mix of the old functions and the new. */
void heap_python_ready(void) {
    const struct library *library = agent_python()->library;
    void (*get)(int, struct python_allocator *) = library_symbol(library, "PyMem_GetAllocator");
    void (*set)(int, struct python_allocator *) = library_symbol(library, "PyMem_SetAllocator");
    struct python_allocator ours[] = {
        [DOMAIN_RAW] = {NULL, raw_malloc, raw_calloc, raw_realloc, raw_free},
        [DOMAIN_MEM] = {NULL, mem_malloc, mem_calloc, mem_realloc, mem_free},
        [DOMAIN_OBJECT] = {NULL, object_malloc, object_calloc, object_realloc, object_free},
    };
    if (!site_totals || !get || !set) return;
    int first = is_raw_from_mimalloc(agent_python()) ? DOMAIN_RAW : DOMAIN_MEM;
    for (int domain = first; domain <= DOMAIN_OBJECT; domain++) {
        struct python_allocator current;
        get(domain, &current);
        struct python_allocator *beneath = beneath_tracemalloc(library, &current);
        /* From 3.12, a Python that starts anew has its own allocator back. */
        if (hooked && memcmp(beneath ? beneath : &current, &inner[domain], sizeof current)) continue;
        inner[domain] = beneath ? *beneath : current;
        /* Frees first, so that no block is seen to come that could go unseen. */
        struct python_allocator next = inner[domain];
        next.free = ours[domain].free;
        ours[domain].context = next.context;
        for (int pass = 0; pass < 2; pass++, next = ours[domain]) {
            atomic_thread_fence(memory_order_seq_cst);
            if (beneath) *beneath = next;
            else set(domain, &next);
        }
    }
    hooked = library;
    site_totals->flags |= PYTHON_HOOKED;
}

void heap_python_start(void) {
    if (hooked) site_totals->flags |= PYTHON_HOOKED;
    if (interpreter) site_totals->flags |= agent_python() ? KNOWN_PYTHON : FOREIGN_PYTHON;
}

/* A program that embeds Python may go on long after it, so there the end is the program's. */
void heap_python_loaded(const struct library *library) {
    if (!site_totals) return;
    if (heap.logs_for_spans) spans_find_guide(library);
    if (library->is_program)
        is_pythons_own_main = library_symbol(library, "Py_Main") || library_uses(library, "Py_BytesMain") ||
                              library_uses(library, "Py_Main");
    if (interpreter || !library_symbol(library, "Py_IsInitialized")) return;
    interpreter = library;
    if (is_pythons_own_main && !(is_finalizing = library_symbol(library, "Py_IsFinalizing")))
        is_finalizing = library_symbol(library, "_Py_IsFinalizing");
    heap_python_start();
}

void heap_python_unloaded(const struct library *library) {
    if (library == hooked) hooked = NULL;
    if (library == interpreter) interpreter = NULL, is_finalizing = NULL;
}

bool heap_python_is_ending(void) { return is_finalizing && is_finalizing(); }

/* pymalloc and mimalloc map private memory. The mmap module, which may be built in, maps shared unless told. */
bool heap_is_python_arena(const void *caller, int flags) {
    const struct python *python = agent_python();
    return python && flags & MAP_PRIVATE && heap_is_in(python->library, caller);
}
