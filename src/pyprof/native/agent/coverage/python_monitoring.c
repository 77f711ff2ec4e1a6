/* Counts Python from 3.12 on, through sys.monitoring. Each thread keeps its own frames' positions.
 *
 * Events come at lines, calls, exceptions and some choices, and between two there is only one way that control can
 * have gone. The blocks on that way are counted at the later one, so none is counted before it has run.
 *
 * A choice needs no event if the block after it is ANNOUNCED. From 3.14 the others need one only when taken. */
#include "agent/coverage/python.h"
#include "base/table.h"

static PER_THREAD struct {
    const void *frame; /* of the last event */
    uint32_t position, epoch;
    uint32_t choice;         /* of the recording that the positions are from */
    struct routine *routine; /* of that frame, in that epoch */
    struct table *others;    /* by frame, its position plus one */
} here;

static struct tool tool;
static void *disable, *main_interpreter;
static void *watched; /* a dict of weak references to the code that has local events, by its address */
static long local_events;

static uint32_t position_in(void *offset) { return (uint32_t)(py.PyLong_AsLong(offset) / 2); }

static void switch_to(const void *frame, bool begins) {
    if (UNLIKELY(!here.others)) here.others = NEW(struct table), agent_watch_thread();
    if (here.frame && here.position != NOWHERE) table_put(here.others, (uint64_t)here.frame, 0, here.position + 1);
    here.frame = frame;
    here.position = begins ? NOWHERE : (uint32_t)table_remove(here.others, (uint64_t)frame, 0) - 1;
}

static inline uint32_t frame_position(void) { return cpython_frame_offset(here.frame) / 2; }

static void forget_frames(void) {
    if (here.others) table_clear(here.others, NULL);
    here.frame = NULL;
    here.choice = coverage_choice;
}

void coverage_python_thread_ended(void) {
    forget_frames();
    free(here.others);
    here.others = NULL;
}

/* After a SEND comes the block that yields, which always has an event. */
static inline uint32_t successor(const struct routine *routine, uint32_t from, uint32_t goal) {
    const struct block *block = &routine->blocks[from];
    if (block->ending == CHOOSES) return goal == from + 1 || block[1].arrival != ANNOUNCED ? from + 1 : block->target;
    if (block->ending == FALLS || (block->ending == SENDS && goal == from + 1)) return from + 1;
    return block->ending == JUMPS || block->ending == SENDS ? block->target : NOWHERE;
}

static ALWAYS_INLINE void step(struct routine *routine, uint32_t from, uint32_t to) {
    if (to == from + 1 && routine->blocks[from].ending != JUMPS) coverage_cross(routine, from, to, false);
    else coverage_cross(routine, from, to, true);
}

/* No way leads there if the frame began before the recording, or if a debugger has moved it. */
static __attribute__((noinline)) void walk(struct routine *routine, uint32_t from, uint32_t goal, uint32_t position) {
    uint32_t steps = 0, at = from;
    while (at != NOWHERE && (!steps || at != goal)) at = steps++ < routine->entry.block_count ? successor(routine, at, goal) : NOWHERE;
    if (at == NOWHERE && routine->blocks[goal].start == position) coverage_enter(routine, goal);
    for (; at != NOWHERE && steps--; from = at) step(routine, from, at = successor(routine, from, goal));
}

static ALWAYS_INLINE bool advance(struct routine *routine, uint32_t to) {
    uint32_t from = here.position, count = routine->entry.unit_count;
    if (UNLIKELY(to >= count)) return false;
    here.position = to;
    uint32_t block = from < count ? routine->units[from].block : NOWHERE, goal = routine->units[to].block;
    if (block == goal && to >= from) return true;
    if (LIKELY(block != NOWHERE && successor(routine, block, goal) == goal)) step(routine, block, goal);
    else walk(routine, block, goal, to);
    return true;
}

static inline void leave_block(struct routine *routine, uint32_t from, bool taken) {
    uint32_t to = taken ? routine->blocks[from].target : from + 1;
    coverage_cross(routine, from, to, taken);
    here.position = routine->blocks[to].start;
}

/* Events. The arguments are the code and then, but for a line, an offset. Each returns whether to go on. */

static ALWAYS_INLINE bool at_line(struct routine *routine, void *const *arguments) {
    (void)arguments;
    uint32_t position = frame_position();
    if (!advance(routine, position)) return true;
    coverage_count_line(routine, position);
    struct block *block = &routine->blocks[routine->units[position].block];
    if (UNLIKELY(block->arrival == BY_FALLING)) block->arrival = ANNOUNCED;
    return true;
}

static bool at_offset(struct routine *routine, void *const *arguments) {
    return advance(routine, position_in(arguments[1]));
}

/* From 3.13 this event's own offset is one too low for an exception from a call. */
static bool at_raise(struct routine *routine, void *const *arguments) {
    (void)arguments;
    return advance(routine, frame_position());
}

static bool at_leave(struct routine *routine, void *const *arguments) {
    at_offset(routine, arguments);
    here.frame = NULL;
    return true;
}

/* Python has no line event for a loop that stays on one line, but a trace function gets one. */
static bool at_jump(struct routine *routine, void *const *arguments) {
    uint32_t from = position_in(arguments[1]), to = position_in(arguments[2]);
    if (to > from || from >= routine->entry.unit_count) return false;
    uint32_t line = routine->units[from].line, block = routine->units[from].block;
    if ((line && line != routine->units[to].line) || routine->blocks[block].ending != JUMPS) return false;
    at_offset(routine, arguments);
    leave_block(routine, block, true);
    if (line) coverage_count_line(routine, to);
    return true;
}

/* `async for` has these events too, for a choice that is an exception in the bytecode. */
static inline bool choose(struct routine *routine, void *const *arguments, bool is_taken) {
    uint32_t from = position_in(arguments[1]), number = from < routine->entry.unit_count ? routine->units[from].block : 0;
    const struct block *block = &routine->blocks[number];
    if (block->last != from || block->ending != CHOOSES) return true;
    advance(routine, from);
    leave_block(routine, number, is_taken || position_in(arguments[2]) != block[1].start);
    return block[1].arrival != ANNOUNCED;
}

static bool at_branch(struct routine *routine, void *const *arguments) { return choose(routine, arguments, false); }
static bool at_right(struct routine *routine, void *const *arguments) { return choose(routine, arguments, true); }

static void abandon_block(struct routine *routine) {
    if (here.position < routine->entry.unit_count)
        coverage_predict(&routine->counts[routine->units[here.position].block], true, coverage_is_contended);
    here.position = NOWHERE;
}

static bool at_handler(struct routine *routine, void *const *arguments) {
    abandon_block(routine);
    return advance(routine, position_in(arguments[1]));
}

static bool at_unwind(struct routine *routine, void *const *arguments) {
    (void)arguments;
    abandon_block(routine);
    here.frame = NULL;
    return true;
}

static void watch(void *code, struct routine *routine) {
    if (coverage_is_marked(code)) return;
    void *address = py.PyLong_FromVoidPtr(code), *reference = py.PyWeakref_NewRef(code, NULL);
    if (address && reference && !py.PyDict_SetItem(watched, address, reference) &&
        tool_call("set_local_events", "(iOl)", tool_id(&tool), code, local_events))
        coverage_mark(code, routine);
    py.PyErr_Clear();
    py.Py_DecRef(address);
    py.Py_DecRef(reference);
}

static bool at_entry(struct routine *routine, void *const *arguments) {
    watch(arguments[0], routine);
    here.position = position_in(arguments[1]);
    if (here.position == routine->first_resume) coverage_enter(routine, 0);
    return true;
}

/* After an attach, a coroutine may only ever be woken so, as by a timeout. */
static bool at_throw(struct routine *routine, void *const *arguments) {
    watch(arguments[0], routine);
    here.position = frame_position();
    return true;
}

/* Only an event at a place in the code can be disabled. */
static ALWAYS_INLINE void *handle(bool (*event)(struct routine *, void *const *), void *const *arguments, bool is_at_place) {
    if (UNLIKELY(!coverage_is_on())) return tool_release(&tool), py._Py_NoneStruct;
    if (!agent_enter()) return py._Py_NoneStruct;
    const void *frame = cpython_frame_of(py.PyThreadState_Get());
    struct routine *routine = here.routine;
    if (event == at_entry || !is_at_place || frame != here.frame || here.epoch != coverage_epoch) {
        if (UNLIKELY(here.choice != coverage_choice)) forget_frames();
        routine = is_at_place || event == at_throw ? coverage_meet(arguments[0]) : coverage_known(arguments[0]);
        if (routine && frame != here.frame) switch_to(frame, event == at_entry || event == at_throw);
        if (routine) here.routine = routine, here.epoch = coverage_epoch;
    }
    bool goes_on = routine && event(routine, arguments);
    if (event == at_entry && UNLIKELY(py.PyInterpreterState_Head() != main_interpreter)) coverage_trouble(COVERAGE_SUBINTERPRETER);
    agent_leave();
    if (goes_on || !is_at_place) return py._Py_NoneStruct;
    py.Py_IncRef(disable);
    return disable;
}

#define CALLBACK(name, is_at_place)                                                         \
    static void *on_##name(void *self, void *const *arguments, size_t count, void *names) { \
        (void)self, (void)count, (void)names;                                               \
        return handle(at_##name, arguments, is_at_place);                                   \
    }
CALLBACK(entry, true) CALLBACK(leave, true) CALLBACK(line, true) CALLBACK(jump, true)
CALLBACK(branch, true) CALLBACK(right, true)
CALLBACK(offset, false) CALLBACK(raise, false) CALLBACK(throw, false) CALLBACK(handler, false) CALLBACK(unwind, false)

/* Before 3.14 the first is used, and from then on the last. */
static const struct tool_event events[] = {
    {"BRANCH", on_branch, true},
    {"PY_START", on_entry, false}, {"PY_RESUME", on_entry, false}, {"PY_RETURN", on_leave, true}, {"PY_YIELD", on_leave, true},
    {"LINE", on_line, true}, {"JUMP", on_jump, true}, {"RAISE", on_raise, false}, {"RERAISE", on_offset, false},
    {"EXCEPTION_HANDLED", on_handler, false}, {"PY_UNWIND", on_unwind, false}, {"PY_THROW", on_throw, false},
    {"BRANCH_RIGHT", on_right, true},
};

static void set_all_local_events(int id, long bits) {
    void *references = py.PyDict_Values(watched), *each = references ? py.PyObject_GetIter(references) : NULL;
    for (void *reference; each && (reference = py.PyIter_Next(each)); py.Py_DecRef(reference)) {
        void *code = py.PyObject_CallNoArgs(reference);
        if (code && code != py._Py_NoneStruct) tool_call("set_local_events", "(iOl)", id, code, bits);
        py.Py_DecRef(code);
    }
    py.PyErr_Clear();
    py.Py_DecRef(each);
    py.Py_DecRef(references);
}

/* What was disabled under this id would stay so for its next holder. */
static void leaving(int id) {
    set_all_local_events(id, 0);
    tool_call("restart_events", "()");
}

static void moved(bool has_id) {
    if (has_id) set_all_local_events(tool_id(&tool), local_events);
    else coverage_trouble_anywhere(COVERAGE_DISPLACED);
}

/* After an attach, a frame that is under way may never start or resume again. */
static void watch_running_frames(void) {
    void *function = py.PySys_GetObject("_current_frames"), *tops = function ? py.PyObject_CallNoArgs(function) : NULL;
    void *frames = tops ? py.PyDict_Values(tops) : NULL, *each = frames ? py.PyObject_GetIter(frames) : NULL;
    for (void *frame, *back; each && (frame = py.PyIter_Next(each));) {
        for (; frame && frame != py._Py_NoneStruct; py.Py_DecRef(frame), frame = back) {
            void *code = coverage_attribute(frame, "f_code");
            struct routine *routine = code && cpython_type(code) == py.PyCode_Type ? coverage_meet(code) : NULL;
            if (routine) watch(code, routine);
            py.Py_DecRef(code);
            back = coverage_attribute(frame, "f_back");
        }
    }
    py.PyErr_Clear();
    py.Py_DecRef(each), py.Py_DecRef(frames), py.Py_DecRef(tops);
}

void coverage_monitoring_end(void) {
    tool_forget_all();
    watched = NULL;
    local_events = 0;
}

void coverage_monitoring_begin(void) {
    tool_release(&tool);
    main_interpreter = py.PyInterpreterState_Main();
    if (!watched) {
        bool has_sides = py.layout.minor >= 14;
        tool = (struct tool){3, events + has_sides, COUNT_OF(events) - 1, leaving, moved, 0};
        void *monitoring = py.PySys_GetObject("monitoring"), *bits = coverage_attribute(monitoring, "events");
        for (const struct tool_event *event = tool.events; event < tool.events + tool.event_count; event++) {
            void *bit = event->is_local ? coverage_attribute(bits, event->name) : NULL;
            if (bit) local_events |= py.PyLong_AsLong(bit);
            py.Py_DecRef(bit);
        }
        py.Py_DecRef(bits);
        if ((disable = coverage_attribute(monitoring, "DISABLE"))) watched = py.PyDict_New();
        py.PyErr_Clear();
    }
    moved(watched && tool_claim(&tool));
    if (tool_id(&tool) >= 0 && agent.beginning == BEGAN_BY_ATTACH) watch_running_frames();
}
