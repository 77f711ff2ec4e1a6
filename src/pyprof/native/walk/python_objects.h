/* Reads Python objects from a process that runs on. Any of them may be freed meanwhile, so a pointer is only
 * followed once its object's type is known. A `struct heap` belongs to one thread; it allocates, and takes no lock. */
#pragma once

#include "walk/python_walk.h"

#define HEAP_PAGES 256

enum object_kind {
    OBJECT_UNREADABLE,
    OBJECT_OTHER,
    OBJECT_STRING,
    OBJECT_INT,
    OBJECT_DICT,
    OBJECT_SET,
    OBJECT_MODULE,
    OBJECT_WEAK_REFERENCE,
    OBJECT_INSTANCE,  /* of a class written in Python */
    OBJECT_GREENLET,  /* greenlet.greenlet, or a subclass */
    OBJECT_TASK,      /* _asyncio.Task, or a subclass */
    OBJECT_GENERATOR, /* or a coroutine, or an async generator: they are laid out alike */
    OBJECT_WRAPPER,   /* an awaitable whose first field is the one that does the work */
};

/* Objects lie close together, so whole pages are copied, and kept until `heap_refresh`. */
struct heap {
    pid_t tid;
    const struct python_layout *layout;
    /* /proc/PID/mem, or 0. Whoever goes through a whole heap must use it: process_vm_readv pins each page, and the
     * kernel then gives the process a copy of any that it shared with a fork. */
    int memory_file;
    uint64_t serial, epoch;
    struct table kinds; /* by (serial, address of a type) */
    uint64_t kinds_due_ns;
    struct heap_page {
        uint64_t address, epoch;
        uint8_t bytes[PAGE_BYTES];
    } pages[HEAP_PAGES];
};

void heap_begin(struct heap *heap, uint64_t serial, pid_t tid, const struct python_layout *layout);
/* Opens `memory_file`. If that fails, nothing can be read until it is closed. */
bool heap_open(struct heap *heap, pid_t tid);
/* The same, but where the file is refused the heap is read without it. */
void heap_try_to_open(struct heap *heap);
void heap_close(struct heap *heap);
static inline void heap_refresh(struct heap *heap) { heap->epoch++; }
bool heap_read(struct heap *heap, uint64_t address, void *into, size_t size);
/* 0 if it cannot be read. */
uint64_t heap_word(struct heap *heap, uint64_t address);

/* Where an object's own fields start. The header is longer in a free-threaded build. */
static inline uint64_t fields_of(const struct heap *heap, uint64_t object) {
    return object + heap->layout->object_length;
}

enum object_kind object_kind(struct heap *heap, uint64_t object);

/* The start of a str, in characters of `width` bytes. */
struct short_text {
    uint32_t width, size;
    bool cut;
    bool is_bytes; /* not characters: 2.7's str, or UTF-8 */
    uint8_t bytes[400];
};

#define SHORT_TEXT_UTF8_BYTES 404

bool string_read(struct heap *heap, uint64_t string, struct short_text *text);
/* Writes it with a terminator, and with an ellipsis if it is cut. */
void short_text_to_utf8(const struct short_text *text, char utf8[SHORT_TEXT_UTF8_BYTES]);
/* False unless it is an int that is not negative and fits. */
bool int_read(struct heap *heap, uint64_t object, uint64_t *value);

/* How far a dict has been searched. New keys go at its end, so a search can go on from there. */
struct bookmark {
    uint64_t keys, entries;
};

/* A dict's entries. Each value follows its key, unless the dict has its values apart. */
struct dict_entries {
    uint64_t first_key, count, stride;
};

/* frame_objects_tasks.c: of a dict's keys before 3.11. */
struct dict_entries frame_objects_entries(struct heap *heap, uint64_t keys);
/* The size of an instance of the built-in class of that full name, given one or an instance of a subclass. */
uint64_t base_size(struct heap *heap, uint64_t object, const char *base);
/* Without its module's. Empty if it cannot be read. */
void class_name(struct heap *heap, uint64_t object, char *name, size_t capacity);

/* These give 0 for what is not there, and for an object of the wrong kind. Keys are ASCII. */
uint64_t dict_find(struct heap *heap, uint64_t dict, const char *key, struct bookmark *bookmark);
struct bookmark dict_end(struct heap *heap, uint64_t dict);
uint64_t object_attribute(struct heap *heap, uint64_t object, const char *name);
/* An interpreter's sys.modules. */
uint64_t modules_of(struct heap *heap, uint64_t runtime, uint64_t interpreter);

/* For going through a dict, which may change meanwhile. What is no dict gives no items. */
struct dict_cursor {
    struct dict_entries entries;
    uint64_t values, next;
};

struct dict_cursor dict_begin(struct heap *heap, uint64_t dict);
bool dict_next(struct heap *heap, struct dict_cursor *cursor, uint64_t *key, uint64_t *value);
