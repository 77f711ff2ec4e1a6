/* A thread walks its own stack, with the walker that the sampler uses from outside. */
#include <pthread.h>
#include <unistd.h>

#include "agent/core.h"
#include "agent/trails.h"
#include "walk/merge.h"

#define MAX_CODES 20000
#define CACHE_ENTRIES 8192
#define OWN_STACK_GAP_BYTES (16u << 20) /* a stack pointer this far below what is known may be on the same stack */
#define OTHER_STACK_BYTES (256u << 10)

/* What one walk needs. There are as many as there have been walks at once. */
struct walker {
    struct walker *next;
    atomic_bool is_busy;
    uint64_t objects_version, epoch;
    address_space space;
    struct unwinder unwinder;
    struct trails trails;
    mixed_stack stack;
    uint64_t known_pages[KNOWN_PAGES];
    struct cached {
        uint64_t hash;
        uint32_t id;
    } cache[CACHE_ENTRIES]; /* of locations and of whole stacks, to spare the lock */
    struct python_walker python;
};

static struct walker *_Atomic walkers;
static PER_THREAD struct walker *last_walker;
static PER_THREAD uint32_t last_span;
static PER_THREAD struct {
    uint64_t low, top;
} own_stack; /* the part of the thread's stack that is known to be readable */

extern void *__libc_stack_end;

static bool claim(struct walker *walker) {
    return !atomic_load_explicit(&walker->is_busy, memory_order_relaxed) &&
           !atomic_exchange_explicit(&walker->is_busy, true, memory_order_acquire);
}

static inline struct walker *walker_take(void) {
    struct walker *walker = last_walker;
    if (!walker || !claim(walker))
        for (walker = walkers; walker && !claim(walker);) walker = walker->next;
    if (!walker) {
        if (!(walker = own_map(sizeof *walker))) return NULL;
        walker->is_busy = true;
        walker->python.max_cached = MAX_CODES;
        walker->python.is_inside = true;
        walker->epoch = locations_epoch();
        walker->next = walkers;
        while (!atomic_compare_exchange_weak(&walkers, &walker->next, walker)) {}
    }
    uint64_t epoch = locations_epoch();
    if (walker->epoch != epoch) memset(walker->cache, 0, sizeof walker->cache);
    walker->epoch = epoch;
    return last_walker = walker;
}

static uint32_t walker_return(struct walker *walker, uint32_t result) {
    atomic_store_explicit(&walker->is_busy, false, memory_order_release);
    return result;
}

static const address_space *space_of(struct walker *walker) {
    if (walker->objects_version == objects_version) return &walker->space;
    trails_clear(&walker->trails);
    lock_take(&objects_lock);
    walker->objects_version = objects_version;
    space_clear(&walker->space);
    for (struct object *object = objects; object; object = object->next)
        space_map(&walker->space,
                  (struct mapping){object->library.start, object->library.end, object->library.bias, &object->image});
    lock_release(&objects_lock);
    return &walker->space;
}

static struct object *object_of(struct image *image) {
    return image ? (struct object *)((char *)image - offsetof(struct object, image)) : NULL;
}

static uint64_t key_of(const struct mixed_frame *frame) {
    const struct native_frame *native = frame->native;
    if (native) return hash_mix((native->image ? (uint64_t)native->image->id << 44 : 0) ^ native->address);
    return hash_mix(frame->python ? frame->python->code->identity + frame->python->offset : ~(uint64_t)frame->marker);
}

static uint32_t location_of(struct walker *walker, struct mixed_frame frame) {
    uint64_t hash = key_of(&frame);
    struct cached *cached = &walker->cache[hash % CACHE_ENTRIES];
    const struct native_frame *native = frame.native;
    if (cached->hash != hash || !cached->id)
        *cached = (struct cached){
            hash, native         ? location_of_native(object_of(native->image), native->address, native->function_start)
                  : frame.python ? location_of_python(frame.python->code, frame.python->offset)
                                 : location_of_marker(frame.marker)};
    return cached->id;
}

uint32_t location_native(const void *address) {
    struct walker *walker = walker_take();
    if (!walker) return 0;
    const struct mapping *mapping = space_find(space_of(walker), (uint64_t)address);
    struct native_frame frame = {mapping ? mapping->image : NULL, (uint64_t)address - (mapping ? mapping->bias : 0), 0, 0};
    struct cached *cached = &walker->cache[key_of(&(struct mixed_frame){.native = &frame}) % CACHE_ENTRIES];
    struct eh_function *function = &walker->unwinder.function;
    if (mapping && cached->hash != key_of(&(struct mixed_frame){.native = &frame}) &&
        eh_find(&frame.image->elf, &frame.image->unwind_index, frame.address, function))
        frame.function_start = function->start;
    return walker_return(walker, location_of(walker, (struct mixed_frame){.native = &frame}));
}

uint32_t location_caller(const void *return_address) { return location_native((const char *)return_address - 1); }

static uint32_t location_of_first(struct walker *walker, bool found) {
    const struct python_frame *first = walker->python.frames.items;
    return walker_return(
        walker, found && walker->python.frames.count ? location_of(walker, (struct mixed_frame){.python = first}) : 0);
}

uint32_t location_in_code(const void *code, const void *frame, int32_t offset) {
    const struct python *python = agent_python();
    struct walker *walker = python ? walker_take() : NULL;
    if (!walker) return 0;
    KEEP_ERRNO;
    memory_read_by(walker->known_pages);
    const struct python_layout *layout = &python->build.layout;
    uint64_t function = frame ? load64((const uint8_t *)frame + frame_function(layout)) : 0;
    return location_of_first(walker, python_read_code(&walker->python, layout, agent_tid(), (uint64_t)code, function, offset));
}

static enum python_result walk_python(struct walker *walker, bool is_called_by_python, const struct window *stack, size_t most) {
    const struct python *python = agent_python();
    walker->python.frames.count = 0;
    if (!python) return WALK_WHOLE;
    struct python_state state = {.runtime = {python->library->bias + python->build.runtime, &python->build.layout}};
    bool is_safe, is_known = python_state_here(is_called_by_python, &state.address, &is_safe);
    memory_read_by(is_safe ? walker->known_pages : NULL);
    walker->python.state = state;
    if (is_known) return state.address ? python_walk_state(&walker->python, &state, agent_tid(), stack, most) : WALK_WHOLE;
    return python_walk(&walker->python, &(struct python_process){0, 1, {state.runtime}, 0}, agent_tid(), stack, NULL);
}

uint32_t location_python(void) {
    struct walker *walker = agent_python() ? walker_take() : NULL;
    if (!walker) return 0;
    KEEP_ERRNO;
    return location_of_first(walker, walk_python(walker, true, &(struct window){0}, 1) != WALK_FAILED);
}

static uint64_t readable_until(uint64_t start, uint64_t end) {
    while (start < end && is_readable(start)) start += PAGE_BYTES;
    return MIN(start, end);
}

/* glibc keeps the descriptor of every thread but the first at the top of its stack. A coroutine or a signal handler may run elsewhere. */
static struct window stack_from(uint64_t pointer) {
    uint64_t page = pointer & -PAGE_BYTES;
    if (!own_stack.top) {
        bool is_first = (uint64_t)__libc_stack_end - pointer <= OWN_STACK_GAP_BYTES;
        own_stack.low = own_stack.top = is_first ? (uint64_t)__libc_stack_end : (uint64_t)pthread_self();
    }
    uint64_t end = own_stack.top;
    if (pointer < own_stack.low || pointer >= own_stack.top) {
        bool may_be_own = own_stack.low - page <= OWN_STACK_GAP_BYTES;
        end = readable_until(page, may_be_own ? own_stack.low : page + OTHER_STACK_BYTES);
        if (may_be_own && end == own_stack.low) own_stack.low = page, end = own_stack.top;
    }
    return (struct window){pointer, end > pointer ? end - pointer : 0, (const uint8_t *)pointer};
}

static bool is_own_stack(const struct window *stack) { return stack->address + stack->size == own_stack.top; }

static bool is_own(const struct mixed_frame *frame) {
    return frame->native && frame->native->image && object_of(frame->native->image)->is_agent;
}

static uint32_t number_stack(struct walker *walker) {
    mixed_stack *stack = &walker->stack;
    uint64_t hash = 0;
    for (size_t i = 0; i < stack->count; i++) hash = hash_mix(hash + key_of(&stack->items[i]));
    struct cached *cached = &walker->cache[hash % CACHE_ENTRIES];
    if (cached->hash == hash) return cached->id;
    uint32_t id = 0;
    for (size_t i = stack->count; i--;) {
        struct mixed_frame frame = stack->items[i];
        struct native_frame whole;
        if (is_own(&frame)) continue;
        /* The interpreter's frames are folded away, so a location for each instruction would only cost. */
        if (frame.native && frame.native->function_start && frame.native->image->is_interpreter)
            whole = *frame.native, whole.address = whole.function_start, frame.native = &whole;
        if (!(id = stack_extend(id, location_of(walker, frame)))) return 0;
    }
    *cached = (struct cached){hash, id};
    return id;
}

static uint32_t join_halves(struct walker *walker, const struct window *stack, enum unwound unwound, bool has_loop,
                            enum python_result result) {
    struct halves halves = {.stack_pointer = stack->address, .unwound = unwound};
    halves.native = walker->unwinder.frames.items;
    halves.native_count = walker->unwinder.frames.count;
    halves.python = walker->python.frames.items;
    halves.python_count = result == WALK_FAILED ? 0 : walker->python.frames.count;
    /* Frames that are nowhere on this thread's own stack are those of a thread that it has lent its state to. */
    bool saw_own_stack = halves.unwound == UNWOUND_WHOLE && is_own_stack(stack);
    if (!has_loop && saw_own_stack && halves.python_count && !window_at(stack, halves.python->anchor, 1))
        halves.python_count = 0;
    halves.python_too_deep = result == WALK_TOO_DEEP && halves.python_count;
    greenlet_cut(&halves, false);
    if (!merge(&halves, &walker->stack)) {
        /* Both halves are true, as they are this thread's, but their order is not known. */
        walker->stack.count = 0;
        for (size_t i = 0; i < halves.native_count && !runs_python(&halves.native[i], 1); i++)
            PUSH(&walker->stack, (struct mixed_frame){.native = &halves.native[i]});
        PUSH(&walker->stack, (struct mixed_frame){.marker = result == WALK_FAILED ? MARKER_UNREAD : MARKER_MISSING});
        for (size_t i = 0; i < halves.python_count; i++) PUSH(&walker->stack, (struct mixed_frame){.python = &halves.python[i]});
    }
    return number_stack(walker);
}

uint32_t span_of_last_stack(void) { return last_span; }

/* Straight after walk_python, which has chosen the thread state, and how memory may be read. */
static uint32_t owning_span(struct walker *walker, enum python_result result) {
    if (!process_makes_spans || !spans_owner_guide || result == WALK_FAILED || !walker->python.frames.count) return 0;
    return python_span(&walker->python, spans_owner_guide);
}

/* Stands for all that join_halves goes by, once the Python frames have been walked. */
static uint64_t key_of_halves(const struct walker *walker, const struct trail *trail, enum python_result result) {
    uint64_t hash = trail->hash + walker->objects_version * 4 + result;
    for (size_t i = 0; result != WALK_FAILED && i < walker->python.frames.count; i++) {
        const struct python_frame *frame = &walker->python.frames.items[i];
        hash = hash_mix(hash ^ frame->anchor) + hash_mix(frame->code->identity + frame->offset);
    }
    return hash;
}

uint32_t stack_at_call(const void *caller) {
    struct walker *walker = walker_take();
    if (!walker) return 0;
    KEEP_ERRNO;
    struct registers registers;
    registers_here(&registers);
    struct window stack = stack_from(registers.value[REGISTER_SP]);
    const address_space *space = space_of(walker);
    struct trailhead head = {&registers, &stack, caller};
    const struct trail *trail = trail_find(&walker->trails, &head);

    enum unwound unwound = trail ? UNWOUND_WHOLE : unwind(&walker->unwinder, space, registers, &stack);
    bool has_loop = trail ? trail->runs_python : runs_python(walker->unwinder.frames.items, walker->unwinder.frames.count);
    enum python_result result = walk_python(walker, has_loop, &stack, MAX_PYTHON_FRAMES);
    last_span = owning_span(walker, result);
    bool is_unwound = !trail;
    if (!trail && unwound == UNWOUND_WHOLE && is_own_stack(&stack)) trail = trail_keep(&walker->trails, &head, &walker->unwinder);
    if (!trail) return walker_return(walker, join_halves(walker, &stack, unwound, has_loop, result));

    uint64_t key = key_of_halves(walker, trail, result);
    struct cached *cached = &walker->cache[key % CACHE_ENTRIES];
    if (cached->hash != key || !cached->id) {
        if (!is_unwound) unwound = unwind(&walker->unwinder, space, registers, &stack);
        uint32_t id = join_halves(walker, &stack, unwound, has_loop, result);
        *cached = (struct cached){key, id};
    }
    return walker_return(walker, cached->id);
}
