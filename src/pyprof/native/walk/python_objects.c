/* Offsets are from the headers of 2.7 to 3.15, and count from the end of an object's header. Every size
 * comes from the target, and is bounded before use. */
#include "walk/python_objects.h"

#include <fcntl.h>
#include <unistd.h>

#include "base/proc.h"

#define MAX_BASES 32
#define MAX_DICT_ENTRIES 65536
#define MAX_CHARACTERS 100
#define KINDS_KEPT_NS (250 * MS) /* a class can be freed too */

enum { TYPE_BASIC_SIZE = 16, TYPE_FLAGS = 152, TYPE_BASE = 240, TYPE_DICT_OFFSET = 272 };
enum { DICT_KEYS = 16, DICT_VALUES = 24, DICT_MASK_2_7 = 16, DICT_TABLE_2_7 = 24 };
enum { KEYS_INDEX_BITS = 9, KEYS_KIND = 10, KEYS_COUNT = 24, KEYS_INDEXES = 32 };
enum { INLINE_VALUES = 1 << 2, MANAGED_DICT = 1 << 4, HEAP_TYPE = 1 << 9 };
enum { IS_INT = 1 << 24, IS_STRING = 1 << 28, IS_DICT = 1 << 29, IS_SMALL_INT_2_7 = 1 << 23, IS_BYTES = 1 << 27 };

static const struct {
    const char *name;
    enum object_kind kind;
} static_types[] = {
    {"coroutine", OBJECT_GENERATOR},           {"generator", OBJECT_GENERATOR},
    {"async_generator", OBJECT_GENERATOR},     {"coroutine_wrapper", OBJECT_WRAPPER},
    {"async_generator_asend", OBJECT_WRAPPER}, {"async_generator_athrow", OBJECT_WRAPPER},
    {"anext_awaitable", OBJECT_WRAPPER},       {"weakref.ReferenceType", OBJECT_WEAK_REFERENCE},
    {"module", OBJECT_MODULE},                 {"set", OBJECT_SET},
    {"weakref", OBJECT_WEAK_REFERENCE},
};

void heap_begin(struct heap *heap, uint64_t serial, pid_t tid, const struct python_layout *layout) {
    heap->serial = serial;
    heap->tid = tid;
    heap->layout = layout;
    heap_refresh(heap);
    if (now_ns() < heap->kinds_due_ns) return;
    table_clear(&heap->kinds, NULL);
    heap->kinds_due_ns = now_ns() + KINDS_KEPT_NS;
}

static bool read_page(const struct heap *heap, uint64_t start, void *into) {
    if (!heap->memory_file) return remote_read(heap->tid, start, into, PAGE_BYTES);
    return pread(heap->memory_file, into, PAGE_BYTES, start) == PAGE_BYTES;
}

bool heap_open(struct heap *heap, pid_t tid) {
    int file = proc_open(tid, "mem");
    heap->memory_file = file ? file : fcntl(file, F_DUPFD_CLOEXEC, 1);
    if (!file) close(file);
    return heap->memory_file > 0;
}

void heap_close(struct heap *heap) {
    if (heap->memory_file > 0) close(heap->memory_file);
    heap->memory_file = 0;
}

void heap_try_to_open(struct heap *heap) {
    if (!heap_open(heap, heap->tid)) heap_close(heap);
}

bool heap_read(struct heap *heap, uint64_t address, void *into, size_t size) {
    if (address < PAGE_BYTES || address >> 62) return false;
    for (uint8_t *out = into; size;) {
        uint64_t offset = address % PAGE_BYTES, start = address - offset, part = MIN(size, PAGE_BYTES - offset);
        struct heap_page *page = &heap->pages[hash_mix(start) % HEAP_PAGES];
        if (page->address != start || page->epoch != heap->epoch) {
            page->address = read_page(heap, start, page->bytes) ? start : 0;
            page->epoch = heap->epoch;
            if (!page->address) return false;
        }
        out = mempcpy(out, page->bytes + offset, part);
        address += part;
        size -= part;
    }
    return true;
}

uint64_t heap_word(struct heap *heap, uint64_t address) {
    uint64_t word;
    return heap_read(heap, address, &word, sizeof word) ? word : 0;
}

static uint64_t type_of(struct heap *heap, uint64_t object) {
    return object && object % 8 == 0 ? heap_word(heap, object + heap->layout->object_type) : 0;
}

static bool is_named(struct heap *heap, uint64_t type, const char *wanted) {
    char name[32];
    size_t size = strlen(wanted) + 1;
    return heap_read(heap, heap_word(heap, type + heap->layout->type_name), name, size) && !memcmp(name, wanted, size);
}

static enum object_kind kind_by_name(struct heap *heap, uint64_t type, enum object_kind otherwise) {
    for (size_t i = 0; i < COUNT_OF(static_types); i++)
        if (is_named(heap, type, static_types[i].name)) return static_types[i].kind;
    return otherwise;
}

static enum object_kind classify(struct heap *heap, uint64_t type) {
    uint64_t flags = heap_word(heap, fields_of(heap, type) + TYPE_FLAGS), base = type;
    bool is_task = false, is_greenlet = false, is_2_7 = heap->layout->minor == PYTHON_2_7;
    for (int step = 0; base && step < MAX_BASES; step++) {
        is_task |= is_named(heap, base, "_asyncio.Task");
        is_greenlet |= is_named(heap, base, "greenlet.greenlet");
        uint64_t next = heap_word(heap, fields_of(heap, base) + TYPE_BASE);
        /* Before 3.10 the types of async generators' awaitables are never made ready, and so have no base. */
        if (!next && !is_named(heap, base, "object")) return kind_by_name(heap, type, OBJECT_UNREADABLE);
        base = next;
    }
    if (base) return OBJECT_UNREADABLE;
    if (is_task) return OBJECT_TASK;
    if (is_greenlet) return OBJECT_GREENLET;
    if (flags & (is_2_7 ? IS_BYTES : IS_STRING)) return OBJECT_STRING;
    if (flags & (is_2_7 ? IS_SMALL_INT_2_7 : IS_INT)) return OBJECT_INT;
    if (flags & IS_DICT) return OBJECT_DICT;
    if (flags & HEAP_TYPE && heap->layout->has_frame_objects)
        return (int64_t)heap_word(heap, fields_of(heap, type) + TYPE_DICT_OFFSET) > 0 ? OBJECT_INSTANCE : OBJECT_OTHER;
    if (flags & HEAP_TYPE) return flags & MANAGED_DICT ? OBJECT_INSTANCE : OBJECT_OTHER;
    return kind_by_name(heap, type, OBJECT_OTHER);
}

enum object_kind object_kind(struct heap *heap, uint64_t object) {
    uint64_t type = type_of(heap, object);
    enum object_kind kind = table_get(&heap->kinds, heap->serial, type);
    if (type && !kind && (kind = classify(heap, type))) table_put(&heap->kinds, heap->serial, type, kind);
    return kind;
}

void class_name(struct heap *heap, uint64_t object, char *name, size_t capacity) {
    uint64_t address = heap_word(heap, type_of(heap, object) + heap->layout->type_name);
    size_t size = 0;
    char byte;
    for (int step = 0; step < 256 && heap_read(heap, address + step, &byte, 1) && byte; step++) {
        if (byte == '.') size = 0;
        else if (size + 1 < capacity) name[size++] = byte;
    }
    name[size] = 0;
}

uint64_t base_size(struct heap *heap, uint64_t object, const char *base) {
    uint64_t type = type_of(heap, object);
    for (int step = 0; step < MAX_BASES && !is_named(heap, type, base); step++)
        type = heap_word(heap, fields_of(heap, type) + TYPE_BASE);
    return heap_word(heap, fields_of(heap, type) + TYPE_BASIC_SIZE);
}

bool string_read(struct heap *heap, uint64_t string, struct short_text *text) {
    const struct python_layout *layout = heap->layout;
    if (object_kind(heap, string) != OBJECT_STRING) return false;
    uint32_t state = (uint32_t)heap_word(heap, string + layout->string_state) >> layout->string_kind_shift;
    if ((text->is_bytes = layout->minor == PYTHON_2_7)) state = 1 | 8 | 16; /* laid out as compact ASCII is */
    uint64_t count = heap_word(heap, string + layout->string_length);
    bool compact = state & 8, ascii = state & 16;
    uint64_t data = string + (compact && ascii ? layout->string_ascii_data : layout->string_data);
    text->width = state & 7;
    text->size = MIN(count, MAX_CHARACTERS) * text->width;
    text->cut = count > MAX_CHARACTERS;
    return (text->width == 1 || text->width == 2 || text->width == 4) &&
           heap_read(heap, compact ? data : heap_word(heap, data), text->bytes, text->size);
}

void short_text_to_utf8(const struct short_text *text, char utf8[SHORT_TEXT_UTF8_BYTES]) {
    uint8_t *out = (uint8_t *)utf8;
    for (size_t at = 0; at < text->size; at += text->width) {
        uint32_t point = 0;
        memcpy(&point, text->bytes + at, text->width);
        if (text->is_bytes) *out++ = point;
        else out = put_utf8(out, point);
    }
    if (text->cut) out = put_utf8(out, 0x2026);
    *out = 0;
}

/* Digits have 30 bits. From 3.12 their count shares its word with the sign. */
bool int_read(struct heap *heap, uint64_t object, uint64_t *value) {
    if (object_kind(heap, object) != OBJECT_INT) return false;
    uint64_t fields = fields_of(heap, object), count = heap_word(heap, fields);
    if (heap->layout->minor == PYTHON_2_7) return (int64_t)(*value = count) >= 0;
    if (heap->layout->minor >= 12) count = (count & 3) == 2 ? UINT64_MAX : count >> 3;
    uint32_t digits[3] = {0};
    if (count > COUNT_OF(digits) || !heap_read(heap, fields + 8, digits, 4 * count) || digits[2] >> 4) return false;
    *value = (uint64_t)digits[2] << 60 | (uint64_t)digits[1] << 30 | digits[0];
    return true;
}

static bool string_is(struct heap *heap, uint64_t string, const char *wanted) {
    size_t size = strlen(wanted);
    if (heap_word(heap, string + heap->layout->string_length) != size) return false;
    struct short_text text;
    if (!string_read(heap, string, &text) || text.width != 1 || memcmp(text.bytes, wanted, text.size)) return false;
    byte_vector whole = {0};
    bool is_same = !text.cut || (string_append(heap->tid, heap->layout, string, &whole) && whole.count == size &&
                                 !memcmp(whole.items, wanted, size));
    free(whole.items);
    return is_same;
}

/* An entry starts with a hash unless all keys are strings. */
static struct dict_entries entries_of(struct heap *heap, uint64_t keys) {
    if (heap->layout->has_frame_objects) return frame_objects_entries(heap, keys);
    uint8_t head[KEYS_INDEXES];
    if (!heap_read(heap, keys, head, sizeof head) || head[KEYS_INDEX_BITS] > 32) return (struct dict_entries){0};
    uint64_t stride = head[KEYS_KIND] ? 16 : 24;
    return (struct dict_entries){keys + KEYS_INDEXES + (1ull << head[KEYS_INDEX_BITS]) + stride - 16,
                                 load64(head + KEYS_COUNT), stride};
}

/* `values` is 0 if they lie beside their keys. */
static uint64_t value_at(struct heap *heap, const struct dict_entries *entries, uint64_t values, uint64_t at) {
    uint64_t values_header = heap->layout->minor >= 13 ? 8 : 0;
    return heap_word(heap, values ? values + values_header + 8 * at : entries->first_key + at * entries->stride + 8);
}

struct dict_cursor dict_begin(struct heap *heap, uint64_t dict) {
    if (object_kind(heap, dict) != OBJECT_DICT) return (struct dict_cursor){.next = 0};
    uint64_t fields = fields_of(heap, dict);
    if (heap->layout->minor == PYTHON_2_7)
        return (struct dict_cursor){
            .entries = {heap_word(heap, fields + DICT_TABLE_2_7) + 8, heap_word(heap, fields + DICT_MASK_2_7) + 1, 24}};
    return (struct dict_cursor){entries_of(heap, heap_word(heap, fields + DICT_KEYS)),
                                heap_word(heap, fields + DICT_VALUES), 0};
}

bool dict_next(struct heap *heap, struct dict_cursor *cursor, uint64_t *key, uint64_t *value) {
    while (cursor->next < MIN(cursor->entries.count, MAX_DICT_ENTRIES)) {
        uint64_t at = cursor->next++;
        if (!heap_read(heap, cursor->entries.first_key + at * cursor->entries.stride, key, sizeof *key)) break;
        if (*key && (*value = value_at(heap, &cursor->entries, cursor->values, at))) return true;
    }
    return false;
}

/* 2.7's entries are in no order, so no search can go on from where another ended. */
static uint64_t search_2_7(struct heap *heap, uint64_t dict, const char *wanted) {
    uint64_t key, value;
    for (struct dict_cursor cursor = dict_begin(heap, dict); dict_next(heap, &cursor, &key, &value);)
        if (string_is(heap, key, wanted)) return value;
    return 0;
}

static uint64_t search(struct heap *heap, uint64_t keys, uint64_t values, const char *key, struct bookmark *bookmark) {
    struct dict_entries entries = entries_of(heap, keys);
    uint64_t count = MIN(entries.count, MAX_DICT_ENTRIES), first_key = entries.first_key, stride = entries.stride;
    if (!count) return 0;
    uint64_t at = bookmark && bookmark->keys == keys && bookmark->entries <= count ? bookmark->entries : 0;
    while (at < count && !string_is(heap, heap_word(heap, first_key + at * stride), key)) at++;
    if (bookmark) *bookmark = (struct bookmark){keys, at};
    return at < count ? value_at(heap, &entries, values, at) : 0;
}

uint64_t dict_find(struct heap *heap, uint64_t dict, const char *key, struct bookmark *bookmark) {
    if (object_kind(heap, dict) != OBJECT_DICT) return 0;
    if (heap->layout->minor == PYTHON_2_7) return search_2_7(heap, dict, key);
    uint64_t fields = fields_of(heap, dict);
    return search(heap, heap_word(heap, fields + DICT_KEYS), heap_word(heap, fields + DICT_VALUES), key, bookmark);
}

struct bookmark dict_end(struct heap *heap, uint64_t dict) {
    uint64_t keys = heap_word(heap, fields_of(heap, dict) + DICT_KEYS);
    return (struct bookmark){keys, entries_of(heap, keys).count};
}

/* Until something asks for its __dict__, an instance has only values, and its class has the keys. */
static uint64_t instance_attribute(struct heap *heap, uint64_t object, const char *name) {
    uint32_t minor = heap->layout->minor;
    bool free_threaded = heap->layout->object_length > 16;
    uint64_t type = fields_of(heap, type_of(heap, object)), values = 0;
    if (heap->layout->has_frame_objects)
        return dict_find(heap, heap_word(heap, object + heap_word(heap, type + TYPE_DICT_OFFSET)), name, NULL);
    uint64_t dict = heap_word(heap, object - (free_threaded ? 8 : 24));
    if (minor == 12 && dict & 1) values = dict + 1;
    else if (dict) return dict_find(heap, dict, name, NULL);
    else if (minor == 11) values = heap_word(heap, object - 32);
    else if (minor >= 13 && heap_word(heap, type + TYPE_FLAGS) & INLINE_VALUES)
        values = object + heap_word(heap, type + TYPE_BASIC_SIZE);
    uint64_t shared_keys = minor == 11 ? 856 : minor < 15 ? 864 : 872;
    return values ? search(heap, heap_word(heap, type + shared_keys), values, name, NULL) : 0;
}

uint64_t object_attribute(struct heap *heap, uint64_t object, const char *name) {
    switch (object_kind(heap, object)) {
    case OBJECT_MODULE: return dict_find(heap, heap_word(heap, fields_of(heap, object)), name, NULL);
    case OBJECT_INSTANCE: return instance_attribute(heap, object, name);
    default: return 0;
    }
}

/* From 3.13 the offset is among those that _PyRuntime starts with. */
uint64_t modules_of(struct heap *heap, uint64_t runtime, uint64_t interpreter) {
    uint32_t minor = heap->layout->minor;
    static const uint16_t before_3_13[13] = {[PYTHON_2_7] = 16, [6] = 16, 40, 56, 856, 856, 888, 944};
    uint64_t offset = minor < 13 ? before_3_13[minor] : heap_word(heap, runtime + 8 * (minor == 13 ? 11 : 12));
    return heap_word(heap, interpreter + offset);
}
