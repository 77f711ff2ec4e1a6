/* The writers' end of the ring that shared.h describes. It never waits: what does not fit is dropped and counted.
 * timer.h has the rules. */
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "agent/timer/timer.h"

#define ABANDONED_AFTER_NS (5 * SECOND)
#define ABANDONED_AFTER_TRIES 100

/* Since when the oldest record has been the same one. */
static struct stall {
    _Atomic uint64_t since_ns;
    _Atomic uint32_t first, tries;
} stall;

static void *map_file(int file, size_t size) {
    struct rlimit limit; /* past which there is SIGXFSZ */
    if (getrlimit(RLIMIT_FSIZE, &limit) || limit.rlim_cur < size || ftruncate(file, (off_t)size) ||
        fcntl(file, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW))
        return NULL;
    long pages = map_unlocked(size, MAP_SHARED, file);
    if (pages == -1) return NULL;
    syscall(SYS_madvise, pages, size, MADV_DONTFORK);
    syscall(SYS_madvise, pages, size, MADV_DONTDUMP);
    return (void *)pages;
}

bool ring_share(void) {
    stall = (struct stall){0};
    timer.ring_bytes = agent_number("timer.ring", 0);
    size_t size = TIMER_HEADER_BYTES + timer.ring_bytes;
    int file = (int)syscall(SYS_memfd_create, SHARED_MEMORY_NAME "-timer", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (file < 0) return false;
    struct timer_header *header = timer.header = map_file(file, size);
    if (header)
        *header = (struct timer_header){now_ns(), timer.pid, agent.beginning == BEGAN_BY_FORK,
                                        .stack_bytes = TIMER_FIRST_STACK_BYTES};
    bool is_shared = header && !fd_socket_send_to(&settings, "timer.socket", "", 1, file);
    if (header && !is_shared) syscall(SYS_munmap, header, size);
    close(file);
    return is_shared;
}

static struct timer_record *record_at(uint32_t position) {
    return (void *)((uint8_t *)timer.header + TIMER_HEADER_BYTES + position % timer.ring_bytes);
}

struct timer_record *ring_reserve(size_t size) {
    uint64_t span = timer.header->span;
    uint32_t first, end, padding;
    do {
        first = (uint32_t)span, end = span >> 32;
        if (first == end) first = end = 0, stall.since_ns = 0;
        uint32_t room = timer.ring_bytes - end % timer.ring_bytes;
        padding = size > room ? room : 0;
        if ((uint32_t)(end - first) + (uint64_t)padding + size > timer.ring_bytes) return NULL;
    } while (!atomic_compare_exchange_weak(&timer.header->span, &span, (uint64_t)(end + padding + size) << 32 | first));
    if (padding) atomic_store_explicit(&record_at(end)->size, padding, memory_order_release);
    return record_at(end + padding);
}

void ring_count_dropped(uint32_t weight) { timer.header->dropped += weight; }

/* A recorder that was killed takes no more records. Counting tries spares one that was suspended with the program. */
bool ring_is_abandoned(void) {
    uint64_t span = timer.header->span, now = now_ns();
    uint32_t first = (uint32_t)span;
    if (atomic_exchange(&stall.first, first) != first || first == span >> 32 || !stall.since_ns) {
        stall.since_ns = now;
        stall.tries = 0;
    }
    return ++stall.tries > ABANDONED_AFTER_TRIES && (int64_t)(now - stall.since_ns) > (int64_t)ABANDONED_AFTER_NS;
}
