/* Gives an id to each location (an instruction, or a marker) and each stack. An id is an index into one of two arrays
 * in shared memory, which recording/agent/locations.py reads. */
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "agent/core.h"
#include "walk/python_code.h"

#define FIRST_CHUNK_ITEMS 4096u /* each chunk is twice the last */
#define CHUNKS 12               /* so an array ends at 16.7 million */
#define PATH_BYTES 4096

enum { LOCATION_NATIVE = 1, LOCATION_PYTHON, LOCATION_MARKER };

/* The first word of an item, and of a location the second too, is its key. */
struct location {
    uint32_t kind, owner; /* the id of a library or of a code object */
    uint64_t address;     /* in the file; a bytecode offset; or which marker */
    uint64_t detail;      /* the function's start, or the line */
};

struct node {
    uint32_t parent, location;
};

/* In the log, the path follows. */
struct library_entry {
    uint32_t id, holds_python;
    uint64_t start, end, bias, build_id_size;
    uint8_t build_id[sizeof((struct elf *)0)->build_id];
};

/* In the log, the name, the file and the start of the line table follow. */
struct code_entry {
    uint64_t identity;
    uint32_t id, first_line, name_size, file_size, minor_version;
};

/* Items in shared memory, and a private hash index of their ids. Item 0 is unused. */
struct array {
    uint32_t kind, item_size, key_size, count;
    uint8_t *chunks[CHUNKS];
    uint32_t *index;
    size_t capacity;
};

static struct {
    struct lock lock;
    struct array locations, stacks, codes;
} shared;
BRIEF_LOCK(locations, shared.lock);
static uint64_t epoch;

static unsigned chunk_of(uint32_t id) { return 31 - __builtin_clz(id / FIRST_CHUNK_ITEMS + 1); }

static uint8_t *item_at(const struct array *array, uint32_t id) {
    unsigned chunk = chunk_of(id);
    return array->chunks[chunk] + (size_t)(id - FIRST_CHUNK_ITEMS * ((1u << chunk) - 1)) * array->item_size;
}

static uint32_t *slot_for(const struct array *array, const void *key) {
    size_t at = hash_bytes(0, key, array->key_size), mask = array->capacity - 1;
    while (array->index[at &= mask] && memcmp(item_at(array, array->index[at]), key, array->key_size)) at++;
    return &array->index[at];
}

static bool make_room(struct array *array) {
    unsigned chunk = chunk_of(array->count + 1);
    if (chunk == CHUNKS) return shared_memory_note(TROUBLE_TOO_MANY_LOCATIONS), false;
    if (!array->chunks[chunk] &&
        !(array->chunks[chunk] = piece_open(array->kind, (size_t)array->item_size * FIRST_CHUNK_ITEMS << chunk)))
        return false;
    if (2 * (size_t)array->count < array->capacity) return true;
    size_t capacity = MAX(2 * array->capacity, FIRST_CHUNK_ITEMS);
    uint32_t *index = own_map(capacity * sizeof *index);
    if (!index) return shared_memory_note(TROUBLE_TOO_MANY_LOCATIONS), false;
    own_unmap(array->index, array->capacity * sizeof *index);
    array->index = index, array->capacity = capacity;
    for (uint32_t id = 1; id <= array->count; id++) *slot_for(array, item_at(array, id)) = id;
    return true;
}

static uint32_t find(const struct array *array, const void *key) { return array->capacity ? *slot_for(array, key) : 0; }

static uint32_t intern(struct array *array, const void *item) {
    uint32_t id = find(array, item);
    if (id || !make_room(array)) return id;
    memcpy(item_at(array, id = ++array->count), item, array->item_size);
    return *slot_for(array, item) = id;
}

void locations_reset(bool is_forked) {
    /* In a fork's child the pointers may be half changed, and the pages cost nothing while they are shared. */
    for (struct array *array = &shared.locations; array <= &shared.codes && !is_forked; array++)
        own_unmap(array->index, array->capacity * sizeof *array->index);
    memset(&shared, 0, sizeof shared);
    shared.locations = (struct array){.kind = KIND_LOCATIONS, .item_size = sizeof(struct location), .key_size = 16};
    shared.stacks = (struct array){.kind = KIND_STACKS, .item_size = sizeof(struct node), .key_size = 8};
    shared.codes = (struct array){.kind = KIND_CODE_IDENTITIES, .item_size = 8, .key_size = 8};
    epoch++;
}

uint64_t locations_epoch(void) { return epoch; }

/* The loader knows a library by the name that was asked for. The kernel knows the file. */
static void announce(struct object *object) {
    const struct elf *elf = &object->image.elf;
    struct library_entry head = {object->image.id, object->image.python.kind,
                                 .bias = elf->bias, .build_id_size = elf->build_id_size};
    memcpy(head.build_id, elf->build_id, sizeof head.build_id);
    char link[64], *path = must(malloc(PATH_BYTES));
    long size = 0;
    for (const Elf64_Phdr *segment = elf->segments; segment < elf->segments + elf->segment_count && size <= 0; segment++) {
        if (segment->p_type != PT_LOAD) continue;
        head.start = (elf->bias + segment->p_vaddr) & -(uint64_t)getpagesize();
        head.end = (elf->bias + segment->p_vaddr + segment->p_filesz + getpagesize() - 1) & -(uint64_t)getpagesize();
        snprintf(link, sizeof link, "/proc/self/map_files/%lx-%lx", head.start, head.end);
        size = readlink(link, path, PATH_BYTES);
    }
    if (size <= 0 && object->library.is_program) size = readlink("/proc/self/exe", path, PATH_BYTES);
    const char *name = size > 0 ? path : object->library.path;
    if (log_write(KIND_LIBRARY, &head, sizeof head, name, size > 0 ? (size_t)size : strlen(name))) object->announced = epoch;
    free(path);
}

uint32_t library_id(const struct library *library) {
    KEEP_ERRNO;
    struct object *object = (struct object *)library;
    lock_take(&shared.lock);
    if (object->announced != epoch) announce(object);
    lock_release(&shared.lock);
    return object->image.id;
}

static uint32_t add_location(struct location location) {
    lock_take(&shared.lock);
    uint32_t id = intern(&shared.locations, &location);
    lock_release(&shared.lock);
    return id;
}

uint32_t location_of_native(struct object *object, uint64_t address, uint64_t function_start) {
    return add_location(
        (struct location){LOCATION_NATIVE, object ? library_id(&object->library) : 0, address, function_start});
}

uint32_t location_of_marker(uint32_t marker) { return add_location((struct location){LOCATION_MARKER, 0, marker, 0}); }

uint32_t location_of_python(const struct python_code *code, int32_t offset) {
    lock_take(&shared.lock);
    uint32_t owner = find(&shared.codes, &code->identity);
    if (!owner && (owner = intern(&shared.codes, &code->identity))) {
        struct code_entry head = {code->identity, owner, code->first_line, code->name_size, code->file_size, code->minor};
        log_write(KIND_CODE, &head, sizeof head, code->text, code->name_size + code->file_size + MIN(code->lines_size, REPORTED_TABLE_BYTES));
    }
    struct location location = {LOCATION_PYTHON, owner, offset, 0};
    uint32_t id = find(&shared.locations, &location);
    lock_release(&shared.lock);
    if (id || !owner) return id;
    location.detail = code_line(code, offset);
    return add_location(location);
}

uint32_t stack_extend(uint32_t stack, uint32_t location) {
    if (!location) return 0;
    lock_take(&shared.lock);
    uint32_t id = intern(&shared.stacks, &(struct node){stack, location});
    lock_release(&shared.lock);
    return id;
}
