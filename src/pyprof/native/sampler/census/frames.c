/* A frame is no object, but it is a node, so that its variables have a path. */
#include "sampler/census/census.h"
#include "walk/greenlet_objects.h"

#define MOST_SLOTS (1u << 16)
#define MOST_DEPTH (1u << 20)

/* From 3.14 the lowest bits of a slot are tags, and it may hold a loop's index. */
enum { TAGS = 3, FRAME_STACK_TOP = 64, FRAME_OBJECT_FRAME = 8 };

struct slots {
    uint64_t code, variables, stack;
};

static bool slots_of(struct census *census, uint64_t frame, struct slots *slots) {
    bool is_3_11 = census->heap.layout->minor == 11;
    slots->code = word_at(census, frame + census->heap.layout->frame_code) & ~(uint64_t)TAGS;
    if (!has_shape(census, slots->code, SHAPE_CODE)) return false;
    slots->variables = (uint32_t)field_of(census, slots->code, is_3_11 ? 60 : 56);
    slots->stack = (uint32_t)field_of(census, slots->code, is_3_11 ? 52 : 48);
    return slots->variables + slots->stack <= MOST_SLOTS;
}

static uint32_t node_in_slot(struct census *census, uint64_t slot, enum certainty certainty) {
    uint64_t word = word_at(census, slot);
    return (word & 7) > 1 ? 0 : node_of(census, word & ~(uint64_t)TAGS, certainty);
}

/* How many slots are in use, variables too. Before 3.14 a frame that is running says -1. */
static uint64_t used_slots(struct census *census, uint64_t frame) {
    uint64_t top = word_at(census, frame + FRAME_STACK_TOP);
    const struct python_layout *layout = census->heap.layout;
    return layout->minor >= 14 ? (top - frame - layout->frame_size) / 8 : (uint32_t)top;
}

bool frame_read(struct census *census, uint64_t frame) {
    const struct python_layout *layout = census->heap.layout;
    struct slots slots;
    if (!slots_of(census, frame, &slots) || !spend_slots(census, slots.variables + slots.stack)) return false;
    uint64_t function = frame + frame_function(layout), first = frame + layout->frame_size;
    table_put(&census->frames, census->current, 0, slots.code);
    table_put(&census->frames, census->current, 1, word_at(census, function + 8) | 1);
    uint64_t all = slots.variables + slots.stack, used = used_slots(census, frame);
    for (uint64_t i = 0; i < all; i++) {
        if (i >= slots.variables && used <= i) break;
        /* If the depth is not known, a slot may be stale. What it points to is counted, but it is no holder. */
        uint32_t id = node_in_slot(census, first + 8 * i, i < slots.variables ? CERTAIN : GUESSED);
        if (i < slots.variables || used <= all) edge_to_node(census, id);
    }
    /* The function is followed by the globals, the builtins, and the mapping of a class body or of exec. */
    edge_to_node(census, node_in_slot(census, function, GUESSED));
    edge_to_node(census, node_in_slot(census, function + 24, GUESSED));
    return true;
}

bool edges_to_frames(struct census *census, uint64_t frame) {
    const struct python_layout *layout = census->heap.layout;
    for (uint32_t depth = 0; frame && depth < MOST_DEPTH && spend_slots(census, 1); depth++) {
        bool is_entry =
            layout->minor >= 12 && (uint8_t)word_at(census, frame + layout->frame_owner) >= FIRST_ENTRY_OWNER;
        struct slots slots;
        if (!is_entry && !slots_of(census, frame, &slots)) return false;
        if (!is_entry) edge_to_node(census, frame_node_of(census, frame));
        frame = word_at(census, frame + layout->frame_previous);
    }
    return true;
}

static uint64_t generator_frame_offset(const struct census *census) {
    return census->header + (census->heap.layout->minor == 11 ? 64 : 56);
}

/* Such a type's basic size takes in the start of its frame. The two words before a generator's are never wholly
 * written, so they can still hold a pointer of the block's last owner. */
uint64_t frame_owner_fields_end(struct census *census, const struct type *type) {
    uint32_t minor = census->heap.layout->minor;
    if (type->shape == SHAPE_GENERATOR) return generator_frame_offset(census) - 16;
    return type->shape == SHAPE_FRAME ? census->header + (minor <= 12 ? 32 : minor == 13 ? 48 : 56) : type->basic_bytes;
}

static bool has_finished(struct census *census, uint64_t frame) {
    int8_t state = word_at(census, frame - 5);
    return state >= (census->heap.layout->minor >= 15 ? 5 : 1);
}

uint64_t frame_owner_read(struct census *census, uint64_t object, const struct type *type) {
    if (type->shape == SHAPE_GREENLET) {
        uint64_t top = greenlet_top_frame(&census->heap, object);
        if (!has_shape(census, top, SHAPE_FRAME)) return 0;
        edge_to(census, top, CERTAIN);
        edges_to_frames(census, field_of(census, top, FRAME_OBJECT_FRAME));
        return 0;
    }
    uint64_t frame = object + generator_frame_offset(census);
    if (type->shape == SHAPE_FRAME) {
        /* While the call runs, its thread or its generator has the frame. */
        frame = field_of(census, object, FRAME_OBJECT_FRAME);
        if (frame - object >= type->basic_bytes) return 0;
    } else if (has_finished(census, frame)) {
        return 0;
    }
    struct slots slots;
    if (!slots_of(census, frame, &slots)) return 0;
    edge_to_node(census, frame_node_of(census, frame));
    return 8 * (slots.variables + slots.stack);
}
