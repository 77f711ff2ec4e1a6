/* Finds the greenlets of a process that runs on, and where each is suspended. One thread owns all that is passed in. */
#pragma once

#include "walk/asyncio.h"

#define GC_LISTS 4 /* three generations, and what gc.freeze() has set aside */
#define LIST_MARKS 64
#define TRAIL_NODES 64

/* What is remembered of one of the garbage collector's lists. */
struct gc_list {
    uint64_t head, tail, collections;
    struct link {
        uint64_t node, previous;
    } marks[LIST_MARKS]; /* all that was before one of these has been seen */
    size_t mark_count;
    uint64_t trail[TRAIL_NODES], depth; /* the last nodes of an unfinished search, and how many it has passed */
};

struct gc_watch {
    uint64_t interpreter, collecting, long_lived;
    struct gc_list lists[GC_LISTS];
};

typedef VECTOR(struct gc_watch) gc_watch_vector;

/* greenlet_list.c: adds the greenlets that are new since the last call with these `watches`, and perhaps others.
 * False if some may be missing yet: a large heap takes several calls. For a build with a GIL; none before 3.8. */
bool greenlets_list(struct heap *heap, uint64_t runtime, gc_watch_vector *watches, address_vector *greenlets);

/* greenlet_chain.c: the part of chain_read that is for a greenlet. */
void greenlet_read(struct heap *heap, uint64_t greenlet, struct await_chain *chain);
/* The frame object at which a greenlet is suspended, or 0. */
uint64_t greenlet_top_frame(struct heap *heap, uint64_t greenlet);
