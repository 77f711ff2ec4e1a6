/* Nothing lists the greenlets, but the garbage collector lists every container. Objects join its lists at the end,
 * when they are made and when they survive a collection. So each list is searched backwards, as far as a place
 * that an earlier search has marked. The lists change meanwhile. Allocates; takes no lock. */
#include "walk/frame_objects.h"
#include "walk/greenlet_objects.h"

#define MAX_INTERPRETERS 256
#define NODES_PER_CALL 200000
#define MAX_REPAIRS 256
/* A young object's address is soon reused, with the same neighbour, so marks this near the end prove nothing. */
#define YOUNG_NODES 4096
#define HEADS_WITHIN_BYTES 256 /* of the collector's flag, before it */

enum { NODE_PREVIOUS = 8, NODE_BYTES = 16, PREVIOUS_FLAGS = 3, GENERATION_BYTES = 24, HEAD_COUNTS = 16, OLDEST = 2 };

static uint64_t previous_of(struct heap *heap, uint64_t node) {
    return heap_word(heap, node + NODE_PREVIOUS) & ~(uint64_t)PREVIOUS_FLAGS;
}

/* 3.14's incremental collector keeps a flag in this pointer too. */
static uint64_t next_of(struct heap *heap, uint64_t node) { return heap_word(heap, node) & ~(uint64_t)PREVIOUS_FLAGS; }

static bool is_head(struct heap *heap, uint64_t address) {
    return previous_of(heap, next_of(heap, address)) == address;
}

/* Their offset differs between releases. The three generations come in a row, and the frozen one soon after. */
static bool find_heads(struct heap *heap, uint64_t runtime, struct gc_watch *watch) {
    const struct python_layout *layout = heap->layout;
    uint64_t collecting = layout->has_frame_objects
                              ? frame_objects_collecting(heap->tid, layout, runtime, watch->interpreter)
                              : watch->interpreter + layout->interpreter_collecting;
    uint64_t heads[GC_LISTS];
    size_t count = 0;
    for (uint64_t at = (collecting - HEADS_WITHIN_BYTES) & ~7ull; collecting && at < collecting && count < GC_LISTS;
         at += 8) {
        if (!is_head(heap, at)) continue;
        if (count && count <= OLDEST && at != heads[count - 1] + GENERATION_BYTES) count = 0;
        heads[count++] = at;
    }
    if (count < GC_LISTS) return false;
    for (size_t i = 0; i < GC_LISTS; i++)
        watch->lists[i].head = heads[i];
    watch->collecting = collecting;
    return true;
}

static bool is_marked(const struct gc_list *list, struct link link) {
    for (size_t i = 0; i < MIN(list->mark_count, LIST_MARKS); i++)
        if (list->marks[i].node == link.node && list->marks[i].previous == link.previous) return true;
    return false;
}

/* Goes on with the list's search. Where two neighbours disagree, one has just gone: it steps back along its trail. */
static bool search(struct heap *heap, struct gc_watch *watch, size_t index, address_vector *greenlets) {
    struct gc_list *list = &watch->lists[index];
    uint64_t trusted_depth = index < OLDEST ? YOUNG_NODES : 0;
    struct link marks[LIST_MARKS];
    size_t mark_count = 0, steps_back = 0;
    bool is_done = false;
    for (size_t step = 0, repairs = 0; step < NODES_PER_CALL && !is_done; step++) {
        uint64_t node = list->depth ? list->trail[(list->depth - 1) % TRAIL_NODES] : list->head;
        uint64_t previous = previous_of(heap, node);
        if (!previous || next_of(heap, previous) != node) {
            bool is_lost = ++repairs > MAX_REPAIRS || ++steps_back >= TRAIL_NODES;
            list->depth = is_lost ? 0 : list->depth - (list->depth > 0);
            if (is_lost) return false;
            heap_refresh(heap);
            continue;
        }
        steps_back -= steps_back > 0;
        if ((is_done = previous == list->head)) break;
        /* A collection has moved the trail to another list. */
        if (previous >= watch->lists[0].head && previous <= watch->lists[GC_LISTS - 1].head) {
            list->depth = 0;
            return false;
        }
        struct link link = {node, previous};
        is_done = list->depth > trusted_depth && is_marked(list, link);
        /* The newest objects die first, so the marks reach further and further in, and one that served is kept. */
        bool is_worth_a_mark = is_done || (list->depth && !(list->depth & (list->depth - 1)));
        if (is_worth_a_mark && mark_count < LIST_MARKS) marks[mark_count++] = link;
        if (is_done) break;
        if (object_kind(heap, previous + NODE_BYTES) == OBJECT_GREENLET && greenlets->count < MAX_TASKS)
            PUSH(greenlets, previous + NODE_BYTES);
        list->trail[list->depth++ % TRAIL_NODES] = previous;
    }
    while (mark_count)
        list->marks[list->mark_count++ % LIST_MARKS] = marks[--mark_count];
    if (is_done) list->depth = 0;
    return is_done;
}

/* A collection of the oldest generation shuffles it, and sets the count of the objects that it left. */
static uint64_t long_lived_total(struct heap *heap, const struct gc_watch *watch) {
    uint32_t minor = heap->layout->minor;
    return heap_word(heap, watch->collecting + (minor <= 13 ? 24 : minor == 14 ? 48 : 40));
}

static bool search_lists(struct heap *heap, struct gc_watch *watch, address_vector *greenlets) {
    bool whole = true;
    /* The collector takes the lists apart. The next call finds what is new. */
    if ((uint32_t)heap_word(heap, watch->collecting)) return true;
    if (long_lived_total(heap, watch) != watch->long_lived) {
        watch->long_lived = long_lived_total(heap, watch);
        watch->lists[OLDEST] = (struct gc_list){.head = watch->lists[OLDEST].head};
    }
    for (size_t i = 0; i < GC_LISTS; i++) {
        struct gc_list *list = &watch->lists[i];
        /* A generation counts the collections of the one before it, which are what adds to it. */
        uint64_t tail = previous_of(heap, list->head), collections = heap_word(heap, list->head + HEAD_COUNTS);
        bool is_resumed = list->depth, has_grown = !i || tail != list->tail || collections != list->collections;
        if (!is_resumed && !has_grown) continue;
        if (!is_resumed) list->tail = tail, list->collections = collections;
        if (search(heap, watch, i, greenlets)) continue;
        whole &= i < OLDEST && !list->depth; /* what a young list has lost is found in the next, at the next call */
        if (!list->depth) list->tail = list->mark_count = 0; /* it was lost, and starts again */
    }
    return whole;
}

bool greenlets_list(struct heap *heap, uint64_t runtime, gc_watch_vector *watches, address_vector *greenlets) {
    const struct python_layout *layout = heap->layout;
    if (layout->minor < 8) return true;
    uint64_t interpreter = heap_word(heap, runtime + layout->runtime_interpreters);
    bool whole = true;
    for (size_t i = 0; interpreter && i < MAX_INTERPRETERS; i++) {
        if (i == watches->count) PUSH(watches, (struct gc_watch){0});
        struct gc_watch *watch = &watches->items[i];
        if (watch->interpreter != interpreter) *watch = (struct gc_watch){.interpreter = interpreter};
        whole &= (watch->collecting || find_heads(heap, runtime, watch)) && search_lists(heap, watch, greenlets);
        interpreter = heap_word(heap, interpreter + layout->interpreter_next);
    }
    return whole && greenlets->count < MAX_TASKS;
}
