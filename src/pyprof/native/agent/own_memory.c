/* The agent's own allocator. The linker's --wrap sends the agent's calls of malloc and the rest here, so that
 * it neither counts itself nor needs the program's allocator, whose lock the calling thread may hold. */
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "agent/core.h"

/* So that a build with AddressSanitizer checks these blocks too. */
#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#define SET_USABLE(block, bytes) \
    (__asan_poison_memory_region(block + 1, block->size - sizeof *block), __asan_unpoison_memory_region(block + 1, bytes))
#else
#define SET_USABLE(block, bytes) ((void)0)
#endif

#define SLAB_BYTES (256u << 10)
#define LARGEST_CLASS 16 /* blocks of up to 64 kB are kept for reuse; larger ones are mappings */
#define RESERVE_BYTES (16u << 20)

struct block {
    _Alignas(16) size_t size; /* with this header */
    struct block *next;
};

struct stretch {
    uint8_t *at;
    size_t left;
};

static struct heap {
    struct lock lock;
    struct block *unused[LARGEST_CLASS + 1];
    struct stretch slab;
} heap, handlers_heap;
BRIEF_LOCK(heap, heap.lock);

/* An agent that only watches for MPI needs little, and must not take the room of a program that has a limit. */
static _Alignas(16) uint8_t first_reserve[512u << 10];
static struct stretch reserve = {first_reserve, sizeof first_reserve};
static uint8_t *reserve_start;

PER_THREAD void **own_memory_escape;

/* The timer's handler blocks signals, so it must not wait for a thread that a collector has stopped with one. */
static struct heap *heap_here(void) { return own_memory_escape ? &handlers_heap : &heap; }

void *own_map(size_t size) {
    KEEP_ERRNO;
    long pages = map_unlocked(size, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1);
    if (pages == -1) return NULL;
    locking_leave_out((void *)pages, size);
    return (void *)pages;
}

void own_unmap(void *pages, size_t size) {
    KEEP_ERRNO;
    if (!pages) return;
    locking_forget(pages);
    syscall(SYS_munmap, pages, size);
}

void own_keep_reserve(void) {
    lock_take(&heap.lock);
    if (!reserve_start && (reserve_start = own_map(RESERVE_BYTES))) reserve = (struct stretch){reserve_start, RESERVE_BYTES};
    lock_release(&heap.lock);
}

/* Another thread may have been halfway through a change. */
void own_forked(void) { heap = handlers_heap = (struct heap){0}; }

static void *take(struct stretch *stretch, size_t size) {
    if (stretch->left < size) return NULL;
    stretch->left -= size;
    return (stretch->at += size) - size;
}

static struct block *new_block(struct stretch *slab, size_t size) {
    void *fresh = size >> LARGEST_CLASS > 1 ? own_map(size) : take(slab, size);
    if (!fresh && size >> LARGEST_CLASS <= 1 && (fresh = own_map(SLAB_BYTES))) {
        *slab = (struct stretch){fresh, SLAB_BYTES};
        take(slab, size);
    }
    if (fresh || own_memory_escape) return fresh;
    shared_memory_note(TROUBLE_NO_MEMORY);
    agent_go_quiet();
    return take(&reserve, size);
}

static void *allocate(size_t wanted, bool zeroed) {
    if (wanted >> 46) return NULL;
    unsigned class = 64 - __builtin_clzl(wanted + sizeof(struct block) - 1);
    struct heap *from = heap_here();
    lock_take(&from->lock);
    struct block *used = class <= LARGEST_CLASS ? from->unused[class] : NULL;
    if (used) from->unused[class] = used->next;
    struct block *block = used ? used : new_block(&from->slab, 1ul << class);
    lock_release(&from->lock);
    if (!block && own_memory_escape) __builtin_longjmp(own_memory_escape, 1);
    if (!block) return NULL;
    block->size = 1ul << class;
    SET_USABLE(block, wanted);
    if (used && zeroed) memset(block + 1, 0, wanted);
    return block + 1;
}

void *__wrap_malloc(size_t size) { return allocate(size, false); }

void *__wrap_calloc(size_t count, size_t size) {
    return __builtin_mul_overflow(count, size, &size) ? NULL : allocate(size, true);
}

void __wrap_free(void *memory) {
    if (!memory) return;
    struct block *block = (struct block *)memory - 1;
    unsigned class = __builtin_ctzl(block->size);
    SET_USABLE(block, class > LARGEST_CLASS ? block->size - sizeof *block : 0);
    if (class > LARGEST_CLASS) {
        bool is_reserve = (uintptr_t)block - (uintptr_t)reserve_start < RESERVE_BYTES ||
                          (uintptr_t)block - (uintptr_t)first_reserve < sizeof first_reserve;
        if (!is_reserve) own_unmap(block, block->size);
        return;
    }
    struct heap *into = heap_here();
    lock_take(&into->lock);
    block->next = into->unused[class];
    into->unused[class] = block;
    lock_release(&into->lock);
}

void *__wrap_realloc(void *memory, size_t size) {
    if (!memory) return allocate(size, false);
    struct block *block = (struct block *)memory - 1;
    size_t had = block->size - sizeof *block;
    SET_USABLE(block, MIN(size, had));
    if (size <= had) return memory;
    void *larger = allocate(size, false);
    if (larger) {
        memcpy(larger, memory, had);
        __wrap_free(memory);
    }
    return larger;
}

char *__wrap_strdup(const char *text) {
    char *copy = allocate(strlen(text) + 1, false);
    return copy ? strcpy(copy, text) : NULL;
}
