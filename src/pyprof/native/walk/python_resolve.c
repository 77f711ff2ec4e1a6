/* From a frame's code pointer to names. A code object can be freed and another made at its address, so
 * every one in a stack is checked at every walk. Called by the walker's one thread; allocates; no lock. */
#include "walk/python_walk.h"

#define MAX_COPIES (1u << 20)

struct known_code {
    uint64_t address, walk;
    uint64_t function;        /* of a frame that runs it in this walk, or 0 */
    struct python_code *code; /* NULL until it is read */
    uint8_t header[CODE_HEADER_BYTES], endings[CODE_NAMES][ENDING_BYTES];
    size_t header_transfer, ending_transfers[CODE_NAMES]; /* indexes in walker->transfers */
    uint32_t copy;                                        /* the last copy of its bytecode that was looked up, */
    uint64_t copy_address;                                /* and where that is */
};

static void forget(void *entry) {
    struct known_code *known = entry;
    if (known->code) code_release(known->code);
    free(known);
}

void python_forget_codes(struct python_walker *walker) {
    table_clear(&walker->codes, forget);
    walker->code_bytes = 0;
}

struct known_code *python_known_code(struct python_walker *walker, uint64_t serial, uint64_t address) {
    if (walker->memory.snapshot) return NULL;
    struct known_code *known = table_find(&walker->codes, serial, address);
    if (!known) {
        table_keep(&walker->codes, serial, address, known = NEW(struct known_code));
        known->address = address;
    }
    return known;
}

struct code_at python_distinct_code(const struct python_walker *walker, size_t index) {
    return (struct code_at){walker->distinct.items[index]->address, walker->distinct.items[index]->code};
}

/* To 3.11 code objects have no serial number, and a name or a file's can be reborn at its old address too. There
 * the characters are compared as well. */
static bool compares_names(const struct python_layout *layout) { return layout->minor <= 11; }

/* A name may have been freed, and its page unmapped. From outside that only fails the read. */
static void ask_for_endings(struct python_walker *walker) {
    size_t last[CODE_NAMES] = {0}; /* a function and its caller often share their file */
    for (size_t i = 0; i < walker->distinct.count; i++) {
        struct known_code *known = walker->distinct.items[i];
        for (int which = 0; which < CODE_NAMES && known->code; which++) {
            const struct ending *kept = &known->code->endings[which];
            const struct transfer *asked = &walker->transfers.items[last[which]];
            if (asked->address != kept->address || asked->size != kept->size) {
                last[which] = walker->transfers.count;
                PUSH(&walker->transfers, (struct transfer){kept->address, kept->size, known->endings[which], 0});
            }
            known->ending_transfers[which] = last[which];
        }
    }
}

static void read_headers(struct python_walker *walker, const struct python_layout *layout, pid_t tid) {
    walker->distinct.count = walker->transfers.count = 0;
    for (struct raw_frame *raw = walker->raw.items; raw < walker->raw.items + walker->raw.count; raw++) {
        struct known_code *known = raw->known;
        if (known->walk == walker->walks) continue;
        known->walk = walker->walks;
        known->function = raw->function & -8ull;
        known->header_transfer = walker->transfers.count;
        PUSH(&walker->distinct, known);
        PUSH(&walker->transfers, (struct transfer){known->address, code_header_size(layout), known->header, 0});
    }
    if (compares_names(layout) && !walker->is_inside) ask_for_endings(walker);
    remote_read_all(tid, walker->transfers.items, walker->transfers.count);
}

static bool is_current(const struct python_walker *walker, const struct python_layout *layout, pid_t tid,
                       const struct known_code *known) {
    if (!known->code || !code_matches(known->code, layout, known->header)) return false;
    if (!compares_names(layout)) return true;
    if (walker->is_inside) return code_keeps_names(known->code, tid, layout);
    for (int which = 0; which < CODE_NAMES; which++) {
        const struct transfer *now = &walker->transfers.items[known->ending_transfers[which]];
        if (!now->read || memcmp(now->into, known->code->endings[which].bytes, now->size)) return false;
    }
    return true;
}

static bool refresh(struct python_walker *walker, const struct python_layout *layout, pid_t tid) {
    read_headers(walker, layout, tid);
    for (size_t i = 0; i < walker->distinct.count; i++) {
        struct known_code *known = walker->distinct.items[i];
        if (!walker->transfers.items[known->header_transfer].read) return false;
        if (is_current(walker, layout, tid, known)) continue;
        if (known->code) code_release(known->code);
        known->copy = 0;
        if (!(known->code = code_read(tid, layout, known->header))) return false;
        known->code = code_take_function_name(known->code, tid, layout, known->address, known->function);
        if (!walker->is_inside && !layout->has_frame_objects)
            known->code = code_add_bytecode(known->code, tid, layout, known->address);
        walker->code_bytes += known->code->lines_size + known->code->name_size + known->code->file_size;
        if (known->code->has_bytecode) walker->code_bytes += known->code->bytecode_size + known->code->handlers_size;
    }
    return true;
}

/* In a free-threaded build each thread may specialise a copy of its own. */
static uint64_t bytecode_address(const struct python_layout *layout, pid_t tid, struct known_code *known,
                                 uint32_t copy) {
    if (layout->has_frame_objects) return 0;
    if (!copy) return known->address + layout->code_bytecode;
    if (copy != known->copy && copy < MAX_COPIES) {
        known->copy_address = remote_word(tid, load64(known->header + layout->code_copies) + 8 + 8ull * copy);
        known->copy = known->copy_address ? copy : 0;
    }
    return known->copy_address;
}

bool python_resolve(struct python_walker *walker, const struct python_layout *layout, pid_t tid) {
    const struct thread_copy *snapshot = walker->memory.snapshot;
    if (snapshot ? snapshot->code_count != walker->raw.count : !refresh(walker, layout, tid)) return false;
    for (struct raw_frame *raw = walker->raw.items; raw < walker->raw.items + walker->raw.count; raw++) {
        const struct given_code *given = snapshot ? &snapshot->codes[raw - walker->raw.items] : NULL;
        struct python_code *code = given ? given->code : raw->known->code;
        if (code->is_shim) continue;
        uint64_t bytecode = given ? given->bytecode : bytecode_address(layout, tid, raw->known, raw->copy);
        /* Before 3.13 a frame that has not started points one code unit ahead of its first. */
        uint64_t end = raw->instruction + 2 - bytecode;
        if (end > code->bytecode_size + 2 || end > INT32_MAX) return false;
        PUSH(&walker->frames,
             (struct python_frame){code, raw->anchor, MAX((int32_t)end - 2, 0), raw->is_evaluating, raw->object});
    }
    return true;
}
