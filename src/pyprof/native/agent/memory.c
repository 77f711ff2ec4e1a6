/* Stands in front of walk/memory.c, by the linker's --wrap, for a process that reads itself.
 *
 * What no other thread can free is read in place, once its page is known to exist. The rest goes through the
 * kernel, which cannot crash. */
#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "agent/core.h"

static PER_THREAD uint64_t *known;

void memory_read_by(uint64_t *known_pages) { known = known_pages; }

/* A call that reads a word and does nothing, and that no seccomp filter denies. */
bool is_readable(uint64_t address) {
    static uint32_t nobody_waits_here;
    KEEP_ERRNO;
    return syscall(SYS_futex, address & -4ull, FUTEX_CMP_REQUEUE_PRIVATE, 0, 0, &nobody_waits_here, 0) >= 0 ||
           errno == EAGAIN;
}

static bool exists(uint64_t address, size_t size) {
    if (address < PAGE_BYTES || address >> 62) return false;
    for (uint64_t page = address / PAGE_BYTES; page * PAGE_BYTES < address + size; page++) {
        if (known[page % KNOWN_PAGES] != page && !is_readable(page * PAGE_BYTES)) return false;
        known[page % KNOWN_PAGES] = page;
    }
    return true;
}

__typeof__(remote_read_some) __real_remote_read_some;
__typeof__(remote_read_all) __real_remote_read_all;
__typeof__(memory_begin) __real_memory_begin;
__typeof__(memory_at) __real_memory_at, __real_memory_in_heap;

static const uint8_t *in_place(uint64_t address, size_t size) {
    return exists(address, size) ? (const uint8_t *)address : NULL;
}

size_t __wrap_remote_read_some(pid_t tid, uint64_t address, void *into, size_t size) {
    if (!known) return __real_remote_read_some(tid, address, into, size);
    return exists(address, size) ? memcpy(into, (void *)address, size), size : 0;
}

void __wrap_remote_read_all(pid_t tid, struct transfer *transfers, size_t count) {
    if (!known) return __real_remote_read_all(tid, transfers, count);
    for (struct transfer *each = transfers; each < transfers + count; each++)
        each->read = __wrap_remote_read_some(tid, each->address, each->into, each->size) == each->size;
}

void __wrap_memory_begin(struct memory *memory, pid_t tid, const struct forecast *forecast, struct transfer *also) {
    if (known) memory->tid = tid;
    else __real_memory_begin(memory, tid, forecast, also);
}

const uint8_t *__wrap_memory_at(struct memory *memory, uint64_t address, size_t size) {
    return known ? in_place(address, size) : __real_memory_at(memory, address, size);
}

const uint8_t *__wrap_memory_in_heap(struct memory *memory, uint64_t address, size_t size) {
    return known ? in_place(address, size) : __real_memory_in_heap(memory, address, size);
}
