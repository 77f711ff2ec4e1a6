/* The containers whose items lie outside their C structure. Offsets count from the end of an object's header. */
#include "sampler/census/census.h"

#define ATTEMPTS 4
#define SLOW_TO_READ_EDGES 4096
#define MOST_SHARED_KEYS 255

enum { LIST_ITEMS = 8, LIST_CAPACITY = 16 };
enum { DICT_KEYS = 16, DICT_VALUES = 24 };
enum {
    ORDERED_FIRST = 32,
    ORDERED_TABLE = 48,
    ORDERED_TABLE_SIZE = 56,
    ORDERED_ATTRIBUTES = 80,
    ORDERED_NODE_BYTES = 32
};
enum { KEYS_REFERENCES = 0, KEYS_SIZE_BITS = 8, KEYS_USABLE = 16, KEYS_COUNT = 24, KEYS_INDEXES = 32 };
enum { SET_MASK = 16, SET_TABLE = 24, SET_SMALL_TABLE = 48, SET_ENTRY_BYTES = 16 };
enum { DEQUE_LEFT_BLOCK = 8, DEQUE_LEFT_INDEX = 24, BLOCK_ITEMS = 64, BLOCK_BYTES = 8 * (BLOCK_ITEMS + 2) };
enum { RING_FIRST = 16, RING_ITEMS = 24, RING_CAPACITY = 32, RING_COUNT = 40 };

static bool list_read(struct census *census, uint64_t list) {
    uint64_t items = field_of(census, list, LIST_ITEMS), capacity = field_of(census, list, LIST_CAPACITY);
    uint64_t length = field_of(census, list, 0), prefix = census->is_free_threaded ? 8 : 0;
    if (length > capacity) return false;
    if (items && capacity < census->data_bytes) own_block(census, items - prefix, prefix + 8 * capacity);
    return edges_to_slots(census, items, length, 8, CERTAIN);
}

/* Before 3.13 the byte before the values says how many bytes lie before them, and only the keys say how many fit. */
bool split_values_read(struct census *census, uint64_t keys, uint64_t values) {
    if (census->heap.layout->minor >= 13) {
        uint64_t head = word_at(census, values), capacity = head & 0xff;
        bool is_in_instance = head >> 16 & 0xff;
        if (!is_in_instance) own_block(census, values, values_bytes(capacity));
        return edges_to_slots(census, values + 8, capacity, 8, CERTAIN);
    }
    uint64_t count = word_at(census, keys + KEYS_COUNT), prefix = word_at(census, values - 8) >> 56;
    uint64_t capacity = count + word_at(census, keys + KEYS_USABLE);
    if (MAX(count, capacity) > MOST_SHARED_KEYS) return false;
    own_block(census, values - prefix, prefix + 8 * capacity);
    return edges_to_slots(census, values, count, 8, CERTAIN);
}

/* An entry starts with a hash unless all keys are strings. Two thirds of the table can have one. */
static bool dict_read(struct census *census, uint64_t dict) {
    uint64_t keys = field_of(census, dict, DICT_KEYS), values = field_of(census, dict, DICT_VALUES);
    if (values) return split_values_read(census, keys, values);
    uint64_t head = word_at(census, keys + KEYS_SIZE_BITS), count = word_at(census, keys + KEYS_COUNT);
    uint8_t size_bits = head, index_bits = head >> 8, has_only_strings = head >> 16;
    if (MAX(size_bits, index_bits) > 40) return false;
    uint64_t stride = has_only_strings ? 16 : 24, capacity = (2ull << size_bits) / 3;
    uint64_t entries = keys + KEYS_INDEXES + (1ull << index_bits);
    if (count > capacity) return false;
    if (word_at(census, keys + KEYS_REFERENCES) == 1) own_block(census, keys, entries - keys + capacity * stride);
    bool is_whole = true;
    for (uint64_t done = 0, part; done < count && is_whole; done += part) {
        part = MIN(count - done, SLOW_TO_READ_EDGES);
        uint64_t first_key = entries + done * stride + stride - 16;
        is_whole = edges_to_slots(census, first_key, part, stride, CERTAIN) &&
                   edges_to_slots(census, first_key + 8, part, stride, CERTAIN);
    }
    return is_whole;
}

static bool ordered_dict_read(struct census *census, uint64_t dict) {
    own_block(census, field_of(census, dict, ORDERED_TABLE), 8 * field_of(census, dict, ORDERED_TABLE_SIZE));
    own_block(census, field_of(census, dict, ORDERED_FIRST), ORDERED_NODE_BYTES * (uint32_t)field_of(census, dict, 0));
    edge_to(census, field_of(census, dict, ORDERED_ATTRIBUTES), GUESSED);
    return dict_read(census, dict);
}

/* An entry is a key and its hash. That of a removed one is -1. */
static bool set_read(struct census *census, uint64_t set) {
    uint64_t table = field_of(census, set, SET_TABLE), slots = field_of(census, set, SET_MASK) + 1;
    if (slots & (slots - 1) || slots > census->data_bytes) return false;
    if (table != set + census->header + SET_SMALL_TABLE) own_block(census, table, slots * SET_ENTRY_BYTES);
    if (!spend_slots(census, slots)) return false;
    for (uint64_t i = 0, entry[2]; i < slots; i++) {
        if (!heap_read(&census->heap, table + i * SET_ENTRY_BYTES, entry, sizeof entry)) return false;
        if (entry[1] != UINT64_MAX) edge_to(census, entry[0], CERTAIN);
    }
    return true;
}

/* A block has a link at each end, and its items between. */
static bool deque_read(struct census *census, uint64_t deque) {
    uint64_t block = field_of(census, deque, DEQUE_LEFT_BLOCK), index = field_of(census, deque, DEQUE_LEFT_INDEX);
    for (uint64_t left = field_of(census, deque, 0);; index = 0) {
        uint64_t part = MIN(left, BLOCK_ITEMS - index);
        if (index > BLOCK_ITEMS || left > census->limits.slots) return false;
        if (!edges_to_slots(census, block + 8 + 8 * index, part, 8, CERTAIN)) return false;
        own_block(census, block, BLOCK_BYTES);
        if (!(left -= part)) return true;
        block = word_at(census, block + BLOCK_BYTES - 8);
    }
}

/* Before 3.13 it has a list. */
static bool simple_queue_read(struct census *census, uint64_t queue) {
    if (census->heap.layout->minor < 13) return true;
    uint64_t items = field_of(census, queue, RING_ITEMS), capacity = field_of(census, queue, RING_CAPACITY);
    uint64_t first = field_of(census, queue, RING_FIRST), count = field_of(census, queue, RING_COUNT);
    if (first >= capacity || count > capacity || capacity > census->data_bytes) return false;
    own_block(census, items, 8 * capacity);
    uint64_t before_wrap = MIN(count, capacity - first);
    return edges_to_slots(census, items + 8 * first, before_wrap, 8, CERTAIN) &&
           edges_to_slots(census, items, count - before_wrap, 8, CERTAIN);
}

static bool read_once(struct census *census, uint64_t object, enum shape shape) {
    switch (shape) {
    case SHAPE_LIST: return list_read(census, object);
    case SHAPE_DICT: return dict_read(census, object);
    case SHAPE_ORDERED_DICT: return ordered_dict_read(census, object);
    case SHAPE_SET: return set_read(census, object);
    case SHAPE_DEQUE: return deque_read(census, object);
    case SHAPE_SIMPLE_QUEUE: return simple_queue_read(census, object);
    default: /* From 3.14 a tuple has its hash before its items. */
        return edges_to_slots(census, object + census->header + (census->heap.layout->minor >= 14 ? 16 : 8),
                              field_of(census, object, 0), 8, CERTAIN);
    }
}

/* The word that changes when a container moves its items. */
static uint64_t storage_of(struct census *census, uint64_t object, enum shape shape) {
    switch (shape) {
    case SHAPE_LIST: return field_of(census, object, LIST_ITEMS);
    case SHAPE_DICT:
    case SHAPE_ORDERED_DICT: return field_of(census, object, DICT_KEYS);
    case SHAPE_SET: return field_of(census, object, SET_TABLE);
    case SHAPE_SIMPLE_QUEUE: return field_of(census, object, RING_ITEMS);
    default: return 0;
    }
}

/* A large one may be resized while it is read, and is then read again. */
bool container_read(struct census *census, uint64_t object, const struct type *type) {
    size_t edges = census->edges.count, owners = census->owners.count, untouched = census->untouched.count;
    for (int attempt = 1;; attempt++) {
        uint64_t storage = storage_of(census, object, type->shape);
        bool is_whole = read_once(census, object, type->shape);
        if (is_whole && census->edges.count - edges < SLOW_TO_READ_EDGES) return true;
        heap_refresh(&census->heap);
        if (is_whole && storage == storage_of(census, object, type->shape)) return true;
        if (attempt == ATTEMPTS || !has_shape(census, object, type->shape)) return false;
        census->edges.count = edges;
        census->owners.count = owners;
        census->untouched.count = untouched;
        census->current_bytes = 0;
    }
}
