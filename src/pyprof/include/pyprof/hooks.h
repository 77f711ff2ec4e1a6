/* Starts and ends spans. An open span is a record in its thread's lane or, if asynchronous, in a seat; when it
 * ends it is copied to the thread's chunk, and only then taken away, so that no reader can miss it.
 *
 * Rules: those of state.h. Only the copy of these functions that join.h chose ever runs.
 */
#ifndef PYPROF_HOOKS_H
#define PYPROF_HOOKS_H

#include "state.h"

static inline size_t pyprof_size_of_(const pyprof_label_ *label) {
    return (sizeof(pyprof_record_) + label->name_bytes + label->category_bytes + label->args_bytes + 7) & ~(size_t)7;
}

/* For a short name, a call of memcpy would cost as much as all the rest. */
static inline void pyprof_copy_name_(char *to, const char *from, size_t size_bytes) {
    if (size_bytes >= 4 && size_bytes <= 8) {
        memcpy(to, from, 4);
        memcpy(to + size_bytes - 4, from + size_bytes - 4, 4);
    } else if (size_bytes > 8 && size_bytes <= 16) {
        memcpy(to, from, 8);
        memcpy(to + size_bytes - 8, from + size_bytes - 8, 8);
    } else {
        memcpy(to, from, size_bytes);
    }
}

PYPROF_HOT_ void pyprof_fill_(pyprof_record_ *record, const pyprof_label_ *label, int kind, int tid) {
    size_t size_bytes = pyprof_size_of_(label);
    char *text = (char *)(record + 1);
    record->kind = (uint8_t)kind;
    record->name_bytes = (uint8_t)label->name_bytes;
    record->category_bytes = (uint8_t)label->category_bytes;
    record->args_bytes = (uint16_t)label->args_bytes;
    record->size_bytes = (uint16_t)size_bytes;
    record->tid = tid;
    record->depth = 0;
    record->number = 0;
    pyprof_copy_name_(text, label->name, label->name_bytes);
    if (label->category_bytes) memcpy(text + label->name_bytes, label->category, label->category_bytes);
    if (label->args_bytes) memcpy(text + label->name_bytes + label->category_bytes, label->args, label->args_bytes);
}

PYPROF_HOT_ void pyprof_append_(pyprof_thread_ *self, const pyprof_record_ *record, int kind, int64_t end_ns) {
    size_t size_bytes = record->size_bytes;
    pyprof_chunk_ *chunk = self->chunk;
    uint64_t fill = chunk ? chunk->fill : 0;
    if (!chunk || (uint32_t)fill + size_bytes > sizeof chunk->words) {
        fill = 0;
        if (!(chunk = pyprof_next_chunk_(self))) {
            pyprof_drop_();
            return;
        }
    }
    pyprof_record_ *copy = (pyprof_record_ *)(chunk->words + (uint32_t)fill / 8);
    __builtin_prefetch((char *)copy + 512, 1);
    *copy = *record;
    for (size_t at = sizeof *record; at < size_bytes; at += 8) {
        memcpy((char *)copy + at, (const char *)record + at, 8);
        __asm__("" : "+r"(at)); /* Otherwise gcc makes this loop a slow `rep movs`. */
    }
    copy->kind = (uint8_t)kind;
    copy->end_ns = chunk->last_ns = end_ns;
    PYPROF_STORE_(&chunk->fill, fill + ((uint64_t)1 << 32) + size_bytes);
}

static inline pyprof_record_ *pyprof_record_of_(pyprof_link_ *link) { return (pyprof_record_ *)(link + 1); }

static inline pyprof_link_ *pyprof_below_(pyprof_link_ *link) {
    uint64_t below_bytes = link->below_bytes;
    return below_bytes ? (pyprof_link_ *)((uintptr_t)link - below_bytes) : NULL;
}

static inline pyprof_link_ *pyprof_innermost_(pyprof_thread_ *self, uint64_t scope) {
    pyprof_link_ *link = self->top;
    while (link && link->scope != scope) link = pyprof_below_(link);
    return link;
}

/* The end of a recursive use that was left out must not end the use around it. */
PYPROF_COLD_ void pyprof_leave_out_(pyprof_thread_ *self, uint64_t scope) {
    pyprof_link_ *link = scope ? pyprof_innermost_(self, scope) : NULL;
    if (link) link->unrecorded++;
}

static inline void pyprof_start_(const pyprof_label_ *label, uint64_t scope) {
    pyprof_thread_ *self = pyprof_enter_();
    if (!self) {
        if (label) pyprof_drop_();
        return;
    }
    self->depth += !scope;
    if (label) {
        size_t size_bytes = sizeof(pyprof_link_) + pyprof_size_of_(label);
        uint64_t used_bytes = self->lane || pyprof_take_lane_(self) ? self->lane->used_bytes : UINT32_MAX;
        if (used_bytes + size_bytes <= sizeof self->lane->words) {
            pyprof_link_ *link = (pyprof_link_ *)(self->lane->words + used_bytes / 8);
            pyprof_record_ *record = pyprof_record_of_(link);
            link->scope = scope;
            link->below_bytes = self->top ? (uint32_t)((uintptr_t)link - (uintptr_t)self->top) : 0;
            link->unrecorded = 0;
            pyprof_fill_(record, label, PYPROF_KIND_SPAN, self->tid);
            record->depth = self->depth;
            self->top = link;
            record->start_ns = pyprof_now_ns_();
            PYPROF_STORE_(&self->lane->used_bytes, used_bytes + size_bytes);
        } else {
            pyprof_drop_();
            pyprof_leave_out_(self, scope);
        }
    } else if (scope) {
        pyprof_leave_out_(self, scope);
    }
    pyprof_exit_(self);
}

PYPROF_HOT_ void pyprof_pop_(pyprof_thread_ *self, int kind, int64_t end_ns) {
    pyprof_link_ *link = self->top;
    pyprof_record_ *record = pyprof_record_of_(link);
    pyprof_append_(self, record, kind, end_ns);
    PYPROF_STORE_(&self->lane->used_bytes, (uintptr_t)link - (uintptr_t)self->lane->words);
    PYPROF_STORE_(&self->lane->version, self->lane->version + 2);
    PYPROF_BEFORE_WRITING_();
    if ((self->top = pyprof_below_(link))) pyprof_record_of_(self->top)->number += end_ns - record->start_ns;
}

/* A span that ends before one that began inside it does not nest: it becomes asynchronous. */
PYPROF_COLD_ void pyprof_pull_out_(pyprof_thread_ *self, pyprof_link_ *link, int64_t end_ns) {
    pyprof_lane_ *lane = self->lane;
    pyprof_link_ *below = pyprof_below_(link);
    pyprof_record_ *record = pyprof_record_of_(link);
    size_t size_bytes = sizeof *link + record->size_bytes;
    uintptr_t rest = (uintptr_t)link + size_bytes, end = (uintptr_t)lane->words + lane->used_bytes;
    if (rest > end) return;
    pyprof_append_(self, record, PYPROF_KIND_ASYNC, end_ns);
    PYPROF_STORE_(&lane->version, lane->version + 1);
    PYPROF_BEFORE_WRITING_();
    if (below) pyprof_record_of_(below)->number += record->number;
    ((pyprof_link_ *)rest)->below_bytes = link->below_bytes;
    memmove(link, (void *)rest, end - rest);
    self->top = (pyprof_link_ *)((uintptr_t)self->top - size_bytes);
    PYPROF_STORE_(&lane->used_bytes, end - size_bytes - (uintptr_t)lane->words);
    PYPROF_STORE_(&lane->version, lane->version + 1);
}

PYPROF_HOT_ void pyprof_close_(pyprof_thread_ *self, pyprof_link_ *link) {
    if (link == self->top) pyprof_pop_(self, PYPROF_KIND_SPAN, pyprof_now_ns_());
    else pyprof_pull_out_(self, link, pyprof_now_ns_());
}

static inline void pyprof_unmatched_(int asynchronous) {
    pyprof_core_t_ *core = &pyprof_own_;
    int64_t excused = asynchronous ? PYPROF_LOAD_(&core->named_unrecorded) : 0;
    while (excused > 0)
        if (PYPROF_SWAP_(&core->named_unrecorded, &excused, excused - 1)) return;
    pyprof_thread_ *self = pyprof_enter_();
    if (!self) return;
    int error = errno, never = 0;
    pyprof_region_ *region = pyprof_need_region_();
    if (region) PYPROF_ADD_(&region->unmatched_stops, 1);
    if (PYPROF_SWAP_(&core->warned[asynchronous], &never, 1))
        pyprof_warn_(asynchronous ? "pyprof: async_stop() named no open span. Such calls are ignored, and counted.\n"
                                  : "pyprof: stop() without start(). Such calls are ignored, and counted.\n");
    errno = error;
    pyprof_exit_(self);
}

static inline void pyprof_stop_(void) {
    pyprof_thread_ *self = pyprof_enter_();
    if (!self) return;
    uint32_t depth = self->depth;
    if (depth) {
        pyprof_link_ *link = pyprof_innermost_(self, 0);
        if (link && pyprof_record_of_(link)->depth == depth) pyprof_close_(self, link);
        self->depth = depth - 1;
    }
    pyprof_exit_(self);
    if (!depth) pyprof_unmatched_(0);
}

/* Returns whether this thread had the scope open. `with_starts`: an exception skipped the stop() calls inside it. */
static inline int pyprof_leave_(uint64_t scope, int with_starts) {
    pyprof_thread_ *self = pyprof_enter_();
    if (!self) return 0;
    pyprof_link_ *link = pyprof_innermost_(self, scope);
    if (link && __builtin_expect(link->unrecorded, 0)) {
        link->unrecorded--;
        pyprof_exit_(self);
        return 1;
    }
    if (link && with_starts) {
        while (self->top && self->top != link && !self->top->scope) pyprof_close_(self, self->top);
        uint32_t depth = pyprof_record_of_(link)->depth;
        if (self->top == link && depth < self->depth) self->depth = depth;
    }
    if (link && self->top) pyprof_close_(self, link);
    pyprof_exit_(self);
    return link != NULL;
}

static inline int pyprof_async_start_(const pyprof_label_ *label, uint64_t key, uint64_t tag) {
    pyprof_thread_ *self = pyprof_enter_();
    pyprof_region_ *region = self && (self->lane || pyprof_take_lane_(self)) ? pyprof_own_.region : NULL;
    int seated = 0;
    for (uint64_t index = 0; region && !seated && index < PYPROF_SEATS_; index++) {
        uint64_t vacant = 0;
        if (PYPROF_LOAD_(&region->keys[index]) || !PYPROF_SWAP_(&region->keys[index], &vacant, 1)) continue;
        pyprof_raise_to_(&region->seats_used, index + 1);
        pyprof_seat_ *seat = &region->seats[index];
        pyprof_record_ *record = (pyprof_record_ *)seat->words;
        PYPROF_BEFORE_WRITING_();
        pyprof_fill_(record, label, PYPROF_KIND_ASYNC, self->tid);
        PYPROF_STORE_(&seat->tag, tag);
        PYPROF_STORE_(&record->start_ns, pyprof_now_ns_());
        PYPROF_STORE_(&seat->version, seat->version + 1);
        PYPROF_STORE_(&region->keys[index], key);
        seated = 1;
    }
    if (!seated) pyprof_drop_();
    if (self) pyprof_exit_(self);
    return seated;
}

/* Claims the oldest open span with this key and, unless that is 0, this tag. */
static inline uint64_t pyprof_claim_seat_(pyprof_region_ *region, uint64_t key, uint64_t tag) {
    for (;;) { /* It goes round again only when another thread has got on with its own. */
        uint64_t oldest = PYPROF_SEATS_, used = PYPROF_LOAD_(&region->seats_used), expected = key;
        int64_t oldest_ns = INT64_MAX;
        for (uint64_t index = 0; index < used; index++) {
            if (PYPROF_LOAD_(&region->keys[index]) != key) continue;
            pyprof_seat_ *seat = &region->seats[index];
            int64_t start_ns = PYPROF_LOAD_(&((pyprof_record_ *)seat->words)->start_ns);
            if (start_ns >= oldest_ns || (tag && PYPROF_LOAD_(&seat->tag) != tag)) continue;
            oldest = index;
            oldest_ns = start_ns;
        }
        if (oldest == PYPROF_SEATS_ || PYPROF_SWAP_(&region->keys[oldest], &expected, 1)) return oldest;
    }
}

/* Returns whether there was such a span. A thread that cannot write it down still ends it. */
static inline int pyprof_async_stop_(uint64_t key, uint64_t tag) {
    pyprof_thread_ *self = pyprof_enter_(); /* first: until then, a handler that forks takes the memory away */
    pyprof_region_ *region = PYPROF_LOAD_(&pyprof_own_.region);
    uint64_t index = region ? pyprof_claim_seat_(region, key, tag) : (uint64_t)PYPROF_SEATS_;
    if (index < PYPROF_SEATS_) {
        pyprof_seat_ *seat = &region->seats[index];
        pyprof_record_ *record = (pyprof_record_ *)seat->words;
        int64_t end_ns = pyprof_now_ns_();
        if (self && (self->lane || pyprof_take_lane_(self))) pyprof_append_(self, record, PYPROF_KIND_ASYNC, end_ns);
        else pyprof_drop_();
        PYPROF_STORE_(&seat->version, seat->version + 1);
        PYPROF_STORE_(&region->keys[index], 0);
    }
    if (self) pyprof_exit_(self);
    return index < PYPROF_SEATS_;
}

static inline void pyprof_point_(const pyprof_label_ *label, int kind, double value) {
    pyprof_thread_ *self = pyprof_enter_();
    if (self && (self->lane || pyprof_take_lane_(self))) {
        pyprof_record_ record[PYPROF_RECORD_BYTES_ / sizeof(pyprof_record_)];
        memset(record, 0, pyprof_size_of_(label));
        pyprof_fill_(record, label, kind, self->tid);
        memcpy(&record->number, &value, sizeof value);
        record->start_ns = pyprof_now_ns_();
        pyprof_append_(self, record, kind, record->start_ns);
    } else {
        pyprof_drop_();
    }
    if (self) pyprof_exit_(self);
}

/* What the thread leaves open is kept as open. A later destructor that makes spans takes a lane again. */
static inline void pyprof_thread_ends_(void *unused) {
    (void)unused;
    pyprof_thread_ *self = pyprof_enter_();
    if (!self) return;
    pyprof_region_ *region = PYPROF_LOAD_(&pyprof_own_.region);
    pyprof_lane_ *lane = self->lane;
    if (lane) {
        int64_t now_ns = pyprof_now_ns_();
        while (self->top) pyprof_pop_(self, (int)PYPROF_KIND_SPAN | PYPROF_OPEN_, now_ns);
        lane->chunk = self->chunk ? (uint64_t)(self->chunk - pyprof_chunk_at_(region, 0)) : 0;
        lane->chunk_state = pyprof_release_chunk_(self);
        self->lane = NULL;
        PYPROF_STORE_(&region->lane_taken[lane - region->lanes], 0);
    }
    pyprof_exit_(self);
}

#endif
