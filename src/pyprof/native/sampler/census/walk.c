/* Reads the nodes in rounds: each has those that the one before it found. A round goes by address, so a page is
 * copied about once however the program has shuffled its containers. */
#include "sampler/census/census.h"

#define PAGES_KEPT_NS (5 * MS)
#define NODES_PER_CLOCK 256
#define SORTED_FROM 4096
#define BUCKETS (1u << 16)
#define LOWEST_ADDRESS (4u << 20)
#define RECHECKED 2000

static bool is_static_type(struct census *census, uint64_t object, const struct type *type) {
    return type->shape == SHAPE_TYPE && !(field_of(census, object, TP_FLAGS) & HEAP_TYPE);
}

/* In a program that is loaded low, a structure that starts with two pointers to types looks like an object. */
static bool is_pointer(struct census *census, uint64_t count) {
    uint64_t unused;
    return count > LOWEST_ADDRESS && count % 8 == 0 && is_data(census, count) && live_type(census, count, &unused);
}

static uint32_t read_object(struct census *census, struct node *node) {
    uint64_t references;
    uint32_t id = live_type(census, node->address, &references);
    /* It may be newer than the copy of its page, unless that was made in this round: it was found in the last. */
    if (!id && node->is_certain && census->heap.epoch == census->round_epoch) {
        heap_refresh(&census->heap);
        id = live_type(census, node->address, &references);
    }
    if (!id || (!node->is_certain && is_pointer(census, references))) return NO_TYPE;
    struct type type = census->types.items[id];
    node->references = MIN(references, MANY_REFERENCES);
    node->is_tracked =
        type.flags & HAS_GC && !is_static_type(census, node->address, &type) && follow_collector(census, node->address);
    /* 3.12's collector sets immortal objects aside. */
    if (census->heap.layout->minor == 12 && references == UINT32_MAX) node->is_tracked = false;
    object_read(census, node->address, type);
    return id;
}

/* The vector of nodes moves meanwhile, and edges count themselves there. */
static void read_node(struct census *census, uint32_t id) {
    struct node node = census->nodes.items[id];
    edges_begin(census, id);
    if (node.address & 1) node.type = frame_read(census, node.address - 1) ? TYPE_OF_FRAME : NO_TYPE;
    else node.type = read_object(census, &node);
    edges_end(census);
    node.size = MIN(census->current_bytes, (1ull << 40) - 1);
    node.known_references = census->nodes.items[id].known_references;
    census->nodes.items[id] = node;
    census->outcome.vanished += !node.type && node.is_certain;
    census->outcome.objects += node.type >= FIRST_TYPE;
    census->outcome.bytes += node.size;
}

static uint32_t bucket_of(const struct census *census, uint32_t id) {
    return (census->nodes.items[id].address >> 16) % BUCKETS;
}

static uint32_t *by_address(const struct census *census, uint32_t first, uint32_t end) {
    uint32_t *starts = new_ids(BUCKETS + 1), *sorted = new_ids(end - first);
    for (uint32_t id = first; id < end; id++)
        starts[bucket_of(census, id) + 1]++;
    for (uint32_t bucket = 0; bucket < BUCKETS; bucket++)
        starts[bucket + 1] += starts[bucket];
    for (uint32_t id = first; id < end; id++)
        sorted[starts[bucket_of(census, id)]++] = id;
    free(starts);
    return sorted;
}

static void read_round(struct census *census, uint32_t first, uint32_t end, uint64_t *refresh_due_ns) {
    census->round_epoch = census->heap.epoch;
    uint32_t *sorted = end - first >= SORTED_FROM ? by_address(census, first, end) : NULL;
    for (uint32_t at = first; at < end && !census->outcome.is_too_large; at++) {
        read_node(census, sorted ? sorted[at - first] : at);
        if (at % NODES_PER_CLOCK) continue;
        census->nodes_done = at;
        census->nodes_known = census->nodes.count;
        census->outcome.is_too_large |= census->is_cancelled;
        if (now_ns() < *refresh_due_ns) continue;
        heap_refresh(&census->heap);
        *refresh_due_ns = now_ns() + PAGES_KEPT_NS;
    }
    free(sorted);
}

static void recheck(struct census *census) {
    heap_refresh(&census->heap);
    for (size_t id = FIRST_OBJECT; id < census->nodes.count; id += census->nodes.count / RECHECKED + 1) {
        struct node node = census->nodes.items[id];
        uint64_t references;
        if (node.type < FIRST_TYPE) continue;
        census->outcome.rechecked++;
        census->outcome.gone += live_type(census, node.address, &references) != node.type;
    }
}

void walk_objects(struct census *census) {
    uint64_t began_ns = now_ns(), refresh_due_ns = 0;
    roots_find(census);
    for (uint32_t first = FIRST_OBJECT, end; !census->outcome.is_too_large; first = end) {
        read_round(census, first, end = census->nodes.count, &refresh_due_ns);
        /* After the frames, which do not last. */
        if (first == FIRST_OBJECT) containers_find(census);
        if (end == census->nodes.count) break;
    }
    recheck(census);
    census->outcome.read_ns = now_ns() - began_ns;
    free(census->ids);
    census->ids = NULL;
}
