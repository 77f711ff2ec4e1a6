/* An object's size, as it was asked of the allocator, and its references. Nothing outside the process can call
 * tp_traverse, so every field of a C structure that is not known here is taken as a guess at a reference.
 * Offsets count from the end of an object's header. */
#include "sampler/census/census.h"

#define MOST_DIMENSIONS 64
#define STATIC_TYPE_BYTES 392

enum { STR_KIND_BITS = 7, STR_IS_COMPACT = 8, STR_IS_ASCII = 16 };
enum { BYTEARRAY_CAPACITY = 8, BYTEARRAY_DATA = 16 };
enum { ARRAY_DATA = 8, ARRAY_CAPACITY = 16, ARRAY_DESCRIPTION = 24 };
enum { STRING_IO_DATA = 0, STRING_IO_CAPACITY = 24, CTYPES_DATA = 0, CTYPES_OWNS = 8, CTYPES_SIZE = 24 };
enum { WEAK_CALLBACK = 8 };
enum { NUMPY_DATA = 0, NUMPY_RANK = 8, NUMPY_SHAPE = 16, NUMPY_STRIDES = 24, NUMPY_BASE = 32, NUMPY_DTYPE = 40 };
enum { NUMPY_FLAGS = 48, NUMPY_OWNS_DATA = 4, DTYPE_KIND = 8 };

/* 0 for a number that is too large to be true. */
static uint64_t product(struct census *census, uint64_t count, uint64_t each) {
    uint64_t bytes;
    return __builtin_mul_overflow(count, each, &bytes) || bytes > census->data_bytes ? 0 : bytes;
}

static uint64_t magnitude(uint64_t word) { return (int64_t)word < 0 ? -word : word; }

static uint64_t str_bytes(struct census *census, uint64_t object, const struct type *type) {
    const struct python_layout *layout = census->heap.layout;
    uint32_t state = (uint32_t)word_at(census, object + layout->string_state) >> layout->string_kind_shift;
    uint64_t text_bytes = product(census, field_of(census, object, 0) + 1, state & STR_KIND_BITS);
    if (state & STR_IS_COMPACT && state & STR_IS_ASCII) return layout->string_ascii_data + text_bytes;
    uint64_t utf8 = object + layout->string_ascii_data; /* its length, then where it is */
    if (!(state & STR_IS_ASCII)) own_block(census, word_at(census, utf8 + 8), word_at(census, utf8) + 1);
    if (state & STR_IS_COMPACT) return layout->string_data + text_bytes;
    own_block(census, word_at(census, object + layout->string_data), text_bytes);
    return type->basic_bytes;
}

/* From 3.12 an int's length shares its word with the sign. */
static uint64_t item_count(struct census *census, uint64_t object, const struct type *type) {
    uint64_t length = type->item_bytes ? field_of(census, object, 0) : 0;
    if (type->shape != SHAPE_INT) return length;
    return MAX(census->heap.layout->minor >= 12 ? length >> 3 : magnitude(length), 1);
}

/* An array that owns its data has no gaps, so the axis with the longest stride spans it all. */
static void ndarray_read(struct census *census, uint64_t object) {
    uint32_t rank = field_of(census, object, NUMPY_RANK);
    uint64_t shape = field_of(census, object, NUMPY_SHAPE), strides = field_of(census, object, NUMPY_STRIDES);
    uint64_t data = field_of(census, object, NUMPY_DATA), dtype = field_of(census, object, NUMPY_DTYPE), bytes = 0;
    edge_to(census, field_of(census, object, NUMPY_BASE), CERTAIN);
    edge_to(census, dtype, CERTAIN);
    if (rank > MOST_DIMENSIONS) return;
    own_block(census, shape, 16 * rank);
    if (!(field_of(census, object, NUMPY_FLAGS) & NUMPY_OWNS_DATA)) return;
    for (uint32_t axis = 0; axis < rank; axis++) {
        uint64_t length = word_at(census, shape + 8 * axis);
        if (!length) return;
        bytes = MAX(bytes, product(census, length, magnitude(word_at(census, strides + 8 * axis))));
    }
    own_block(census, data, bytes);
    if ((char)field_of(census, dtype, DTYPE_KIND) == 'O') edges_to_slots(census, data, bytes / 8, 8, CERTAIN);
}

/* The size of an item follows its type's code, which is a pointer to a string in newer versions. */
static uint64_t array_item_bytes(struct census *census, uint64_t object) {
    uint64_t description = field_of(census, object, ARRAY_DESCRIPTION);
    uint32_t size = word_at(census, description + 4);
    return size && size <= 16 ? size : (uint32_t)word_at(census, description + 8);
}

static void buffers_read(struct census *census, uint64_t object, const struct type *type) {
    switch (type->shape) {
    case SHAPE_NDARRAY: return ndarray_read(census, object);
    case SHAPE_BYTEARRAY:
        if (census->heap.layout->minor >= 15) return; /* a bytes object has its data */
        return own_block(census, field_of(census, object, BYTEARRAY_DATA),
                         field_of(census, object, BYTEARRAY_CAPACITY));
    case SHAPE_ARRAY:
        return own_block(census, field_of(census, object, ARRAY_DATA),
                         product(census, field_of(census, object, ARRAY_CAPACITY), array_item_bytes(census, object)));
    case SHAPE_STRING_IO:
        return own_block(census, field_of(census, object, STRING_IO_DATA),
                         product(census, field_of(census, object, STRING_IO_CAPACITY), 4));
    case SHAPE_CTYPES:
        if (!(uint32_t)field_of(census, object, CTYPES_OWNS)) return;
        return own_block(census, field_of(census, object, CTYPES_DATA), field_of(census, object, CTYPES_SIZE));
    case SHAPE_WEAK_REFERENCE: return edge_to(census, field_of(census, object, WEAK_CALLBACK), CERTAIN);
    default: return;
    }
}

/* The list of its weak references keeps none of them alive. An object has no holes, so a size that reaches into one is
 * false, and each further word would cost a system call. */
static void guess_fields(struct census *census, uint64_t object, const struct type *type, uint64_t end) {
    uint64_t first = (type->fields_from + 7) & ~7ull;
    if (first >= end || !spend_slots(census, (end - first) / 8)) return;
    for (uint64_t at = first, word; at + 8 <= end; at += 8) {
        if (!heap_read(&census->heap, object + at, &word, sizeof word)) {
            census->limits.slots += (end - at) / 8 - 1;
            return;
        }
        if ((int64_t)at != type->weak_list) edge_to(census, word, GUESSED);
    }
}

/* Until its __dict__ is asked for, an instance has only values. Returns the size of those that are part of it. */
static uint64_t managed_dict_read(struct census *census, uint64_t object, const struct type *type) {
    uint32_t minor = census->heap.layout->minor;
    uint64_t dict = word_at(census, object - (census->is_free_threaded ? 8 : 24));
    uint64_t keys = field_of(census, type->address, minor == 11 ? 856 : minor < 15 ? 864 : 872);
    edge_to(census, dict, CERTAIN);
    if (minor <= 12) {
        uint64_t values = minor == 11 ? word_at(census, object - 32) : dict & 1 ? dict + 1 : 0;
        if (values) split_values_read(census, keys, values);
        return 0;
    }
    if (!(type->flags & INLINE_VALUES)) return 0;
    uint64_t values = object + type->basic_bytes, head = word_at(census, values), capacity = head & 0xff;
    bool is_valid = head >> 24 & 0xff;
    if (is_valid && !dict) edges_to_slots(census, values + 8, capacity, 8, CERTAIN);
    return values_bytes(capacity);
}

void object_read(struct census *census, uint64_t object, struct type type) {
    uint64_t items_bytes = product(census, item_count(census, object, &type), type.item_bytes);
    uint64_t bytes = type.basic_bytes + items_bytes, fields_end = type.basic_bytes;
    if (type.shape == SHAPE_STR) {
        bytes = str_bytes(census, object, &type);
    } else if (type.shape == SHAPE_TYPE && !(field_of(census, object, TP_FLAGS) & HEAP_TYPE)) {
        bytes = fields_end = census->header + STATIC_TYPE_BYTES;
        type.prefix_bytes = 0;
    } else if (type.shape >= SHAPE_GENERATOR) {
        bytes = type.basic_bytes + frame_owner_read(census, object, &type);
        fields_end = frame_owner_fields_end(census, &type);
    } else if (type.shape == SHAPE_PLAIN && type.item_bytes == 8) {
        fields_end = bytes;
    } else if (type.shape >= SHAPE_TUPLE && type.shape <= SHAPE_SIMPLE_QUEUE) {
        census->outcome.changed_containers += !container_read(census, object, &type);
    } else {
        buffers_read(census, object, &type);
    }
    /* In 3.11 a subclass of a type with items has its dict after them. */
    if (type.flags & MANAGED_DICT) bytes += managed_dict_read(census, object, &type);
    else if (type.dict_offset < 0)
        edge_to(census, word_at(census, object + ((bytes + 7) & ~7ull) + type.dict_offset), GUESSED);
    bool has_items_first = type.item_bytes && type.fields_from > census->header;
    if (!has_items_first) guess_fields(census, object, &type, fields_end);
    if (type.flags & HEAP_TYPE) edge_to(census, type.address, CERTAIN);
    own_block(census, object - type.prefix_bytes, type.prefix_bytes + bytes);
}
