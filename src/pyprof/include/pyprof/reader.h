/* Copies records out of a process's spans while it goes on writing: for a snapshot, and for a recorder.
 *
 * Rules: the memory is untrusted, and is never written. Every count read from it is bounded, and a record is
 * checked only after it has been copied. One thread at a time uses a reader. It allocates.
 */
#ifndef PYPROF_READER_H
#define PYPROF_READER_H

#include <stdlib.h>
#include <string.h>

#include "layout.h"

typedef struct {
    uint64_t lap, bytes; /* how far the chunk has been read */
    uint64_t records;    /* read or missed, in all its laps */
} pyprof_cursor_;

typedef struct {
    const pyprof_region_ *region;
    uint64_t chunks;
    pyprof_cursor_ *cursors; /* by chunk */
    uint64_t next_chunk, dropped, unmatched_stops; /* as of the last reading */
    int64_t caught_up_ns, read_ns;                 /* when it last had nothing left to read, and last read */
} pyprof_reader_;

typedef struct {
    char *records; /* the caller frees it */
    size_t size_bytes, room_bytes;
    pyprof_gap overwritten, dropped;
    uint64_t unmatched_stops;
    int more; /* there is more than this reading got */
    int damaged, no_memory;
} pyprof_reading_;

enum { PYPROF_LANE_TRIES_ = 100 };

/* Room for one more block, or NULL. */
static inline char *pyprof_room_(pyprof_reading_ *out) {
    if (out->size_bytes + PYPROF_BLOCK_BYTES_ > out->room_bytes) {
        size_t room_bytes = 2 * out->room_bytes + PYPROF_BLOCK_BYTES_;
        char *records = (char *)realloc(out->records, room_bytes);
        if (!records) return out->no_memory = 1, (char *)NULL;
        out->records = records;
        out->room_bytes = room_bytes;
    }
    return out->records + out->size_bytes;
}

static inline int pyprof_is_sound_(const pyprof_record_ *record, size_t left_bytes) {
    return left_bytes >= sizeof *record && record->size_bytes <= left_bytes && record->size_bytes % 8 == 0 &&
           sizeof *record + record->name_bytes + record->category_bytes + record->args_bytes <= record->size_bytes &&
           (record->kind & ~PYPROF_OPEN_) <= PYPROF_KIND_COUNTER && record->start_ns >= 0;
}

/* Keeps the open spans that were just copied, each after `link_bytes`, as they stand at `now_ns`. */
static inline void pyprof_keep_open_(pyprof_reading_ *out, size_t size_bytes, size_t link_bytes, int64_t now_ns) {
    pyprof_record_ *outer = NULL;
    for (size_t at = out->size_bytes, end = at + size_bytes; at + link_bytes < end;) {
        pyprof_record_ *record = (pyprof_record_ *)(void *)(out->records + (at += link_bytes));
        if (!pyprof_is_sound_(record, end - at)) {
            out->damaged = 1;
            return;
        }
        size_t record_bytes = record->size_bytes;
        record->kind |= PYPROF_OPEN_;
        record->end_ns = record->start_ns > now_ns ? record->start_ns : now_ns;
        if (outer) outer->number = (int64_t)((uint64_t)outer->number + (uint64_t)(record->end_ns - record->start_ns));
        outer = (pyprof_record_ *)memmove(out->records + out->size_bytes, record, record_bytes);
        out->size_bytes += record_bytes;
        at += record_bytes;
    }
}

/* How much of a copy of a lane is still the same, but for the time that its spans have spent in others. */
static inline size_t pyprof_unchanged_bytes_(const char *copy, const char *live, size_t size_bytes) {
    size_t at = 0, text = sizeof(pyprof_link_) + sizeof(pyprof_record_);
    while (at + text <= size_bytes) {
        const pyprof_record_ *record = (const pyprof_record_ *)(const void *)(copy + at + sizeof(pyprof_link_));
        size_t end = at + sizeof(pyprof_link_) + record->size_bytes;
        if (!pyprof_is_sound_(record, size_bytes - at - sizeof(pyprof_link_)) ||
            memcmp(copy + at, live + at, text - sizeof record->number) ||
            memcmp(copy + at + text, live + at + text, end - at - text))
            break;
        at = end;
    }
    return at;
}

static inline void pyprof_read_lane_(const pyprof_lane_ *lane, pyprof_reading_ *out, int64_t now_ns) {
    char *room = pyprof_room_(out);
    if (!room) return;
    size_t size_bytes = 0;
    int steady = 0;
    for (int tries = 0; !steady && tries < PYPROF_LANE_TRIES_; tries++) {
        uint64_t version = PYPROF_LOAD_(&lane->version);
        size_bytes = pyprof_least_(PYPROF_LOAD_(&lane->used_bytes), sizeof lane->words);
        memcpy(room, lane->words, size_bytes);
        PYPROF_AFTER_READING_();
        steady = version % 2 == 0 && version == PYPROF_LOAD_(&lane->version);
    }
    /* A thread that is never still is ending its innermost spans all the time. The outer ones stand. */
    if (!steady) size_bytes = pyprof_unchanged_bytes_(room, (const char *)lane->words, size_bytes);
    pyprof_keep_open_(out, size_bytes, sizeof(pyprof_link_), now_ns);
}

/* Read these before the finished ones. A span that ends meanwhile is then in both, and not in neither. */
static inline void pyprof_read_open_(const pyprof_region_ *region, pyprof_reading_ *out, int64_t now_ns) {
    uint64_t lanes = pyprof_least_(PYPROF_LOAD_(&region->lanes_used), PYPROF_LANES_);
    for (uint64_t index = 0; index < lanes; index++) pyprof_read_lane_(&region->lanes[index], out, now_ns);
    uint64_t seats = pyprof_least_(PYPROF_LOAD_(&region->seats_used), PYPROF_SEATS_);
    for (uint64_t index = 0; index < seats; index++) {
        const pyprof_seat_ *seat = &region->seats[index];
        uint64_t version = PYPROF_LOAD_(&seat->version);
        char *room = version % 2 ? pyprof_room_(out) : NULL;
        if (!room) continue;
        size_t size_bytes = PYPROF_LOAD_(&((const pyprof_record_ *)seat->words)->size_bytes);
        memcpy(room, seat->words, size_bytes = pyprof_least_(size_bytes, sizeof seat->words));
        PYPROF_AFTER_READING_();
        if (version == PYPROF_LOAD_(&seat->version)) pyprof_keep_open_(out, size_bytes, 0, now_ns);
    }
}

static inline void pyprof_keep_finished_(pyprof_reading_ *out, size_t size_bytes) {
    for (size_t end = out->size_bytes + size_bytes; out->size_bytes < end;) {
        const pyprof_record_ *record = (const pyprof_record_ *)(void *)(out->records + out->size_bytes);
        if (!pyprof_is_sound_(record, end - out->size_bytes) || record->end_ns < record->start_ns) {
            out->damaged = 1;
            return;
        }
        out->size_bytes += record->size_bytes;
    }
}

/* Moves the cursor to the chunk's end. What ended before `since_ns` is passed over, a chunk at a time. */
static inline void pyprof_read_chunk_(const pyprof_chunk_ *chunk, pyprof_cursor_ *cursor, pyprof_reading_ *out,
                                      int64_t since_ns) {
    for (int tries = 0; tries < 4; tries++) {
        uint64_t state = PYPROF_LOAD_(&chunk->state), lap = state / PYPROF_LAP_;
        uint64_t earlier = PYPROF_LOAD_(&chunk->earlier), fill = PYPROF_LOAD_(&chunk->fill);
        int64_t until_ns = PYPROF_LOAD_(&chunk->earlier_until_ns);
        uint64_t from = lap == cursor->lap ? cursor->bytes : 0, to = pyprof_least_((uint32_t)fill, sizeof chunk->words);
        size_t size_bytes = to > from && PYPROF_LOAD_(&chunk->last_ns) >= since_ns ? to - from : 0;
        char *room = size_bytes ? pyprof_room_(out) : NULL;
        if (size_bytes && !room) return;
        if (room) memcpy(room, (const char *)chunk->words + from, size_bytes);
        PYPROF_AFTER_READING_();
        if (state & PYPROF_CHANGING_ || PYPROF_LOAD_(&chunk->state) / PYPROF_LAP_ != lap) continue;
        if (earlier > cursor->records && until_ns >= since_ns) {
            out->overwritten.events += earlier - cursor->records;
            if (until_ns > out->overwritten.end_ns) out->overwritten.end_ns = until_ns;
        }
        pyprof_keep_finished_(out, size_bytes);
        cursor->lap = lap;
        cursor->bytes = to;
        cursor->records = earlier + (fill >> 32);
        return;
    }
}

/* Each thread can have one chunk that has a ticket and is still blank. With more, the count of tickets is false.
 * Going on would give every page of the file memory, at the reader's expense. */
static inline int pyprof_is_past_use_(const pyprof_region_ *region, uint64_t index, uint64_t *blanks) {
    return !PYPROF_LOAD_(&pyprof_chunk_at_(region, index)->state) && ++*blanks > PYPROF_LANES_;
}

/* Reads what is new, until it has about `most_bytes`. The next call goes on from there. */
static inline void pyprof_read_finished_(pyprof_reader_ *reader, pyprof_reading_ *out, int64_t since_ns,
                                         size_t most_bytes, int64_t now_ns) {
    const pyprof_region_ *region = reader->region;
    uint64_t used = pyprof_least_(PYPROF_LOAD_(&region->tickets), reader->chunks), left = used;
    for (uint64_t blanks = 0; left && out->size_bytes < most_bytes; left--) {
        uint64_t index = reader->next_chunk % used;
        if (pyprof_is_past_use_(region, index, &blanks)) {
            out->damaged = 1;
            left = reader->next_chunk = 0;
            break;
        }
        pyprof_read_chunk_(pyprof_chunk_at_(region, index), &reader->cursors[index], out, since_ns);
        reader->next_chunk = index + 1;
    }
    out->more = left > 0;
    out->overwritten.start_ns = reader->caught_up_ns;
    if (out->overwritten.end_ns < reader->caught_up_ns) out->overwritten.start_ns = out->overwritten.end_ns;
    if (!out->more) reader->caught_up_ns = now_ns;

    uint64_t dropped = PYPROF_LOAD_(&region->dropped), unmatched_stops = PYPROF_LOAD_(&region->unmatched_stops);
    int64_t first_ns = PYPROF_LOAD_(&region->first_drop_ns), last_ns = PYPROF_LOAD_(&region->last_drop_ns);
    out->dropped.events = last_ns >= since_ns ? dropped - reader->dropped : 0;
    out->dropped.start_ns = first_ns > reader->read_ns ? first_ns : reader->read_ns;
    out->dropped.end_ns = last_ns > out->dropped.start_ns ? last_ns : out->dropped.start_ns;
    out->unmatched_stops = unmatched_stops - reader->unmatched_stops;
    reader->dropped = dropped;
    reader->unmatched_stops = unmatched_stops;
    reader->read_ns = now_ns;
}

#endif
