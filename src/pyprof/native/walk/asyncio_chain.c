/* From a task to its coroutine, and from each suspended frame to what it awaits, which is on top of its stack.
 * One reading may mix two moments: the caller compares two. Allocates while its vector grows; takes no lock. */
#include "walk/asyncio.h"

#include <inttypes.h>
#include <stdio.h>

#include "walk/greenlet_objects.h"

#define STACK_REFERENCE_TAGS 3ull
#define FRAME_STACK_TOP 64
#define CACHED_CODE_BYTES (4u << 20)

/* By version from 3.11, from the headers and _asyncio's DWARF. Offsets count from the end of an object's header;
 * those of a task are published from 3.14. Before 3.13 one state stands for both `yield` and `await`. */
static const struct version {
    uint8_t task_coroutine, task_name, generator_state, generator_frame;
    int8_t created, yielded, last_awaiting, executing;
    uint8_t awaited_depth;
} versions[] = {
    {120, 128, 59, 64, -2, -1, -1, 0, 1},
    {120, 128, 51, 56, -2, -1, -1, 0, 1},
    {104, 112, 51, 56, -3, -2, -1, 0, 1},
    {0, 0, 51, 56, -3, -2, -1, 0, 1},
    {0, 0, 51, 56, 0, 1, 3, 4, 2},
};

static const struct version *version_of(const struct heap *heap) { return &versions[heap->layout->minor - 11]; }

static int8_t state_of(struct heap *heap, uint64_t generator) {
    int8_t state;
    uint64_t address = fields_of(heap, generator) + version_of(heap)->generator_state;
    return heap_read(heap, address, &state, 1) ? state : INT8_MAX;
}

/* Before 3.13 the argument of the RESUME that comes next tells. */
static bool is_awaiting(struct heap *heap, int8_t state, uint64_t instruction) {
    const struct version *version = version_of(heap);
    uint8_t argument;
    if (heap->layout->minor >= 13) return state > version->yielded;
    return state == version->yielded && heap_read(heap, instruction + 3, &argument, 1) && argument >= 2;
}

static uint64_t awaited_by(struct heap *heap, uint64_t frame, const uint8_t *bytes) {
    const uint8_t *field = bytes + FRAME_STACK_TOP; /* an index, and from 3.14 a pointer */
    uint64_t top = heap->layout->minor >= 14 ? load64(field) : frame + heap->layout->frame_size + 8ull * load32(field);
    return heap_word(heap, top - 8 * version_of(heap)->awaited_depth) & ~STACK_REFERENCE_TAGS;
}

struct awaiting chain_frame_of(const struct python_layout *layout, uint64_t address, const uint8_t *frame) {
    return (struct awaiting){load64(frame + layout->frame_code) & ~STACK_REFERENCE_TAGS,
                             load64(frame + layout->frame_instruction),
                             layout->frame_copy ? load32(frame + layout->frame_copy) : 0, address};
}

/* The code's header is part of the signature, since other code can come to have its address. */
bool chain_add_frame(struct heap *heap, struct awaiting frame, struct await_chain *chain) {
    const struct python_layout *layout = heap->layout;
    uint8_t header[CODE_HEADER_BYTES];
    size_t size = layout->code_lines + 8 - code_fixed_start(layout);
    if (!heap_read(heap, frame.code + code_fixed_start(layout), header, size)) return false;
    chain->signature = hash_bytes(chain->signature ^ frame.instruction, header, size);
    PUSH(&chain->frames, frame);
    return true;
}

/* False unless the generator is suspended. Sets `awaited` to 0 if it is not at an await. */
static bool read_generator(struct heap *heap, uint64_t generator, bool must_have_started, struct awaiting *where,
                           uint64_t *awaited) {
    const struct python_layout *layout = heap->layout;
    if (layout->has_frame_objects)
        return frame_objects_generator(heap, generator, where, awaited) == TASK_SUSPENDED &&
               !(must_have_started && (int64_t)where->instruction < 0);
    const struct version *version = version_of(heap);
    uint8_t bytes[256];
    uint64_t frame = fields_of(heap, generator) + version->generator_frame;
    int8_t state = state_of(heap, generator);
    if (state < (must_have_started ? version->yielded : version->created) || state > version->last_awaiting ||
        !heap_read(heap, frame, bytes, MAX(layout->frame_size, FRAME_STACK_TOP + 8)))
        return false;
    *where = chain_frame_of(layout, frame, bytes);
    bool awaits = is_awaiting(heap, state, where->instruction);
    *awaited = awaits ? awaited_by(heap, frame, bytes) : 0;
    return !awaits || *awaited;
}

static bool follow(struct heap *heap, uint64_t object, struct await_chain *chain) {
    for (int step = 0; step < MAX_PYTHON_FRAMES; step++) {
        enum object_kind kind = object_kind(heap, object);
        if (kind == OBJECT_WRAPPER) {
            object = heap_word(heap, fields_of(heap, object));
            continue;
        }
        if (kind != OBJECT_GENERATOR) return kind != OBJECT_UNREADABLE && chain->frames.count;
        struct awaiting where;
        if (!read_generator(heap, object, step > 0, &where, &object) || !chain_add_frame(heap, where, chain)) return false;
        if (!object) return true;
    }
    return false;
}

/* 3.7 has no names. From 3.12 a default name stays a number until someone asks for it. */
static bool read_name(struct heap *heap, uint64_t name, struct short_text *text) {
    if (heap->layout->minor == 7) return *text = (struct short_text){1, 4, .bytes = "Task"}, true;
    uint64_t number;
    if (!int_read(heap, name, &number)) return string_read(heap, name, text);
    text->size = sprintf((char *)text->bytes, "Task-%" PRIu64, number);
    text->width = 1;
    text->cut = text->is_bytes = false;
    return true;
}

struct task_fields {
    uint64_t coroutine, name;
    bool awaits_future;
    uint64_t context_field;
};

static struct task_fields read_fields(struct heap *heap, uint64_t coroutine, uint64_t name) {
    return (struct task_fields){heap_word(heap, coroutine), heap_word(heap, name), heap_word(heap, coroutine - 8), name + 8};
}

static struct task_fields read_native(struct heap *heap, const struct asyncio_offsets *offsets, uint64_t task) {
    if (heap->layout->has_frame_objects) {
        uint64_t coroutine = frame_objects_task_coroutine(heap, task);
        return read_fields(heap, coroutine, coroutine + 8);
    }
    const struct version *version = version_of(heap);
    uint64_t fields = fields_of(heap, task);
    if (!version->task_name && !offsets->task_name) return (struct task_fields){0};
    uint64_t coroutine = version->task_name ? fields + version->task_coroutine : task + offsets->task_coroutine;
    uint64_t name = version->task_name ? fields + version->task_name : task + offsets->task_name;
    return read_fields(heap, coroutine, name);
}

static struct task_fields read_instance(struct heap *heap, uint64_t task) {
    return (struct task_fields){object_attribute(heap, task, "_coro"), object_attribute(heap, task, "_name"), false, 0};
}

/* A coroutine that is not CPython's own, as Cython's, has no state to read: its task says if it waits. */
static enum task_state task_state(struct heap *heap, const struct task_fields *fields) {
    if (!fields->coroutine) return TASK_GONE;
    if (object_kind(heap, fields->coroutine) != OBJECT_GENERATOR)
        return fields->awaits_future ? TASK_SUSPENDED : TASK_GONE;
    if (heap->layout->has_frame_objects)
        return frame_objects_generator(heap, fields->coroutine, &(struct awaiting){0}, &(uint64_t){0});
    int8_t state = state_of(heap, fields->coroutine), executing = version_of(heap)->executing;
    return state < executing ? TASK_SUSPENDED : state == executing ? TASK_RUNNING : TASK_GONE;
}

void chain_give_up(struct await_chain *chain) {
    chain->state = TASK_UNREAD;
    chain->frames.count = 0;
    chain->signature = hash_mix(chain->name_hash);
}

void chain_read(struct heap *heap, const struct asyncio_offsets *offsets, uint64_t task, struct await_chain *chain) {
    enum object_kind kind = object_kind(heap, task);
    if (kind == OBJECT_GREENLET) return greenlet_read(heap, task, chain);
    struct task_fields fields = {0};
    if (kind == OBJECT_TASK) fields = read_native(heap, offsets, task);
    if (kind == OBJECT_INSTANCE) fields = read_instance(heap, task);
    chain->is_native = kind == OBJECT_TASK;
    chain->loop = chain->is_native ? heap_word(heap, fields_of(heap, task)) : 0;
    chain->context_field = fields.context_field;
    chain->frames.count = chain->signature = 0;
    if ((chain->state = task_state(heap, &fields)) == TASK_GONE) return;

    bool is_named = read_name(heap, fields.name, &chain->name);
    if (!is_named) chain->name = (struct short_text){0};
    chain->name_hash = hash_bytes(2 * chain->name.width + chain->name.cut, chain->name.bytes, chain->name.size);
    if (chain->state == TASK_RUNNING) return;
    chain->signature = chain->name_hash;
    if (!is_named || !follow(heap, fields.coroutine, chain)) chain_give_up(chain);
}

bool chain_resolve(const struct await_chain *chain, const struct heap *heap, struct python_walker *walker) {
    uint64_t serial = heap->serial;
    if (walker->codes.count > walker->max_cached || walker->code_bytes > CACHED_CODE_BYTES) python_forget_codes(walker);
    walker->frames.count = walker->raw.count = 0;
    walker->walks++;
    for (size_t i = chain->frames.count; i--;) {
        const struct awaiting *frame = &chain->frames.items[i];
        PUSH(&walker->raw, (struct raw_frame){.known = python_known_code(walker, serial, frame->code),
                                              .instruction = frame->instruction, .copy = frame->copy});
    }
    return python_resolve(walker, heap->layout, heap->tid);
}
