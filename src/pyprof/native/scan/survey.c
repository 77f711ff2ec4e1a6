/* Takes a survey. survey.h has the rules. */
#include "scan/survey.h"

#include <fcntl.h>
#include <stddef.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#define AT_ONCE 2048
#define BLOCK_ROWS 8192 /* about so many stand for all the blocks */
#define MOST_ROWS (1u << 18)
#define MOST_TABLE_BITS 31
#define MOST_TEXT_BYTES (64u << 20)
#define TEXT_AT_ONCE (64u << 10)
#define SMALL_BYTES (16u << 10)  /* a smaller block is taken to be resident: its neighbours' headers make it so */
#define VAST_BYTES (16ull << 30) /* to go through page by page */
#define MOST_WALKED_BYTES (128ull << 30)
#define PAGE_PRESENT (1ull << 63)
#define ATTEMPTS 4

struct surveyor {
    struct mapped_array *survey;
    pid_t tid;
    int pagemap;
    uint64_t totals_address, row_count;
    struct room {
        struct site_totals totals;
        union {
            struct block slots[AT_ONCE];
            struct owned_mapping mappings[AT_ONCE];
            uint64_t pages[4 * AT_ONCE];
        };
    } *room;
};

static bool fetch(const struct surveyor *surveyor, uint64_t address, void *into, size_t size) {
    struct iovec local = {into, size}, remote = {(void *)address, size};
    return syscall(SYS_process_vm_readv, surveyor->tid, &local, 1L, &remote, 1L, 0L) == (long)size;
}

static int open_in(const char *proc, const char *name) {
    char path[64];
    snprintf(path, sizeof path, "%s/%s", proc, name);
    return (int)syscall(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC);
}

static bool add_row(struct surveyor *surveyor, const struct block *block, uint64_t weight, uint64_t owner) {
    struct surveyed *row = mapped_array_reserve(surveyor->survey, sizeof *row, 1);
    if (!row || surveyor->row_count == MOST_ROWS) return false;
    *row = (struct surveyed){block->hidden, block->size, weight, 0, owner, block->site, block->allocator, 0};
    surveyor->survey->count += sizeof *row;
    surveyor->row_count++;
    return true;
}

/* The recorder reads the list while it may change, and then tries again. */
static bool add_mappings(struct surveyor *surveyor) {
    uint64_t address = surveyor->room->totals.mappings;
    for (int tried = 0; tried < ATTEMPTS; tried++) {
        struct mapping_list list, after;
        surveyor->survey->count = sizeof(struct survey_head);
        surveyor->row_count = 0;
        bool is_sound = fetch(surveyor, address, &list, sizeof list) && list.count <= MOST_ROWS && !(list.changes % 2);
        for (size_t at = 0, count; is_sound && at < list.count; at += count) {
            bool is_before_gap = at < list.gap_at;
            count = MIN((is_before_gap ? MIN(list.gap_at, list.count) : list.count) - at, AT_ONCE);
            struct owned_mapping *some = surveyor->room->mappings;
            size_t index = is_before_gap ? at : at + list.capacity - list.count;
            is_sound = fetch(surveyor, (uint64_t)list.items + index * sizeof *some, some, count * sizeof *some);
            for (size_t i = 0; is_sound && i < count; i++) {
                some[i].block.allocator = BY_MMAP;
                is_sound = add_row(surveyor, &some[i].block, some[i].block.size, some[i].owner);
            }
        }
        if (is_sound && fetch(surveyor, address, &after, sizeof after) && after.changes == list.changes) return true;
    }
    return false;
}

/* A block of a step or more has a row. The smaller ones share one for each step of their bytes, and as the table is
 * in no order, each has its fair chance. */
static bool add_blocks(struct surveyor *surveyor) {
    const struct site_totals *totals = &surveyor->room->totals;
    uint64_t table = totals->table, unpaid = 0, mapped_bytes = 0;
    const struct surveyed *rows = (const void *)((struct survey_head *)surveyor->survey->items + 1);
    for (size_t i = 0; i < surveyor->row_count; i++)
        mapped_bytes += rows[i].owner == OWNER_PROGRAM ? rows[i].size : 0;
    /* The limit keeps the small blocks well measured beside a vast one that was never touched. */
    uint64_t step = MIN((totals->held_bytes - MIN(mapped_bytes, totals->held_bytes)) / BLOCK_ROWS, 1u << 20) + 1;
    if ((table & 63) > MOST_TABLE_BITS) return false;
    for (size_t at = 0, capacity = 1ull << (table & 63), count; table && at < capacity; at += count) {
        struct block *slots = surveyor->room->slots;
        count = MIN(capacity - at, AT_ONCE);
        if (!fetch(surveyor, (table & -64) + at * sizeof *slots, slots, count * sizeof *slots)) return false;
        for (const struct block *block = slots; block < slots + count; block++) {
            if (!block->hidden || block->allocator == BY_NOBODY) continue;
            uint64_t weight = block->samples ? block->samples * totals->step_bytes : block->size;
            if (weight < step) {
                if ((unpaid += weight) < step) continue;
                unpaid -= weight = step;
            }
            if (!add_row(surveyor, block, weight, OWNER_PROGRAM)) return false;
        }
    }
    uint64_t after; /* a table that has grown meanwhile was cleared under the reader */
    return fetch(surveyor, surveyor->totals_address + offsetof(struct site_totals, table), &after, sizeof after) &&
           after == table;
}

static uint64_t resident_bytes(const struct surveyor *surveyor, uint64_t start, uint64_t end) {
    uint64_t page_bytes = getpagesize(), *pages = surveyor->room->pages, found = 0;
    for (uint64_t page = start / page_bytes, count; page * page_bytes < end; page += count) {
        count = MIN((end - 1) / page_bytes + 1 - page, COUNT_OF(surveyor->room->pages));
        if (syscall(SYS_pread64, surveyor->pagemap, pages, 8 * count, 8 * page) != (long)(8 * count)) return UINT64_MAX;
        for (uint64_t i = 0, at = page * page_bytes; i < count; i++, at += page_bytes)
            if (pages[i] & PAGE_PRESENT) found += MIN(at + page_bytes, end) - MAX(at, start);
    }
    return found;
}

static void measure_rows(const struct surveyor *surveyor) {
    struct surveyed *rows = (void *)((struct survey_head *)surveyor->survey->items + 1);
    uint64_t walked_bytes = 0;
    for (struct surveyed *row = rows; row < rows + surveyor->row_count; row++) {
        uint64_t start = untagged(~row->hidden);
        if (row->size < SMALL_BYTES && row->allocator != BY_MMAP) row->resident = row->size;
        else if (row->size > VAST_BYTES || (walked_bytes += row->size) > MOST_WALKED_BYTES) row->resident = UINT64_MAX;
        else row->resident = resident_bytes(surveyor, start, start + row->size);
    }
}

/* Returns its size, or 0. */
static size_t add_smaps(struct mapped_array *survey, const char *proc) {
    int file = open_in(proc, "smaps");
    size_t start = survey->count;
    long size = -1;
    for (char *room; file >= 0 && survey->count - start < MOST_TEXT_BYTES; survey->count += size) {
        room = mapped_array_reserve(survey, TEXT_AT_ONCE, 1);
        if ((size = room ? syscall(SYS_read, file, room, TEXT_AT_ONCE) : -1) <= 0) break;
    }
    if (file >= 0) syscall(SYS_close, file);
    return size ? 0 : survey->count - start;
}

static bool fill(struct surveyor *surveyor, const char *proc) {
    struct site_totals *totals = &surveyor->room->totals;
    if (!fetch(surveyor, surveyor->totals_address, totals, sizeof *totals) || totals->magic != SITE_TOTALS_MAGIC)
        return false;
    if (!add_mappings(surveyor) || !add_blocks(surveyor)) return false;
    measure_rows(surveyor);
    size_t text_bytes = add_smaps(surveyor->survey, proc);
    *(struct survey_head *)surveyor->survey->items = (struct survey_head){now_ns(), surveyor->row_count, text_bytes};
    return text_bytes;
}

bool survey_take(struct mapped_array *survey, const char *proc, pid_t tid, uint64_t totals_address) {
    struct mapped_array room = {0};
    struct surveyor surveyor = {survey, tid, open_in(proc, "pagemap"), totals_address,
                                .room = mapped_array_reserve(&room, 1, sizeof(struct room))};
    /* A process that has changed its user may not open its own pagemap. Which blocks are resident would be a guess. */
    bool is_taken = surveyor.pagemap >= 0 && surveyor.room &&
                    mapped_array_reserve(survey, sizeof(struct survey_head), 1) && fill(&surveyor, proc);
    if (surveyor.pagemap >= 0) syscall(SYS_close, surveyor.pagemap);
    mapped_array_free(&room);
    return is_taken;
}
