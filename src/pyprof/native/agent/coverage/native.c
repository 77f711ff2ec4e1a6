/* Counts the blocks of ELF files that are linked with the probe. A site is one call to the probe.
 *
 * `visit` runs at every block, on any thread and in signal handlers. It takes no lock and allocates nothing,
 * except once in each file after a fork. Nothing here is freed, since a thread may be anywhere in it. */
#include <elf.h>

#include "agent/coverage/coverage.h"
#include "base/table.h"
#include "probe/probe.h"

#define FRAME_SLOTS (1u << 22)
#define MAX_PROBES 64
#define CHECK_EVERY 0x10000
#define MAX_PROLOGUE_BYTES 4096

struct site {
    uint32_t offset;            /* of its return address */
    uint32_t first : 31;        /* the first site of its function */
    uint32_t has_frame_pointer : 1;
};

/* For the third way out of a block, and any more. */
struct edge {
    uint64_t sites; /* from and to, each plus one */
    uint64_t count;
};

struct image_counts {
    uint64_t strays; /* calls of the probe from no known site */
    struct block_counts blocks[];
    /* and then the edges */
};

/* Followed by the sites. After a fork those are left out: the recorder has them. */
struct image_entry {
    uint64_t counts, address; /* the second is what offsets count from, in the file */
    uint32_t library, site_count, edge_count, unused;
};

struct probed {
    struct probe_listener listener;
    const struct library *library;
    const uint8_t *code;
    size_t code_size, probe_offset;
    uint32_t *site_at; /* by a quarter of the offset: calls are at least four bytes apart. Plus one. */
    struct site *sites;
    uint32_t site_count, edge_count;
    uint32_t first_number; /* sites are numbered across files in `frames` */
    _Atomic uint32_t epoch;
    struct image_counts *counts;
};

static struct lock lock;
static struct table by_library;
static uint32_t site_numbers = 1;
static const volatile char *is_single_threaded;

/* The last site of each frame, by the frame's address. So nothing needs to be undone at a return, a longjmp or
 * an exception, and any number of stacks can share it. A slot has the rest of the address above the site. */
static uint64_t *frames;

static void publish(struct probed *probed, bool with_sites) {
    lock_take(&lock);
    if (probed->epoch != coverage_epoch) {
        size_t size = probed->site_count * sizeof(struct block_counts) + probed->edge_count * sizeof(struct edge);
        struct image_counts *counts = coverage_counters(sizeof *counts + size);
        struct image_entry entry = {(uint64_t)counts, (uint64_t)probed->code - probed->library->bias,
                                    library_id(probed->library), probed->site_count, probed->edge_count, 0};
        size_t sites_size = with_sites ? probed->site_count * sizeof *probed->sites : 0;
        if (counts && !log_write(KIND_IMAGE, &entry, sizeof entry, probed->sites, sites_size))
            coverage_trouble(COVERAGE_NO_ROOM);
        probed->counts = counts;
        probed->epoch = coverage_epoch;
    }
    lock_release(&lock);
}

static void count_edge(const struct probed *probed, struct image_counts *counts, uint64_t from, uint64_t to, bool contended) {
    struct edge *edges = (struct edge *)(counts->blocks + probed->site_count);
    uint64_t sites = (from + 1) | (to + 1) << 32, hash = hash_mix(sites);
    for (size_t i = 0; i < MAX_PROBES; i++) {
        struct edge *edge = &edges[(hash + i) & (probed->edge_count - 1)];
        uint64_t found = __atomic_load_n(&edge->sites, __ATOMIC_RELAXED);
        if (!found && __atomic_compare_exchange_n(&edge->sites, &found, sites, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED))
            found = sites;
        if (found == sites) return (void)coverage_add(&edge->count, contended);
    }
}

static inline void follow(const struct probed *probed, struct image_counts *counts, uint32_t from, uint32_t to, bool contended) {
    struct block_counts *block = &counts->blocks[from];
    coverage_predict(block, to != from + 1, contended);
    if (to == from + 1) return (void)coverage_add(&block->fell, contended);
    uint32_t target = __atomic_load_n(&block->target, __ATOMIC_RELAXED);
    if (!target && __atomic_compare_exchange_n(&block->target, &target, to + 1, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED))
        target = to + 1;
    if (target == to + 1) coverage_add(&block->jumped, contended);
    else count_edge(probed, counts, from, to, contended);
}

static void visit(struct probe_listener *listener, void *returns_to, void *stack, void *frame) {
    struct probed *probed = (struct probed *)listener;
    if (!coverage_is_on()) return;
    if (UNLIKELY(atomic_load_explicit(&probed->epoch, memory_order_acquire) != coverage_epoch)) {
        if (!agent_enter()) return;
        publish(probed, false);
        agent_leave();
    }
    struct image_counts *counts = probed->counts;
    if (UNLIKELY(!counts)) return;
    bool contended = !is_single_threaded || !*is_single_threaded;
    size_t offset = (const uint8_t *)returns_to - probed->code;
    uint32_t to = (offset <= probed->code_size ? probed->site_at[offset / 4] : 0) - 1;
    if (UNLIKELY(to == UINT32_MAX || probed->sites[to].offset != offset)) return (void)coverage_add(&counts->strays, contended);

    /* The stack pointer moves in a function that calls alloca, but such a one has a frame pointer. */
    struct site site = probed->sites[to];
    uint64_t address = (uint64_t)(site.has_frame_pointer ? frame : stack);
    uint32_t megabyte = address >> 20;
    uint64_t *slot = &frames[(address / 16 + (megabyte * 0x9e3779b1u >> 10)) % FRAME_SLOTS];
    uint64_t before = __atomic_load_n(slot, __ATOMIC_RELAXED);
    __atomic_store_n(slot, (uint64_t)megabyte << 32 | (probed->first_number + to), __ATOMIC_RELAXED);

    /* A new call may seem to come from the last block of an old one. The recorder knows that edge for none. */
    uint32_t from = (uint32_t)before - probed->first_number;
    if (before >> 32 == megabyte && from < probed->site_count && probed->sites[from].first == site.first)
        follow(probed, counts, from, to, contended);
    uint64_t entries = coverage_add(&counts->blocks[to].entries, contended);
    if (UNLIKELY(entries % CHECK_EVERY == 0) && agent_enter()) {
        agent_check();
        agent_leave();
    }
}

/* Finding the sites */

struct segments {
    const Elf64_Phdr *first, *end;
};

static struct segments segments_of(const struct library *library) {
    const Elf64_Ehdr *header = (const Elf64_Ehdr *)library->start;
    if (library->start + sizeof *header > library->end || memcmp(header, ELFMAG, SELFMAG)) return (struct segments){0};
    /* A tool that patches a file may have moved them to where they are not loaded like this. */
    if (header->e_phoff + header->e_phnum * sizeof(Elf64_Phdr) > 4096) return (struct segments){0};
    const Elf64_Phdr *first = (const Elf64_Phdr *)(library->start + header->e_phoff);
    return (struct segments){first, first + header->e_phnum};
}

/* Sets the listener of each copy of the probe, unless it is NULL. Returns the probe's function, or NULL. */
static const uint8_t *read_notes(const struct library *library, struct probe_listener *listener) {
    const uint8_t *function = NULL;
    struct segments segments = segments_of(library);
    for (const Elf64_Phdr *segment = segments.first; segment < segments.end; segment++) {
        uint64_t at = library->bias + segment->p_vaddr, end = at + segment->p_memsz;
        if (segment->p_type != PT_NOTE || segment->p_align > 4 || at < library->start || end > library->end) continue;
        while (at + sizeof(Elf64_Nhdr) <= end) {
            const Elf64_Nhdr *note = (const Elf64_Nhdr *)at;
            uint8_t *value = (uint8_t *)(note + 1) + ((note->n_namesz + 3ull) & -4ull);
            at = (uint64_t)value + ((note->n_descsz + 3ull) & -4ull);
            if (at > end || note->n_type != PROBE_NOTE_TYPE || note->n_descsz != PROBE_NOTE_BYTES ||
                note->n_namesz != sizeof PROBE_NOTE_NAME || memcmp(note + 1, PROBE_NOTE_NAME, sizeof PROBE_NOTE_NAME))
                continue;
            function = value + 4 + (int32_t)load32(value + 4);
            if (listener) __atomic_store_n((struct probe_listener **)(value + (int32_t)load32(value)), listener, __ATOMIC_RELEASE);
        }
    }
    return function;
}

/* The unwind table lists the functions in order, in a stripped file too. */
static void group_by_function(struct probed *probed, const uint8_t *header) {
    uint32_t count = header && !memcmp(header, "\x01\x1b\x03\x3b", 4) ? load32(header + 8) : 0, next = 0;
    struct site first = {0};
    for (uint32_t i = 0; i < probed->site_count; i++) {
        const uint8_t *site = probed->code + probed->sites[i].offset, *start = NULL, *later;
        for (; next < count && (later = header + (int32_t)load32(header + 12 + 8ull * next)) < site; next++) start = later;
        if (start >= probed->code) {
            first.first = i;
            first.has_frame_pointer = coverage_sets_frame_pointer(start, MIN(site, start + MAX_PROLOGUE_BYTES));
        }
        first.offset = probed->sites[i].offset;
        probed->sites[i] = first;
    }
}

static struct probed *examine(const struct library *library, const uint8_t *function) {
    struct probed found = {.listener = {visit}, .library = library, .edge_count = 256};
    const uint8_t *unwind_header = NULL;
    struct segments segments = segments_of(library);
    for (const Elf64_Phdr *segment = segments.first; segment < segments.end; segment++) {
        const uint8_t *start = (const uint8_t *)(library->bias + segment->p_vaddr);
        if (segment->p_type == PT_GNU_EH_FRAME) unwind_header = start;
        if (segment->p_type == PT_LOAD && segment->p_flags & PF_R && (size_t)(function - start) < segment->p_filesz)
            found.code = start, found.code_size = MIN(segment->p_filesz, INT32_MAX);
    }
    const uint8_t *end = found.code + found.code_size;
    for (const uint8_t *at = found.code; (at = coverage_next_call(at, end, function));) found.site_count++;
    if (!found.site_count) return NULL;
    size_t index_size = (found.code_size / 4 + 1) * sizeof *found.site_at;
    if (!frames) frames = own_map(FRAME_SLOTS * sizeof *frames);
    if (!frames || !(found.site_at = own_map(index_size + found.site_count * sizeof *found.sites))) {
        coverage_trouble(COVERAGE_NO_ROOM);
        return NULL;
    }
    found.sites = (struct site *)((uint8_t *)found.site_at + index_size);
    const uint8_t *at = found.code;
    for (uint32_t i = 0; i < found.site_count && (at = coverage_next_call(at, end, function)); i++) {
        found.sites[i].offset = at - found.code;
        found.site_at[(at - found.code) / 4] = i + 1;
    }
    group_by_function(&found, unwind_header);
    while (found.edge_count < found.site_count) found.edge_count *= 2;
    found.first_number = site_numbers;
    site_numbers += found.site_count;
    return memcpy(NEW(struct probed), &found, sizeof found);
}

void coverage_native_start(void) {
    lock = (struct lock){0};
    if (agent.beginning != BEGAN_BY_FORK) is_single_threaded = library_symbol(NULL, "__libc_single_threaded");
}

/* A file that is loaded again is the same library, perhaps at another address. */
void coverage_native_loaded(const struct library *library) {
    const uint8_t *function = read_notes(library, NULL);
    if (!function) return;
    struct probed *probed = table_find(&by_library, (uint64_t)library, 0);
    if (!probed) {
        if (!(probed = examine(library, function))) return;
        probed->probe_offset = function - probed->code;
        table_keep(&by_library, (uint64_t)library, 0, probed);
    }
    probed->code = function - probed->probe_offset;
    publish(probed, true);
    read_notes(library, &probed->listener);
}
