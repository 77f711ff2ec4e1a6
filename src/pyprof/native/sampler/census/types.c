/* Tells a live object from any other bytes, by its count of references and its type. */
#include "sampler/census/census.h"

#define MOST_BASES 256
#define LARGEST_BASIC_BYTES (1u << 20)
#define LONGEST_NAME 32

/* A free-threaded header: the owning thread, flags, a mutex, the collector's bits, and two counts. */
enum { HEADER_MUTEX = 10, HEADER_LOCAL_COUNT = 12, HEADER_SHARED_COUNT = 16, SHARED_COUNT_SHIFT = 2, MUTEX_BITS = 3 };
enum { GC_HEAD_BYTES = 16, MANAGED_BYTES = 16 };

static const struct {
    const char *name;
    enum shape shape;
} shapes[] = {
    {"str", SHAPE_STR},
    {"bytes", SHAPE_BYTES},
    {"int", SHAPE_INT},
    {"float", SHAPE_LEAF},
    {"complex", SHAPE_LEAF},
    {"_thread._localdummy", SHAPE_LEAF}, /* a thread's hold on its part of a threading.local, which ends with that */
    {"tuple", SHAPE_TUPLE},
    {"list", SHAPE_LIST},
    {"dict", SHAPE_DICT},
    {"frozendict", SHAPE_DICT},
    {"collections.OrderedDict", SHAPE_ORDERED_DICT},
    {"set", SHAPE_SET},
    {"frozenset", SHAPE_SET},
    {"collections.deque", SHAPE_DEQUE},
    {"_queue.SimpleQueue", SHAPE_SIMPLE_QUEUE},
    {"bytearray", SHAPE_BYTEARRAY},
    {"array.array", SHAPE_ARRAY},
    {"numpy.ndarray", SHAPE_NDARRAY},
    {"_io.StringIO", SHAPE_STRING_IO},
    {"_ctypes._CData", SHAPE_CTYPES},
    {"weakref.ReferenceType", SHAPE_WEAK_REFERENCE},
    {"weakref.ProxyType", SHAPE_WEAK_REFERENCE},
    {"weakref.CallableProxyType", SHAPE_WEAK_REFERENCE},
    {"module", SHAPE_MODULE},
    {"type", SHAPE_TYPE},
    {"code", SHAPE_CODE},
    {"generator", SHAPE_GENERATOR},
    {"coroutine", SHAPE_GENERATOR},
    {"async_generator", SHAPE_GENERATOR},
    {"frame", SHAPE_FRAME},
    {"greenlet.greenlet", SHAPE_GREENLET},
};

/* A class statement can give any name without a dot, but always makes a heap type. */
static enum shape shape_by_name(struct census *census, uint64_t type) {
    char name[LONGEST_NAME + 1] = "";
    uint64_t text = field_of(census, type, TP_NAME);
    for (size_t at = 0; at < LONGEST_NAME && heap_read(&census->heap, text + at, &name[at], 1) && name[at];)
        at++;
    if (field_of(census, type, TP_FLAGS) & HEAP_TYPE && !strchr(name, '.')) return SHAPE_PLAIN;
    for (size_t i = 0; i < COUNT_OF(shapes); i++)
        if (!strcmp(name, shapes[i].name)) return shapes[i].shape;
    return SHAPE_PLAIN;
}

static bool covers_its_fields(enum shape shape) {
    return shape >= SHAPE_LEAF && shape <= SHAPE_WEAK_REFERENCE && shape != SHAPE_SIMPLE_QUEUE &&
           shape != SHAPE_BYTEARRAY && shape != SHAPE_STRING_IO && shape != SHAPE_CTYPES;
}

static bool find_shape(struct census *census, struct type *type) {
    uint64_t base = type->address;
    for (int step = 0; base && step < MOST_BASES; step++, base = field_of(census, base, TP_BASE)) {
        if (!(type->shape = shape_by_name(census, base))) continue;
        if (covers_its_fields(type->shape)) type->fields_from = field_of(census, base, TP_BASIC_SIZE);
        return true;
    }
    return !base;
}

static uint64_t type_word(struct census *census, uint64_t object) {
    return word_at(census, object + census->header - 8);
}

/* The type of a type is a metatype, and so on up to `type`, which is its own. */
static bool is_type(struct census *census, uint64_t address) {
    for (int step = 0; step < 8 && address % 8 == 0; step++) {
        uint64_t meta = type_word(census, address);
        if (!meta || !(field_of(census, meta, TP_FLAGS) & TYPE_IS_METATYPE)) return false;
        if (meta == address) return true;
        address = meta;
    }
    return false;
}

static uint32_t add_type(struct census *census, uint64_t address) {
    if (!is_type(census, address) || census->types.count == MOST_TYPES) return NO_TYPE;
    uint64_t basic_bytes = field_of(census, address, TP_BASIC_SIZE),
             item_bytes = field_of(census, address, TP_ITEM_SIZE);
    struct type type = {.address = address,
                        .flags = field_of(census, address, TP_FLAGS),
                        .basic_bytes = basic_bytes,
                        .item_bytes = item_bytes,
                        .fields_from = census->header,
                        .weak_list = field_of(census, address, TP_WEAK_LIST),
                        .dict_offset = field_of(census, address, TP_DICT_OFFSET)};
    if (!(type.flags & TYPE_IS_READY) || basic_bytes < census->header ||
        MAX(basic_bytes, item_bytes) > LARGEST_BASIC_BYTES || !find_shape(census, &type))
        return NO_TYPE;
    if (type.flags & HAS_GC && !census->is_free_threaded) type.prefix_bytes += GC_HEAD_BYTES;
    if (type.flags & (MANAGED_DICT | MANAGED_WEAK_LIST)) type.prefix_bytes += MANAGED_BYTES;
    PUSH(&census->types, type);
    table_put(&census->type_ids, address, 0, census->types.count - 1);
    return census->types.count - 1;
}

/* A freed block has a count of 0, or a pointer to the next free one there. From 3.14 the top 16 bits are flags. */
static uint64_t count_of(struct census *census, const uint8_t *header) {
    if (!census->is_free_threaded) return load64(header) >> 32 & 0xffff ? 0 : load32(header);
    int64_t shared = (int64_t)load64(header + HEADER_SHARED_COUNT) >> SHARED_COUNT_SHIFT;
    bool is_pointer = shared >> 36 > 0 && !(shared >> 48); /* a deferred count is larger still */
    return header[HEADER_MUTEX] & ~MUTEX_BITS || is_pointer ? 0 : MAX(shared + load32(header + HEADER_LOCAL_COUNT), 0);
}

uint32_t live_type(struct census *census, uint64_t object, uint64_t *references) {
    uint8_t header[32];
    if (!heap_read(&census->heap, object, header, census->header) || !(*references = count_of(census, header)))
        return NO_TYPE;
    uint64_t type = load64(header + census->header - 8);
    uint32_t id = table_get(&census->type_ids, type, 0);
    return id || !is_data(census, type) ? id : add_type(census, type);
}

bool has_shape(struct census *census, uint64_t object, enum shape shape) {
    uint64_t references;
    uint32_t id = live_type(census, object, &references);
    return id && census->types.items[id].shape == shape;
}
