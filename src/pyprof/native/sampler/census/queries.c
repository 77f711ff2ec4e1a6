/* Sums over the finished graph. */
#include "sampler/census/census.h"

#define MOST_HOLDER_DEPTH 24
#define MOST_PREDECESSORS 64

static size_t answer(row_vector *found, struct census_row **rows) {
    *rows = found->items;
    return found->count;
}

size_t pyprof_census_owners(struct census *census, struct census_row **rows) { return answer(&census->owners, rows); }

size_t pyprof_census_untouched(struct census *census, struct census_row **rows) {
    return answer(&census->untouched, rows);
}

size_t pyprof_census_types(struct census *census, struct census_row **rows) {
    census->rows.count = 0;
    for (size_t i = FIRST_TYPE; i < census->types.count; i++)
        PUSH(&census->rows, (struct census_row){.type = census->types.items[i].address});
    for (const struct node *node = census->nodes.items; node < census->nodes.items + census->nodes.count; node++) {
        if (node->type < FIRST_TYPE) continue;
        struct census_row *row = &census->rows.items[node->type - FIRST_TYPE];
        row->key += node->is_tracked;
        row->count++;
        row->bytes += node->size;
    }
    return answer(&census->rows, rows);
}

size_t pyprof_census_heavy(struct census *census, uint64_t least_bytes, struct census_row **rows) {
    struct table depths = {0};
    table_put(&depths, NODE_ROOT, 0, 1);
    census->rows.count = 0;
    for (size_t at = 2; at < census->order.count; at++) {
        uint32_t id = census->order.items[at];
        uint64_t depth = census->retained[id] >= least_bytes ? table_get(&depths, census->dominator[id], 0) : 0;
        if (!depth || depth > MOST_HOLDER_DEPTH) continue;
        table_put(&depths, id, 0, depth + 1);
        PUSH(&census->rows, (struct census_row){.key = id});
    }
    table_clear(&depths, NULL);
    return answer(&census->rows, rows);
}

/* The variable that each node's path starts with. A parent may come later in `order`, so each chain is followed twice. */
static void find_variables(struct census *census) {
    uint32_t *variable = census->variable = new_ids(census->nodes.count), *parent = census->parent;
    for (size_t at = 2; at < census->order.count; at++) {
        uint32_t id = census->order.items[at], top = id;
        while (!variable[top] && parent[parent[top]] != NODE_ROOT)
            top = parent[top];
        if (!variable[top]) variable[top] = parent[top] && parent[top] < FIRST_OBJECT ? parent[top] : top;
        for (; id != top; id = parent[id])
            variable[id] = variable[top];
    }
}

uint32_t pyprof_census_other_parent(struct census *census, uint32_t id) {
    const struct predecessors *all = &census->predecessors;
    for (uint32_t i = all->first[id]; i < MIN(all->first[id + 1], all->first[id] + MOST_PREDECESSORS); i++)
        if (census->variable[all->nodes[i]] != census->variable[id]) return all->nodes[i];
    return 0;
}

uint32_t pyprof_census_example(struct census *census, uint32_t group) { return table_get(&census->examples, group, 0); }

/* What a shared node points to may be shared only through it, and then goes with it. */
static uint32_t group_of_shared(struct census *census, struct table *pairs, uint32_t id) {
    uint32_t other = pyprof_census_other_parent(census, id), parent = census->parent[id];
    if (!other && census->nodes.items[parent].is_shared && census->group[parent]) return census->group[parent];
    uint32_t own = census->variable[id], others = census->variable[other];
    if (!table_get(pairs, MIN(own, others), MAX(own, others))) table_put(pairs, MIN(own, others), MAX(own, others), id);
    return table_get(pairs, MIN(own, others), MAX(own, others));
}

static void add_to_group(struct census *census, struct table *row_numbers, uint32_t id) {
    struct node node = census->nodes.items[id];
    uint32_t group = census->group[id];
    if (!group || node.type < FIRST_TYPE) return;
    size_t number = table_get(row_numbers, group, node.type);
    if (!number) {
        PUSH(&census->rows, (struct census_row){.key = group, .type = census->types.items[node.type].address});
        table_put(row_numbers, group, node.type, number = census->rows.count);
    }
    census->rows.items[number - 1].count++;
    census->rows.items[number - 1].bytes += node.size;
}

/* Only the groups that are large enough have rows, since there may be as many as there are variables. A group's
 * example is drawn in proportion to bytes, so that its path is that of the bulk. */
static void sum_groups(struct census *census, uint64_t least_bytes) {
    struct table totals = {0}, row_numbers = {0};
    for (uint32_t id = FIRST_OBJECT; id < census->nodes.count; id++) {
        uint32_t group = census->group[id];
        if (!group || (id != group && !census->nodes.items[id].is_shared)) continue;
        uint64_t weight = census->retained[id] + 1, total = table_get(&totals, group, 0) + weight;
        table_put(&totals, group, 0, total);
        if (hash_mix(id) % total < weight) table_put(&census->examples, group, 0, id);
    }
    census->rows.count = 0;
    for (uint32_t id = FIRST_OBJECT; id < census->nodes.count; id++) {
        uint32_t group = census->group[id];
        if (group < FIRST_OBJECT || table_get(&totals, group, 0) > least_bytes) add_to_group(census, &row_numbers, id);
    }
    table_clear(&totals, NULL);
    table_clear(&row_numbers, NULL);
}

size_t pyprof_census_group(struct census *census, const uint32_t *holders, size_t count, uint64_t least_bytes,
                           struct census_row **rows) {
    struct table pairs = {0};
    find_variables(census);
    uint32_t *group = census->group = new_ids(census->nodes.count);
    for (size_t i = 0; i < count; i++)
        group[holders[i]] = holders[i];
    for (size_t at = 2; at < census->order.count; at++) {
        uint32_t id = census->order.items[at];
        if (group[id]) continue;
        group[id] =
            census->nodes.items[id].is_shared ? group_of_shared(census, &pairs, id) : group[census->dominator[id]];
    }
    table_clear(&pairs, NULL);
    sum_groups(census, least_bytes);
    return answer(&census->rows, rows);
}
