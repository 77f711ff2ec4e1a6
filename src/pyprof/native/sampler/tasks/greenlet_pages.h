/* Finds the greenlets of a free-threaded process that runs on. One thread owns all that is passed in. */
#pragma once

#include "walk/asyncio.h"

struct page_watch {
    address_vector segments; /* where mimalloc may have one; ascending */
    uint64_t segments_due_ns;
    bool are_segments_stale;   /* the process has run since they were listed */
    struct table fingerprints; /* by (a page's start, enum moment) */
    size_t resume_at, turn_at; /* indexes of pages: where the search of changed ones stopped, and whose turn it is */
    size_t turns_left;         /* until each page has had one since the process last ran */
};

/* Adds the greenlets that are new since the last call with this `watch`, and perhaps others. False if changed pages
 * are left: a large heap takes several calls. `has_run` is false if the process has not run since the last call. */
bool greenlet_pages_search(struct heap *heap, struct page_watch *watch, bool has_run, address_vector *greenlets);
/* Whether another call could find more, though the process has not run. */
static inline bool greenlet_pages_pending(const struct page_watch *watch) {
    return watch->turns_left || watch->are_segments_stale;
}
void greenlet_pages_free(struct page_watch *watch);
