/* Where the walk starts: the modules' globals and the threads' frames, which have names; and the collector's own
 * record of every container, which also has those that only C code holds, and those that nothing does. */
#include "sampler/census/census.h"

#define MOST_INTERPRETERS 256
#define MOST_THREADS 100000
#define HEADS_WITHIN_BYTES 256 /* of the collector's flag, before it */
#define THREAD_READINGS 8
#define VAST_BYTES (1ull << 40)

enum { GC_NEXT = 0, GC_PREVIOUS = 8, GC_HEAD_BYTES = 16, GC_FLAGS = 3 };

static uint64_t link_of(struct census *census, uint64_t head, uint64_t which) {
    return word_at(census, head + which) & ~(uint64_t)GC_FLAGS;
}

static void add_neighbours(struct census *census, uint64_t head) {
    for (uint64_t which = GC_NEXT; which <= GC_PREVIOUS; which += 8) {
        uint64_t link = link_of(census, head, which);
        if (link % 8 == 0 && !table_get(&census->list_heads, link, 0)) node_of(census, link + GC_HEAD_BYTES, GUESSED);
    }
}

/* Every object that is found leads both ways along its list, so a link that breaks meanwhile loses next to nothing. */
bool follow_collector(struct census *census, uint64_t object) {
    if (census->is_free_threaded) return is_tracked_without_gil(&census->heap, object);
    if (!link_of(census, object - GC_HEAD_BYTES, GC_NEXT)) return false;
    add_neighbours(census, object - GC_HEAD_BYTES);
    return true;
}

/* Their offset differs between releases. */
static void add_generations(struct census *census, uint64_t interpreter) {
    uint64_t flag = interpreter + census->heap.layout->interpreter_collecting;
    for (uint64_t at = (flag - HEADS_WITHIN_BYTES) & ~7ull; at < flag; at += 8) {
        if (link_of(census, link_of(census, at, GC_NEXT), GC_PREVIOUS) != at) continue;
        table_put(&census->list_heads, at, 0, true);
        add_neighbours(census, at);
    }
}

/* A free-threaded build has no lists. Its containers have pages to themselves. */
static void add_containers(void *context, const struct mimalloc_page *page) {
    struct census *census = context;
    if (!mimalloc_has_containers(page) || !spend_slots(census, page->blocks)) return;
    for (uint64_t i = 0; i < page->blocks; i++) {
        uint64_t object = mimalloc_container(&census->heap, page, i);
        if (object) node_of(census, object, GUESSED);
    }
}

static void add_segments(struct census *census, struct range range) {
    uint64_t at = (range.start + SEGMENT_BYTES - 1) & ~(SEGMENT_BYTES - 1);
    for (; at < range.end && range.end - range.start < VAST_BYTES; at += SEGMENT_BYTES) {
        if (census->pagemap.file >= 0 && pagemap_state(&census->pagemap, at) == PAGE_ABSENT) continue;
        /* Parts of a segment may be mapped apart, or not at all. */
        mimalloc_segment(&census->heap, at, at + census->data_bytes + SEGMENT_BYTES, add_containers, census);
    }
}

static void edge_to_globals(struct census *census, uint64_t module) {
    uint64_t globals = field_of(census, module, 0);
    if (has_shape(census, globals, SHAPE_DICT)) edge_to(census, globals, CERTAIN);
}

/* The first root to reach an object names it. A module moves to the end of sys.modules once it has loaded, so it
 * comes before those that import names from it, except for __main__. */
static void edges_to_modules(struct census *census, uint64_t interpreter) {
    struct heap *heap = &census->heap;
    uint64_t modules = modules_of(heap, census->runtime, interpreter), name, module;
    uint64_t main_module = dict_find(heap, modules, "__main__", NULL);
    for (struct dict_cursor cursor = dict_begin(heap, modules); dict_next(heap, &cursor, &name, &module);)
        if (module != main_module && has_shape(census, module, SHAPE_MODULE)) edge_to_globals(census, module);
    if (has_shape(census, main_module, SHAPE_MODULE)) edge_to_globals(census, main_module);
    census->outcome.main_globals = field_of(census, main_module, 0); /* the main interpreter comes last */
    node_of(census, modules & ~7ull, CERTAIN);
}

static void edges_to_threads(struct census *census, uint64_t interpreter) {
    const struct python_layout *layout = census->heap.layout;
    uint64_t thread = word_at(census, interpreter + layout->interpreter_threads);
    for (size_t count = 0; thread && count < MOST_THREADS && spend_slots(census, 1); count++) {
        /* A thread that runs may return from its innermost frames before the outer ones are reached. */
        for (int attempt = 0; attempt < THREAD_READINGS; attempt++) {
            heap_refresh(&census->heap);
            uint64_t frame = word_at(census, thread + layout->thread_frame);
            if (edges_to_frames(census, layout->minor >= 13 ? frame : word_at(census, frame + layout->cframe_frame)))
                break;
        }
        thread = word_at(census, thread + layout->thread_next);
    }
}

void roots_find(struct census *census) {
    const struct python_layout *layout = census->heap.layout;
    uint64_t interpreters[MOST_INTERPRETERS];
    size_t count = 0;
    for (uint64_t each = word_at(census, census->runtime + layout->runtime_interpreters);
         each && count < MOST_INTERPRETERS; each = word_at(census, each + layout->interpreter_next))
        interpreters[count++] = each;
    edges_begin(census, NODE_ROOT);
    for (size_t i = 0; i < count; i++) {
        edges_to_modules(census, interpreters[i]);
        edges_to_threads(census, interpreters[i]);
        if (!census->is_free_threaded) add_generations(census, interpreters[i]);
    }
    for (uint32_t id = NODE_NO_VARIABLE; id < FIRST_OBJECT; id++)
        edge_to_node(census, id);
    edges_end(census);
}

void containers_find(struct census *census) {
    for (size_t i = 0; census->is_free_threaded && i < census->data.count; i++)
        add_segments(census, census->data.items[i]);
}
