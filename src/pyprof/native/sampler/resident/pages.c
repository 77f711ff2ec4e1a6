/* See the kernel's Documentation/admin-guide/mm/pagemap.rst. Reading it takes the process's mmap lock for 2 MiB of
 * addresses at a time, where smaps would keep it for a whole mapping, and hold up the process's own calls of mmap. */
#include <unistd.h>

#include "base/proc.h"
#include "sampler/resident/resident.h"

enum { EXCLUSIVE_BIT = 56, FILE_BIT = 61, SWAPPED_BIT = 62, PRESENT_BIT = 63 };

bool pagemap_open(struct pagemap *pagemap, pid_t tid) {
    pagemap->page_bytes = getpagesize();
    pagemap->count = 0;
    return (pagemap->file = proc_open(tid, "pagemap")) >= 0;
}

void pagemap_close(struct pagemap *pagemap) {
    if (pagemap->file >= 0) close(pagemap->file);
    pagemap->file = -1;
}

enum page_state pagemap_state(struct pagemap *pagemap, uint64_t address) {
    uint64_t page = address >> __builtin_ctzll(pagemap->page_bytes);
    if (page - pagemap->first >= pagemap->count) {
        pagemap->first = page;
        pagemap->count = PAGEMAP_ENTRIES;
        ssize_t size = pread(pagemap->file, pagemap->entries, sizeof pagemap->entries, page * sizeof(uint64_t));
        size = MAX(size, 0);
        memset((uint8_t *)pagemap->entries + size, 0, sizeof pagemap->entries - size);
    }
    uint64_t entry = pagemap->entries[page - pagemap->first];
    if (!(entry >> PRESENT_BIT)) return entry >> SWAPPED_BIT & 1 ? PAGE_SWAPPED : PAGE_ABSENT;
    return entry >> FILE_BIT & 1 ? PAGE_OF_FILE : entry >> EXCLUSIVE_BIT & 1 ? PAGE_OWN : PAGE_COPY_ON_WRITE;
}

void pagemap_count(struct pagemap *pagemap, uint64_t start, uint64_t end, uint64_t bytes[PAGE_STATES]) {
    for (uint64_t next; start < end; start = next) {
        next = MIN((start | (pagemap->page_bytes - 1)) + 1, end);
        bytes[pagemap_state(pagemap, start)] += next - start;
    }
}
