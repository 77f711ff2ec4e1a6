/* Follows the chain of interpreter frames. The thread was stopped at an arbitrary instruction, so a chain
 * may be half made: one that does not add up fails. Allocates only while its vectors grow; takes no lock. */
#include "walk/python_walk.h"

#include "walk/frame_objects.h"

#define SUBINTERPRETER_CHECK_NS (20 * MS)
#define CACHED_BYTES_PER_ENTRY 512
#define YIELD_VALUE_3_11 86

struct chain {
    struct python_walker *walker;
    const struct python_layout *layout;
    const struct window *stack;
    uint64_t cframe;
    size_t most;
    size_t unanchored; /* the first entry of walker->raw that has no anchor yet */
};

static const uint8_t *bytes_at(struct chain *chain, uint64_t address, size_t size) {
    const uint8_t *bytes = window_at(chain->stack, address, size);
    return bytes ? bytes : memory_at(&chain->walker->memory, address, size);
}

static bool word_at(struct chain *chain, uint64_t address, uint64_t *word) {
    const uint8_t *bytes = bytes_at(chain, address, sizeof *word);
    if (bytes) *word = load64(bytes);
    return bytes;
}

/* Whether the cframe before this one was running `previous`. */
static bool leave_cframe(struct chain *chain, uint64_t previous) {
    uint64_t caller;
    return word_at(chain, chain->cframe + chain->layout->cframe_previous, &chain->cframe) &&
           word_at(chain, chain->cframe + chain->layout->cframe_frame, &caller) && caller == previous;
}

/* The frames so far were run by one call of the interpreter loop, which ends at `entry`. From 3.12 that
 * is a frame on the C stack. Before 3.13 the chain of cframes must tell the same story. */
static bool end_run(struct chain *chain, uint64_t entry, uint64_t previous) {
    const struct python_layout *layout = chain->layout;
    for (; chain->unanchored < chain->walker->raw.count; chain->unanchored++)
        chain->walker->raw.items[chain->unanchored].anchor = layout->cframe_previous ? chain->cframe : entry;
    return !layout->cframe_previous || leave_cframe(chain, previous);
}

/* In 3.11 a generator that passes a thrown exception on is in the chain, still marked as an entry, with no loop. */
static bool is_passing_throw(struct chain chain, uint64_t instruction, uint64_t previous) {
    const uint8_t *opcode = previous && !leave_cframe(&chain, previous) ? bytes_at(&chain, instruction, 1) : NULL;
    return opcode && *opcode == YIELD_VALUE_3_11;
}

static enum python_result follow(struct chain *chain, uint64_t serial, uint64_t frame) {
    struct python_walker *walker = chain->walker;
    const struct python_layout *layout = chain->layout;
    uint64_t landmark = 0; /* moved at each power of two, to catch a loop */
    for (size_t step = 1; frame; step++) {
        if (walker->frames.count + walker->raw.count == chain->most || step > 2 * MAX_PYTHON_FRAMES + 2) {
            end_run(chain, ANCHOR_UNKNOWN, 0);
            return WALK_TOO_DEEP;
        }
        const uint8_t *bytes = bytes_at(chain, frame, layout->frame_size);
        if (!bytes || frame == landmark) return WALK_FAILED;
        if (!(step & (step - 1))) landmark = frame;
        uint64_t previous = load64(bytes + layout->frame_previous);
        bool only_entry = !layout->frame_is_entry && bytes[layout->frame_owner] >= FIRST_ENTRY_OWNER;
        if (!only_entry) {
            uint64_t code = load64(bytes + layout->frame_code) & ~STACK_REFERENCE_TAGS;
            PUSH(&walker->raw, (struct raw_frame){.known = python_known_code(walker, serial, code),
                                                  .instruction = load64(bytes + layout->frame_instruction),
                                                  .function = load64(bytes + frame_function(layout)),
                                                  .copy = layout->frame_copy ? load32(bytes + layout->frame_copy) : 0});
            walker->raw.items[walker->raw.count - 1].object = frame;
        }
        bool is_entry = only_entry || (layout->frame_is_entry && bytes[layout->frame_is_entry]);
        if (is_entry && layout->frame_is_entry && bytes[layout->frame_owner] == OWNED_BY_GENERATOR)
            is_entry = !is_passing_throw(*chain, load64(bytes + layout->frame_instruction), previous);
        if (is_entry && !end_run(chain, frame, previous)) return WALK_FAILED;
        frame = previous;
    }
    return chain->unanchored == walker->raw.count ? WALK_WHOLE : WALK_FAILED;
}

static enum python_result walk_state(struct python_walker *walker, uint64_t serial, const struct python_state *state,
                                     struct python_thread *thread, const struct window *stack, size_t most) {
    const struct python_layout *layout = state->runtime.layout;
    const uint8_t *bytes = memory_at(&walker->memory, state->address, layout->thread_native_id + 8);
    if (!bytes || (state->owner && load64(bytes + layout->thread_native_id) != state->owner)) return WALK_WHOLE;

    uint64_t frame = load64(bytes + layout->thread_frame);
    struct chain chain = {walker, layout, stack, frame, most, 0};
    if (layout->cframe_previous && !word_at(&chain, chain.cframe + layout->cframe_frame, &frame)) return WALK_FAILED;
    walker->raw.count = 0;
    walker->walks++;
    enum python_result result = layout->has_frame_objects
                                    ? frame_objects_follow(walker, serial, layout, thread, frame, most)
                                    : follow(&chain, serial, frame);
    if (result == WALK_FAILED || !python_resolve(walker, layout, walker->memory.tid)) return WALK_FAILED;
    return result;
}

static void reverse(struct python_frame *frames, size_t count) {
    for (size_t i = 0; i < count / 2; i++) {
        struct python_frame kept = frames[i];
        frames[i] = frames[count - 1 - i];
        frames[count - 1 - i] = kept;
    }
}

/* A state that runs on another stack is another thread's, unless it has this one's id and none runs here: then the
 * thread may be in a signal handler or a coroutine, with a stack of its own. Returns whether that was assumed. */
static bool choose_states(struct python_walker *walker, struct python_thread *thread, const struct window *stack,
                          bool *chosen) {
    enum state_place places[MAX_STATES];
    bool any_here = false, is_assumed = false;
    for (size_t i = 0; i < thread->count; i++) {
        struct python_state *state = &thread->states[i];
        places[i] = python_state_place(walker, state, stack);
        any_here |= places[i] == STATE_HERE;
        state->is_confirmed |= places[i] == STATE_HERE && !state->is_adopted;
    }
    for (size_t i = 0; i < thread->count; i++) {
        bool is_away = places[i] == STATE_ELSEWHERE;
        chosen[i] = thread->states[i].is_adopted ? places[i] == STATE_HERE : !(is_away && any_here);
        is_assumed |= chosen[i] && is_away;
    }
    return is_assumed;
}

static enum python_result walk_states(struct python_walker *walker, uint64_t serial, struct python_thread *thread,
                                      const struct window *stack, bool *is_assumed) {
    enum python_result worst = WALK_WHOLE;
    /* The usual thread has one state that is known to be its own. The walk itself then tells where that runs. */
    bool chosen[MAX_STATES] = {true}, is_usual = thread->count == 1 && thread->states[0].is_confirmed;
    *is_assumed = !is_usual && choose_states(walker, thread, stack, chosen);
    walker->frames.count = 0;
    walker->state = (struct python_state){0};
    for (size_t i = 0; i < thread->count && worst == WALK_WHOLE; i++) {
        if (!chosen[i]) continue;
        size_t before = walker->frames.count;
        worst = walk_state(walker, serial, &thread->states[i], thread, stack, MAX_PYTHON_FRAMES);
        struct python_frame *frames = walker->frames.items;
        size_t count = walker->frames.count;
        if (count == before || (before && frames[before].anchor >= frames[0].anchor)) continue;
        walker->state = thread->states[i];
        if (!before) continue;
        /* This interpreter was entered from the other, so its frames go first. */
        reverse(frames, before);
        reverse(frames + before, count - before);
        reverse(frames, count);
    }
    if (is_usual && stack->address && walker->frames.count && walker->frames.items[0].anchor != ANCHOR_UNKNOWN)
        *is_assumed = !python_anchor_is_near(walker->frames.items[0].anchor, stack);
    return worst;
}

static bool should_search(struct python_thread *thread, pid_t tid, bool found_frames) {
    uint64_t now = now_ns();
    if (now < thread->next_search_ns) return false;
    if (!found_frames) return true;
    if (now < thread->next_check_ns) return false;
    thread->next_check_ns = now + SUBINTERPRETER_CHECK_NS;
    return !python_thread_is_settled(thread) || python_has_subinterpreters(&thread->states[0].runtime, tid);
}

struct gil python_gil(const struct python_state *state, pid_t tid) {
    const struct python_layout *layout = state->runtime.layout;
    if (!state->address) return (struct gil){0};
    uint64_t gil = state->runtime.address + layout->runtime_gil;
    if (layout->minor == PYTHON_2_7) gil = remote_word(tid, gil);
    if (layout->has_frame_objects) return (struct gil){{gil, gil + layout->gil_size}, state->current};
    if (layout->interpreter_gil)
        gil = remote_word(tid, remote_word(tid, state->address + layout->thread_interpreter) + layout->interpreter_gil);
    return (struct gil){{gil, gil + GIL_BYTES}, gil + GIL_HOLDER};
}

static bool holds_word(struct python_walker *walker, uint64_t address, uint64_t wanted) {
    const uint8_t *bytes = memory_at(&walker->memory, address, sizeof wanted);
    return bytes && load64(bytes) == wanted;
}

/* The flag is the interpreter's. The thread that set it is the one with the GIL, if there is a GIL. */
static bool is_collecting(struct python_walker *walker, const struct python_state *state) {
    const struct python_layout *layout = state->runtime.layout;
    if (layout->has_frame_objects) {
        const uint8_t *flag = memory_at(&walker->memory, state->collecting, 4);
        return flag && load32(flag) && holds_word(walker, state->current, state->address);
    }
    const uint8_t *bytes = memory_at(&walker->memory, state->address + layout->thread_interpreter, 8);
    if (!bytes || !(bytes = memory_at(&walker->memory, load64(bytes) + layout->interpreter_collecting, 4)) ||
        !load32(bytes))
        return false;
    uint8_t gil[GIL_LOCKED + 4];
    pid_t tid = walker->memory.tid;
    return remote_read(tid, python_gil(state, tid).futexes.start, gil, sizeof gil) &&
           (load32(gil + GIL_LOCKED) != 1 || load64(gil + GIL_HOLDER) == state->address);
}

static void trim(struct python_walker *walker) {
    if (walker->codes.count > walker->max_cached || walker->code_bytes > CACHED_BYTES_PER_ENTRY * walker->max_cached)
        python_forget_codes(walker);
}

enum python_result python_walk_state(struct python_walker *walker, const struct python_state *state, pid_t tid,
                                     const struct window *stack, size_t most) {
    trim(walker);
    memory_begin(&walker->memory, tid, &(struct forecast){.count = 0}, NULL);
    walker->frames.count = 0;
    return walk_state(walker, 0, state, NULL, stack, most);
}

bool python_read_code(struct python_walker *walker, const struct python_layout *layout, pid_t tid, uint64_t code,
                      uint64_t function, int32_t offset) {
    trim(walker);
    walker->frames.count = walker->raw.count = 0;
    walker->walks++;
    PUSH(&walker->raw, (struct raw_frame){.known = python_known_code(walker, 0, code),
                                          .function = function,
                                          .instruction = code + layout->code_bytecode + offset});
    return python_resolve(walker, layout, tid);
}

enum python_result python_walk(struct python_walker *walker, const struct python_process *process, pid_t tid,
                               const struct window *stack, struct transfer *also) {
    trim(walker);
    struct python_thread *thread = python_thread_of(walker, process, tid);
    memory_begin(&walker->memory, tid, &thread->forecast, also);
    bool is_assumed;
    enum python_result result = walk_states(walker, process->serial, thread, stack, &is_assumed);
    if (should_search(thread, tid, result != WALK_FAILED && walker->frames.count && !is_assumed)) {
        python_find_states(walker, process, tid, stack, thread);
        if (!walker->is_inside) walker->memory.used.count = 0; /* other threads' states are not worth a forecast */
        result = walk_states(walker, process->serial, thread, stack, &is_assumed);
    }
    /* The interpreter's shutdown collects with no frames. */
    bool is_frameless_main = !walker->state.address && thread->is_main && thread->count;
    const struct python_state *state = is_frameless_main ? &thread->states[0] : &walker->state;
    walker->collecting = walker->asks_about_gc && state->address && is_collecting(walker, state);
    walker->span = process->owner_guide && walker->state.address ? python_span(walker, process->owner_guide) : 0;
    thread->forecast = walker->memory.used;
    return result;
}

void python_walker_free(struct python_walker *walker) {
    python_forget_codes(walker);
    table_clear(&walker->threads, python_thread_free);
    table_clear(&walker->sightings, NULL);
    free(walker->frames.items);
    free(walker->raw.items);
    free(walker->outer_bytes.items);
    free(walker->distinct.items);
    free(walker->transfers.items);
}
