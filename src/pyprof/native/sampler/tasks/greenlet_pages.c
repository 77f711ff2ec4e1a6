/* Without a GIL the garbage collector has no lists, but containers have mimalloc's pages to themselves. A page is
 * searched when its descriptor has changed. A free and an allocation can leave that as it was, so the pages also take
 * turns, one in each call. They change meanwhile. Allocates; takes no lock. */
#include "sampler/tasks/greenlet_pages.h"

#include "sampler/image_cache.h"
#include "sampler/resident/resident.h"

#define BLOCKS_PER_CALL 100000
#define MAX_SEGMENTS 16384
#define MAX_PAGES (1u << 20)
#define SEGMENTS_KEPT_NS (100 * MS)
#define VAST_BYTES (1ull << 38) /* such a mapping is a reservation, as a sanitizer's is */

enum moment { WHEN_SEARCHED, WHEN_PASSED_OVER };

typedef VECTOR(struct mimalloc_page) page_vector;

struct listing {
    struct pagemap pagemap;
    address_vector *segments;
};

/* To read a page that is absent would map it. */
static void add_segments(void *context, const struct region *region) {
    struct listing *listing = context;
    if (region->inode || region->executable || region->end - region->start >= VAST_BYTES) return;
    uint64_t first = (region->start + SEGMENT_BYTES - 1) & ~(SEGMENT_BYTES - 1); /* at the very top this wraps */
    for (uint64_t at = first; at >= region->start && at < region->end; at += SEGMENT_BYTES) {
        if (listing->pagemap.file >= 0 && pagemap_state(&listing->pagemap, at) == PAGE_ABSENT) continue;
        if (listing->segments->count < MAX_SEGMENTS) PUSH(listing->segments, at);
    }
}

static void list_segments(pid_t tid, struct page_watch *watch) {
    struct listing listing = {.segments = &watch->segments};
    watch->segments.count = 0;
    pagemap_open(&listing.pagemap, tid);
    watch->are_segments_stale = !regions_read(tid, add_segments, &listing);
    pagemap_close(&listing.pagemap);
    watch->segments_due_ns = now_ns() + SEGMENTS_KEPT_NS;
}

static void add_page(void *context, const struct mimalloc_page *page) {
    page_vector *pages = context;
    if (mimalloc_has_containers(page) && pages->count < MAX_PAGES) PUSH(pages, *page);
}

static void search(struct heap *heap, struct page_watch *watch, const struct mimalloc_page *page,
                   address_vector *greenlets) {
    table_put(&watch->fingerprints, page->start, WHEN_SEARCHED, page->fingerprint);
    for (uint64_t i = 0; i < page->blocks && greenlets->count < MAX_TASKS; i++) {
        uint64_t object = mimalloc_container(heap, page, i);
        if (object_kind(heap, object) == OBJECT_GREENLET) PUSH(greenlets, object);
    }
}

/* Pages that have changed since the last call have an allowance of their own, so that a new greenlet need not wait for
 * a large old heap. The search of the others goes on from where it stopped. */
static bool search_changed(struct heap *heap, struct page_watch *watch, const page_vector *pages,
                           address_vector *greenlets) {
    uint64_t new_blocks = 0, old_blocks = 0;
    size_t first = watch->resume_at;
    bool whole = true;
    for (size_t step = 0; step < pages->count; step++) {
        size_t index = (first + step) % pages->count;
        const struct mimalloc_page *page = &pages->items[index];
        if (table_get(&watch->fingerprints, page->start, WHEN_SEARCHED) == page->fingerprint) continue;
        bool is_new = table_get(&watch->fingerprints, page->start, WHEN_PASSED_OVER) != page->fingerprint;
        uint64_t *spent = is_new && new_blocks < BLOCKS_PER_CALL ? &new_blocks : &old_blocks;
        if (*spent < BLOCKS_PER_CALL) {
            search(heap, watch, page, greenlets);
            *spent += page->blocks;
            continue;
        }
        table_put(&watch->fingerprints, page->start, WHEN_PASSED_OVER, page->fingerprint);
        if (whole) watch->resume_at = index;
        whole = false;
    }
    return whole;
}

bool greenlet_pages_search(struct heap *heap, struct page_watch *watch, bool has_run, address_vector *greenlets) {
    page_vector pages = {0};
    watch->are_segments_stale |= has_run;
    if (watch->are_segments_stale && now_ns() >= watch->segments_due_ns) list_segments(heap->tid, watch);
    for (size_t i = 0; i < watch->segments.count; i++) /* a larger segment holds one block, and that is no greenlet */
        mimalloc_segment(heap, watch->segments.items[i], watch->segments.items[i] + SEGMENT_BYTES, add_page, &pages);
    bool whole = search_changed(heap, watch, &pages, greenlets);
    watch->turns_left = has_run ? pages.count : MIN(watch->turns_left, pages.count);
    if (watch->turns_left) {
        watch->turns_left--;
        search(heap, watch, &pages.items[watch->turn_at = (watch->turn_at + 1) % pages.count], greenlets);
    }
    free(pages.items);
    return whole && pages.count < MAX_PAGES && greenlets->count < MAX_TASKS;
}

void greenlet_pages_free(struct page_watch *watch) {
    free(watch->segments.items);
    table_clear(&watch->fingerprints, NULL);
}
