/* A library with an allocator inside. It maps a large region at the first request, and serves all from that.
 * With -DPLAIN it is no allocator: it maps each buffer by itself. With -DGROWS=malloc or -DGROWS=map it asks for the
 * region as for any buffer, from a function with a telling name. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define REGION_BYTES (1ul << 30)
#define READ_WRITE (PROT_READ | PROT_WRITE)
#define PRIVATE (MAP_PRIVATE | MAP_ANONYMOUS)

#ifdef PLAIN
static void *take(size_t size) { return mmap(NULL, size, READ_WRITE, PRIVATE, -1, 0); }
#else
static char *region;
static size_t used;

#ifdef GROWS
#define map(size) mmap(NULL, size, READ_WRITE, PRIVATE, -1, 0)
__attribute__((noinline)) void arena_grow(void) { region = GROWS(REGION_BYTES); }
#endif

static void *take(size_t size) {
#if defined(GROWS)
    if (!region) arena_grow();
#elif defined(COMMITS)
    if (!region) region = mmap(NULL, REGION_BYTES, PROT_NONE, PRIVATE, -1, 0);
    mprotect(region + used, size, READ_WRITE);
#elif defined(OVERCOMMITS)
    if (!region) region = mmap(NULL, REGION_BYTES, READ_WRITE, PRIVATE | MAP_NORESERVE, -1, 0);
#else
    if (!region) region = mmap(NULL, REGION_BYTES, READ_WRITE, PRIVATE, -1, 0);
    madvise(region + used, size, MADV_NORMAL);
#endif
    return region + (used += size) - size;
}
#endif

void fill(size_t size) { memset(take(size), 1, size); }
