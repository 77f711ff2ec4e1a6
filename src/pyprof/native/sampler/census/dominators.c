/* A node's dominator is the nearest one that every path to it passes through, so it alone keeps that node alive.
 * This is Lengauer and Tarjan's algorithm with path compression, which no shape of graph makes quadratic.
 * Its arrays are by the nodes' numbers in a depth-first search, which start at 1. */
#include "sampler/census/census.h"

struct forest {
    uint32_t *ancestor, *semi, *best;
    uint32_t linked_from; /* nodes from this number on hang from their ancestors */
    id_vector trail;
};

/* Garbage keeps nothing alive but itself. */
static bool counts(const struct census *census, uint32_t from, uint32_t to) {
    const struct node *nodes = census->nodes.items;
    return nodes[to].type != NO_TYPE && (!nodes[from].is_garbage || nodes[to].is_garbage);
}

static void list_predecessors(struct census *census) {
    size_t count = census->nodes.count;
    uint32_t *first = new_ids(count + 2);
    for (uint32_t id = 0; id < count; id++)
        FOR_EDGES(target, census, id) first[target + 2] += counts(census, id, target);
    for (size_t id = 0; id < count; id++)
        first[id + 2] += first[id + 1];
    uint32_t *nodes = new_ids(first[count + 1] + 1);
    for (uint32_t id = 0; id < count; id++)
        FOR_EDGES(target, census, id) if (counts(census, id, target)) nodes[first[target + 1]++] = id;
    census->predecessors = (struct predecessors){first, nodes};
}

/* Each node's first edge serves as its cursor, so this uses the edges up. */
static void number_nodes(struct census *census, uint32_t *number, uint32_t *parent) {
    id_vector *order = &census->order;
    RESERVE(order, census->nodes.count + 1);
    PUSH(order, NODE_ROOT);
    PUSH(order, NODE_ROOT);
    for (uint32_t at = number[NODE_ROOT] = 1; at;) {
        uint32_t id = order->items[at], *cursor = &census->first_edge.items[id];
        if (!*cursor) {
            at = parent[at];
            continue;
        }
        uint32_t edge = census->edges.items[*cursor], target = edge & ~LAST_EDGE;
        *cursor = edge & LAST_EDGE ? 0 : *cursor + 1;
        if (number[target] || !counts(census, id, target)) continue;
        parent[order->count] = at;
        at = number[target] = order->count;
        PUSH(order, target);
    }
    free(census->edges.items);
    free(census->first_edge.items);
    census->edges = census->first_edge = (id_vector){0};
}

/* Of a node and its ancestors in the forest, the one with the lowest semidominator. */
static uint32_t lowest(struct forest *forest, uint32_t node) {
    uint32_t *ancestor = forest->ancestor, *best = forest->best;
    for (uint32_t at = node; at >= forest->linked_from && ancestor[at] >= forest->linked_from; at = ancestor[at])
        PUSH(&forest->trail, at);
    while (forest->trail.count) {
        uint32_t at = forest->trail.items[--forest->trail.count], above = ancestor[at];
        if (forest->semi[best[above]] < forest->semi[best[at]]) best[at] = best[above];
        ancestor[at] = ancestor[above];
    }
    return best[node];
}

/* A node waits in a list of its semidominator's until the search is back there. `dominator` has the links of those
 * lists meanwhile: a node's own entry is the head of its list, until it joins one itself. */
static void dominate(struct census *census, const uint32_t *number, uint32_t *parent, uint32_t *dominator) {
    uint32_t count = census->order.count;
    struct forest forest = {.ancestor = parent, .semi = new_ids(count), .best = new_ids(count)};
    for (uint32_t at = 0; at < count; at++)
        forest.semi[at] = forest.best[at] = at;
    for (uint32_t at = count - 1; at; at--) {
        forest.linked_from = at + 1;
        for (uint32_t waiting = dominator[at], next; waiting; waiting = next) {
            uint32_t low = lowest(&forest, waiting);
            next = dominator[waiting];
            dominator[waiting] = forest.semi[low] < at ? low : at;
        }
        if (at == 1) break;
        uint32_t id = census->order.items[at], semi = parent[at];
        for (uint32_t i = census->predecessors.first[id]; i < census->predecessors.first[id + 1]; i++) {
            uint32_t from = number[census->predecessors.nodes[i]];
            uint32_t candidate = from ? forest.semi[lowest(&forest, from)] : semi;
            semi = MIN(semi, candidate);
        }
        forest.semi[at] = semi;
        dominator[at] = dominator[semi];
        dominator[semi] = at;
    }
    dominator[1] = 1;
    for (uint32_t at = 2; at < count; at++)
        if (dominator[at] != forest.semi[at]) dominator[at] = dominator[dominator[at]];
    free(forest.semi);
    free(forest.best);
    free(forest.trail.items);
}

/* A module's globals, a frame and a holder node hang from the root, and their variables from them. */
static bool is_shared(const struct census *census, uint32_t id) {
    const uint32_t *parent = census->parent;
    return parent[parent[id]] != NODE_ROOT && parent[census->dominator[id]] == NODE_ROOT &&
           (census->dominator[id] == NODE_ROOT || census->dominator[id] >= FIRST_OBJECT);
}

void dominators_find(struct census *census) {
    size_t count = census->nodes.count;
    list_predecessors(census);
    uint32_t *number = new_ids(count), *parent = new_ids(count + 1);
    number_nodes(census, number, parent);
    uint32_t *by_number = new_ids(count + 1), *order = census->order.items;
    dominate(census, number, parent, by_number);
    free(parent);
    census->dominator = memset(number, 0, count * sizeof *number);
    for (size_t at = 1; at < census->order.count; at++)
        census->dominator[order[at]] = order[by_number[at]];
    free(by_number);
    census->retained = must(calloc(count, sizeof *census->retained));
    for (size_t at = census->order.count - 1; at > 1; at--) {
        uint32_t id = order[at];
        census->retained[id] += census->nodes.items[id].size;
        census->retained[census->dominator[id]] += census->retained[id];
        census->nodes.items[id].is_shared = is_shared(census, id);
    }
}
