/* Counts Python 3.11, as each thread's trace function. The GIL guards everything here.
 *
 * A line event shows most blocks begin. Only where one could begin and end unseen is the frame asked for an event
 * at every instruction. A trace function of the program's own is called in turn, and sees what it would alone. */
#include "agent/coverage/python.h"
#include "base/table.h"

#define TRACE_OPCODE 7
#define FRAME_OBJECT 40 /* in an interpreter frame */

/* In a frame object. Python sets `wants_opcodes` to 0 or 1, and takes any other value for 1. */
enum { WANTS_LINES = 44, WANTS_OPCODES = 45, OUR_WISH = 2 };

/* The frame of the last event. Others that are under way keep their block, plus one, in the table. */
static struct {
    const void *frame, *code;
    struct routine *routine;
    uint32_t block, epoch;
} current;
static struct table blocks;
static bool is_begun;

static PER_THREAD const void *forwarded; /* the frame whose event the program's function has just now */

static void switch_to(const void *frame, void *code, bool begins) {
    if (current.routine && current.block != NOWHERE) table_put(&blocks, (uint64_t)current.frame, (uint64_t)current.code, current.block + 1);
    current.frame = frame, current.code = code, current.epoch = coverage_epoch;
    if (!(current.routine = coverage_meet(code))) return;
    current.block = begins ? NOWHERE : (uint32_t)table_remove(&blocks, (uint64_t)frame, (uint64_t)code) - 1;
    if (current.block >= current.routine->entry.block_count) current.block = NOWHERE;
}

static inline uint32_t position_in(const void *frame, const char *code) {
    return (uint32_t)((const char *)pointer_at(frame, py.layout.frame_instruction) - (code + py.layout.code_bytecode)) / 2;
}

/* An event in the middle of a block shows that it began, if the last one was in a block that leads to it. */
static ALWAYS_INLINE void arrive(struct routine *routine, uint32_t position, bool may_begin) {
    uint32_t from = current.block, to = routine->units[position].block;
    bool begins = may_begin && routine->blocks[to].start == position;
    if (from == to && !begins) return;
    current.block = to;
    if (from != NOWHERE) {
        const struct block *block = &routine->blocks[from];
        bool falls = to == from + 1 && (block->ending == FALLS || block->ending == CHOOSES || block->ending == SENDS);
        if (!routine->blocks[to].is_handler && (falls || to == block->target))
            return falls ? coverage_cross(routine, from, to, false) : coverage_cross(routine, from, to, true);
        if (begins) coverage_predict(&routine->counts[from], true, false);
    }
    if (begins) coverage_enter(routine, to);
}

/* Returns whether it wants the frame's instructions from here on. */
static inline bool count(char *frame_object, int what, void *argument) {
    const void *frame = cpython_frame_in(frame_object);
    void *code = (void *)cpython_frame_code(frame);
    if (frame != current.frame || code != current.code || what == TRACE_CALL || current.epoch != coverage_epoch)
        switch_to(frame, code, what == TRACE_CALL);
    struct routine *routine = current.routine;
    if (!routine) return false;
    uint32_t position = position_in(frame, code);
    if (position >= routine->entry.unit_count) position = 0;
    bool is_watched = routine->units[position].is_watched;
    switch (what) {
    case TRACE_LINE:
        coverage_count_line(routine, position);
        /* Otherwise the instruction's own event follows. */
        if (!is_watched && frame_object[WANTS_OPCODES] != 1) arrive(routine, position, true);
        return is_watched;
    case TRACE_OPCODE:
        arrive(routine, position, true);
        return is_watched;
    case TRACE_CALL:
        current.block = routine->units[position].block;
        if (position == routine->first_resume) coverage_enter(routine, 0);
        return is_watched;
    case TRACE_RETURN:
        if (argument) arrive(routine, position, false);
        else if (current.block != NOWHERE) coverage_predict(&routine->counts[current.block], true, false);
        current.frame = current.routine = NULL;
        return false;
    default:
        arrive(routine, position, false);
        return true;
    }
}

/* One function for each of the program's, so that a program which saves and restores them changes nothing. */
#define EACH_CHAIN(X) X(0) X(1) X(2) X(3) X(4) X(5) X(6) X(7)
#define DECLARE(number) static cpython_hook chain_##number;
EACH_CHAIN(DECLARE)
#define NAME(number) chain_##number,
static cpython_hook *const chains[] = {EACH_CHAIN(NAME)};
static cpython_hook *others[COUNT_OF(chains)]; /* the first stays NULL */

static void take_over(void *state) {
    if (pointer_at(state, py.layout.thread_interpreter) != py.PyInterpreterState_Main())
        return coverage_trouble_anywhere(COVERAGE_SUBINTERPRETER);
    cpython_hook *hook = cpython_get_hook(state, CPYTHON_TRACE);
    for (size_t i = 0; i < COUNT_OF(chains); i++)
        if (hook == chains[i]) return;
    for (size_t i = 0; i < COUNT_OF(chains); i++) {
        if (i && !others[i]) others[i] = hook;
        if (others[i] == hook) return cpython_set_hook(state, CPYTHON_TRACE, chains[i]);
    }
    coverage_trouble_anywhere(COVERAGE_DISPLACED);
}

static void visit(void *state) {
    if (is_begun && coverage_is_on()) take_over(state);
}

void coverage_trace_resume(void) {
    if (is_begun) visit(py.PyThreadState_Get());
}

static void withdraw(size_t chain) {
    void *state = py.PyThreadState_Get();
    if (cpython_get_hook(state, CPYTHON_TRACE) == chains[chain]) cpython_set_hook(state, CPYTHON_TRACE, others[chain]);
    for (const void *frame = cpython_frame_of(state); frame; frame = cpython_frame_caller(frame)) {
        char *object = pointer_at(frame, FRAME_OBJECT);
        if (object && object[WANTS_OPCODES] == OUR_WISH) object[WANTS_OPCODES] = 0;
    }
}

PASSES_ON static __attribute__((noinline)) int forward(size_t chain, void *object, char *frame, int what, void *argument) {
    const void *outer = forwarded;
    bool is_counted = current.routine;
    forwarded = frame;
    int result = others[chain](object, frame, what, argument);
    forwarded = outer;
    coverage_trace_resume(); /* Python removes a trace function that raises. */
    if (is_counted && !frame[WANTS_LINES]) coverage_trouble_anywhere(COVERAGE_DISPLACED);
    return result;
}

static __attribute__((noinline)) int trace(size_t chain, void *object, char *frame, int what, void *argument) {
    bool is_asked_for = what != TRACE_OPCODE || frame[WANTS_OPCODES] == 1, is_watched = false;
    if (UNLIKELY(!coverage_is_on())) {
        withdraw(chain);
    } else if (forwarded != frame && agent_enter()) {
        is_watched = count(frame, what, argument);
        agent_leave();
    }
    int result = 0;
    if (chain && is_asked_for) {
        if (frame[WANTS_OPCODES] == OUR_WISH) frame[WANTS_OPCODES] = 0;
        result = forward(chain, object, frame, what, argument);
    }
    if (frame[WANTS_OPCODES] != 1) frame[WANTS_OPCODES] = is_watched ? OUR_WISH : 0;
    return result;
}

/* Most events are of a line or an instruction in the frame of the last one. False for any other. */
static ALWAYS_INLINE bool count_quickly(char *frame_object, int what) {
    const void *frame = cpython_frame_in(frame_object);
    if (frame != current.frame || cpython_frame_code(frame) != current.code) return false;
    struct routine *routine = current.routine;
    if (!routine) return what == TRACE_LINE && current.epoch == coverage_epoch && agent_live();
    uint32_t position = position_in(frame, current.code);
    if ((what != TRACE_LINE && what != TRACE_OPCODE) || position >= routine->entry.unit_count) return false;
    struct unit unit = routine->units[position];
    if (what == TRACE_OPCODE && unit.is_watched && unit.block == current.block && routine->blocks[unit.block].start != position)
        return true;
    if (frame_object[WANTS_OPCODES] == 1 || current.epoch != coverage_epoch || !coverage_is_on() || !agent_enter()) return false;
    if (what == TRACE_LINE) coverage_count_line(routine, position);
    if (what == TRACE_OPCODE || !unit.is_watched) arrive(routine, position, true);
    agent_leave();
    frame_object[WANTS_OPCODES] = unit.is_watched ? OUR_WISH : 0;
    return true;
}

#define DEFINE(number)                                                               \
    static int chain_##number(void *object, void *frame, int what, void *argument) { \
        if (!number && count_quickly(frame, what)) return 0;                         \
        return trace(number, object, frame, what, argument);                         \
    }
EACH_CHAIN(DEFINE)

static void (*original_set_trace)(cpython_hook *hook, void *object);
static int (*original_set_trace_of)(void *state, cpython_hook *hook, void *object);

PASSES_ON static void set_trace(cpython_hook *hook, void *object) {
    original_set_trace(hook, object);
    coverage_trace_resume();
}

PASSES_ON static int set_trace_of(void *state, cpython_hook *hook, void *object) {
    int result = original_set_trace_of(state, hook, object);
    visit(state);
    return result;
}

void coverage_trace_hook(void) {
    static const struct hook hooks[] = {
        {"PyEval_SetTrace", set_trace, (void **)&original_set_trace, 0},
        {"_PyEval_SetTrace", set_trace_of, (void **)&original_set_trace_of, 0},
    };
    hooks_bind(hooks, COUNT_OF(hooks));
}

void coverage_trace_end(void) { is_begun = false; }

void coverage_trace_begin(void) {
    table_clear(&blocks, NULL);
    current.frame = current.routine = NULL;
    is_begun = true;
    cpython_each_thread(visit);
}
