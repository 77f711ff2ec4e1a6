/* Nodes and edges, as they are found. Adding one reads nothing: walk.c reads new nodes later, in order of address. */
#include "sampler/census/census.h"

#define FIRST_IDS (1u << 16)
#define LARGE_BUFFER_BYTES (256u << 10)
#define SLOTS_PER_READ 256
#define LARGEST_SLOT_BYTES 24

/* Close neighbours get close slots, which saves most misses of the CPU's cache. */
static uint32_t *slot_of(struct census *census, uint64_t address) {
    for (size_t at = hash_mix(address >> 8) + (address >> 5 & 7);; at++) {
        uint32_t *slot = &census->ids[at & census->id_mask];
        if (!*slot || census->nodes.items[*slot].address == address) return slot;
    }
}

static void grow_ids(struct census *census) {
    free(census->ids);
    census->id_mask = MAX(2 * census->id_mask + 1, FIRST_IDS - 1);
    census->ids = new_ids(census->id_mask + 1);
    for (uint32_t id = FIRST_OBJECT; id < census->nodes.count; id++)
        *slot_of(census, census->nodes.items[id].address) = id;
}

bool is_data(const struct census *census, uint64_t address) {
    size_t low = 0, high = census->data.count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (census->data.items[middle].end <= address) low = middle + 1;
        else high = middle;
    }
    return low < census->data.count && census->data.items[low].start <= address;
}

static bool has_room(struct census *census) {
    uint64_t bytes = BYTES_PER_NODE * census->nodes.count + BYTES_PER_EDGE * census->edges.count;
    census->outcome.is_too_large |=
        bytes > census->limits.memory_bytes || census->edges.count >= LAST_EDGE || census->nodes.count >= LAST_EDGE / 2;
    return !census->outcome.is_too_large;
}

uint32_t node_of(struct census *census, uint64_t address, enum certainty certainty) {
    if (address < PAGE_BYTES || address >> 48 || !has_room(census)) return 0;
    if (2 * census->nodes.count > census->id_mask) grow_ids(census);
    uint32_t *slot = slot_of(census, address);
    if (*slot) return *slot;
    /* So that a guess does not page in a file. An arena that is newer than the list can still hold certain ones. */
    if (certainty == GUESSED && !is_data(census, address)) return 0;
    PUSH(&census->nodes, (struct node){.address = address, .is_certain = certainty == CERTAIN});
    PUSH(&census->first_edge, 0);
    return *slot = census->nodes.count - 1;
}

void edge_to(struct census *census, uint64_t address, enum certainty certainty) {
    if (address % 8 == 0) edge_to_node(census, node_of(census, address, certainty));
}

void edges_begin(struct census *census, uint32_t id) {
    census->current = id;
    census->current_bytes = 0;
    census->first_edge.items[id] = census->edges.count;
}

/* A long run of one item, as in [None] * n, is one edge. */
void edge_to_node(struct census *census, uint32_t id) {
    if (!id) return;
    struct node *node = &census->nodes.items[id];
    node->known_references += node->known_references < MANY_REFERENCES;
    if (census->edges.items[census->edges.count - 1] != id) PUSH(&census->edges, id);
}

void edges_end(struct census *census) {
    uint32_t *first = &census->first_edge.items[census->current];
    if (*first == census->edges.count) *first = 0;
    else census->edges.items[census->edges.count - 1] |= LAST_EDGE;
}

bool spend_slots(struct census *census, uint64_t count) {
    if (count > census->limits.slots) return false;
    census->limits.slots -= count;
    return true;
}

bool edges_to_slots(struct census *census, uint64_t first, uint64_t count, uint64_t stride, enum certainty certainty) {
    if (!spend_slots(census, count)) return false;
    uint8_t slots[SLOTS_PER_READ * LARGEST_SLOT_BYTES];
    for (uint64_t done = 0, part; done < count; done += part) {
        part = MIN(count - done, SLOTS_PER_READ);
        if (!heap_read(&census->heap, first + done * stride, slots, (part - 1) * stride + 8)) {
            census->limits.slots += count - done - part;
            return false;
        }
        for (uint64_t i = 0; i < part; i++)
            edge_to(census, load64(slots + i * stride), certainty);
    }
    return true;
}

void own_block(struct census *census, uint64_t start, uint64_t size) {
    if (!start || size > census->data_bytes) return;
    census->current_bytes += size;
    if (census->watched.count && table_get(&census->watched, start, 0))
        PUSH(&census->owners, (struct census_row){.key = census->current, .bytes = start});
    if (size < LARGE_BUFFER_BYTES || census->pagemap.file < 0 || size > census->unchecked_bytes) return;
    census->unchecked_bytes -= size;
    uint64_t bytes[PAGE_STATES] = {0};
    pagemap_count(&census->pagemap, start, start + size, bytes);
    if (bytes[PAGE_ABSENT])
        PUSH(&census->untouched, (struct census_row){.key = census->current, .bytes = bytes[PAGE_ABSENT]});
}
