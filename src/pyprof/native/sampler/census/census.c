/* census.h has the rules. */
#include "sampler/census/census.h"

#include "sampler/event_loop.h"

static const struct python_layout *layout_of(struct sampler *sampler, pid_t pid, uint64_t runtime) {
    struct python_process python = process_table_get(&sampler->process_table, pid).python;
    for (size_t i = 0; i < python.count; i++)
        if (python.runtimes[i].address == runtime) return python.runtimes[i].layout;
    return NULL;
}

struct census *pyprof_census_new(struct sampler *sampler, pid_t pid, pid_t tid, uint64_t runtime,
                                 const struct range *data, size_t count, const struct census_limits *limits) {
    const struct python_layout *layout = layout_of(sampler, pid, runtime);
    if (!layout || layout->minor < 11 || (layout->object_length != 16 && layout->object_length != 32)) return NULL;
    struct census *census = NEW(struct census);
    if (!heap_open(&census->heap, tid)) return free(census), NULL;
    heap_begin(&census->heap, 1, tid, layout);
    pagemap_open(&census->pagemap, tid);
    census->runtime = runtime;
    census->header = layout->object_length;
    census->is_free_threaded = layout->object_length > 16;
    census->limits = *limits;
    APPEND(&census->data, data, count);
    for (size_t i = 0; i < count; i++)
        census->data_bytes += data[i].end - data[i].start;
    census->data_bytes *= 2; /* it may grow */
    census->unchecked_bytes = MIN(census->data_bytes, 1ull << 40);
    for (int i = 0; i < FIRST_TYPE; i++)
        PUSH(&census->types, (struct type){0});
    for (int i = 0; i < FIRST_OBJECT; i++) {
        PUSH(&census->nodes, (struct node){.type = TYPE_OF_HOLDER});
        PUSH(&census->first_edge, 0);
    }
    PUSH(&census->edges, LAST_EDGE);
    return census;
}

void pyprof_census_watch(struct census *census, uint64_t block) { table_put(&census->watched, block, 0, true); }

void pyprof_census_walk(struct census *census, struct census_outcome *outcome) {
    walk_objects(census);
    if (!census->outcome.is_too_large) paths_find(census);
    *outcome = census->outcome;
}

void pyprof_census_rank(struct census *census) { dominators_find(census); }

uint64_t pyprof_census_permille(struct census *census) { return 1000 * census->nodes_done / (census->nodes_known + 1); }

void pyprof_census_cancel(struct census *census) { census->is_cancelled = true; }

void pyprof_census_node(struct census *census, uint32_t id, struct census_node *result) {
    struct node node = census->nodes.items[id];
    *result = (struct census_node){.address = node.address & ~1ull,
                                   .type = census->types.items[node.type].address,
                                   .retained_bytes = census->retained ? census->retained[id] : 0,
                                   .code = table_get(&census->frames, id, 0),
                                   .globals = table_get(&census->frames, id, 1) & ~1ull,
                                   .dominator = census->dominator ? census->dominator[id] : 0,
                                   .group = census->group ? census->group[id] : 0};
}

void pyprof_census_free(struct census *census) {
    void *arrays[] = {census->data.items,         census->types.items, census->owners.items,
                      census->untouched.items,    census->nodes.items, census->first_edge.items,
                      census->edges.items,        census->parent,      census->predecessors.first,
                      census->predecessors.nodes, census->order.items, census->dominator,
                      census->variable,           census->group,       census->retained,
                      census->rows.items};
    for (size_t i = 0; i < COUNT_OF(arrays); i++)
        free(arrays[i]);
    struct table *tables[] = {&census->heap.kinds, &census->type_ids, &census->frames,
                              &census->list_heads, &census->watched,  &census->examples};
    for (size_t i = 0; i < COUNT_OF(tables); i++)
        table_clear(tables[i], NULL);
    pagemap_close(&census->pagemap);
    heap_close(&census->heap);
    free(census);
}
