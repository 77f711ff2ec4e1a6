/* Gives each node a parent, on a shortest path from a variable. What no variable leads to is put under one of the
 * holder nodes. */
#include "sampler/census/census.h"

#define UNREACHED UINT32_MAX

struct search {
    struct census *census;
    uint32_t *queue;
    size_t head, tail;
};

static bool is_open(const struct census *census, uint32_t id) {
    return census->parent[id] == UNREACHED && census->nodes.items[id].type != NO_TYPE;
}

static void spread(struct search *search, uint32_t start, uint32_t parent) {
    struct census *census = search->census;
    census->parent[start] = parent;
    for (search->queue[search->tail++] = start; search->head < search->tail;) {
        uint32_t id = search->queue[search->head++];
        census->nodes.items[id].is_garbage = parent == NODE_GARBAGE;
        FOR_EDGES(target, census, id) {
            if (!is_open(census, target)) continue;
            census->parent[target] = id;
            search->queue[search->tail++] = target;
        }
    }
}

static void adopt(struct search *search, uint32_t id) {
    if (!id || !is_open(search->census, id)) return;
    edge_to_node(search->census, id);
    spread(search, id, search->census->current);
}

/* Its count has references that no edge explains. */
static bool is_held_unseen(const struct node *node) {
    return node->references > node->known_references || node->references == MANY_REFERENCES;
}

void paths_find(struct census *census) {
    size_t count = census->nodes.count;
    const struct node *nodes = census->nodes.items;
    struct search search = {.census = census, .queue = new_ids(count)};
    census->parent = memset(new_ids(count), 0xff, count * sizeof(uint32_t));
    spread(&search, NODE_ROOT, NODE_ROOT);

    edges_begin(census, NODE_NO_VARIABLE);
    for (uint32_t id = FIRST_OBJECT; id < count; id++)
        if (!nodes[id].known_references) adopt(&search, id);
    for (uint32_t id = FIRST_OBJECT; id < count; id++)
        if (is_held_unseen(&nodes[id])) adopt(&search, id);
    edges_end(census);

    edges_begin(census, NODE_GARBAGE);
    for (uint32_t id = FIRST_OBJECT; id < count; id++)
        adopt(&search, id);
    edges_end(census);
    free(search.queue);
}

size_t pyprof_census_path(struct census *census, uint32_t id, uint32_t path[MOST_PATH_NODES]) {
    size_t depth = 0;
    if (census->parent[id] == UNREACHED) return 0;
    for (uint32_t at = id; at != NODE_ROOT; at = census->parent[at])
        depth++;
    for (size_t at = depth; at--; id = census->parent[id])
        if (at < MOST_PATH_NODES) path[at] = id;
    return MIN(depth, MOST_PATH_NODES);
}
