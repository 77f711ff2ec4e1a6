/* The hook for Python 3.11: each thread's profile function. The GIL guards all here.
 *
 * A thread has only one. So whenever the program sets its own, the hook takes the place back, and passes on
 * the events that the program's would have had. It gives the place up when it finds the agent quiet. */
#include "agent/calls/calls.h"
#include "agent/cpython/cpython.h"

enum { RESUME_QUICK = 150, RESUME = 151 };

static struct table programs_hooks; /* by thread state, and its id */
static bool is_hooking, has_hooked;
/* A bit for each open call of a built-in, set if the program had no hook when it began. Python reports no
 * return from such a call. */
static PER_THREAD uint64_t unseen_calls;
static PER_THREAD const void *passing_frame;

static cpython_hook count, count_and_pass;

static cpython_hook *programs_hook(void *state) {
    return (cpython_hook *)table_get(&programs_hooks, (uintptr_t)state, py.PyThreadState_GetID(state));
}

static bool is_hooked(const void *state) {
    cpython_hook *hook = cpython_get_hook(state, CPYTHON_PROFILE);
    return hook == count || hook == count_and_pass;
}

static void take_place(void *state) {
    if (!calls_live() || is_hooked(state)) return;
    cpython_hook *theirs = cpython_get_hook(state, CPYTHON_PROFILE);
    if (theirs) {
        bool entered = agent_enter();
        table_keep(&programs_hooks, (uintptr_t)state, py.PyThreadState_GetID(state), theirs);
        if (entered) agent_leave();
    }
    cpython_set_hook(state, CPYTHON_PROFILE, theirs ? count_and_pass : count);
}

static bool is_resumed(const uint8_t *frame) {
    if (frame[py.layout.frame_owner] != OWNED_BY_GENERATOR) return false;
    const uint8_t *instruction = pointer_at(frame, py.layout.frame_instruction);
    return (instruction[0] != RESUME && instruction[0] != RESUME_QUICK) || instruction[1];
}

/* Returns whether the program's hook would be told. */
static inline bool record(const void *frame_object, int what, const void *builtin, bool has_hook) {
    const void *frame = cpython_frame_in(frame_object);
    if (what == TRACE_CALL) {
        calls_enter_python(cpython_frame_code(frame), frame, is_resumed(frame));
    } else if (what == TRACE_RETURN) {
        counter_leave(CALL_PYTHON, cpython_frame_code(frame), frame);
    } else if (what == TRACE_C_CALL) {
        unseen_calls = unseen_calls << 1 | !has_hook;
        if (cpython_is_builtin(builtin)) calls_enter_builtin(builtin, cpython_fields(builtin)[BUILTIN_METHOD], frame);
    } else if (what == TRACE_C_RETURN || what == TRACE_C_EXCEPTION) {
        if (cpython_is_builtin(builtin)) counter_leave(CALL_BUILTIN, cpython_fields(builtin)[BUILTIN_METHOD], frame);
        bool was_seen = !(unseen_calls & 1);
        unseen_calls >>= 1;
        return was_seen;
    }
    return true;
}

static int count(void *object, void *frame, int what, void *argument) {
    (void)object;
    if (UNLIKELY(frame == passing_frame)) return 0; /* the program's hook calls the one that it replaced */
    if (LIKELY(calls_live())) record(frame, what, argument, false);
    else if (is_hooked(py.PyThreadState_Get())) cpython_set_hook(py.PyThreadState_Get(), CPYTHON_PROFILE, NULL);
    return 0;
}

PASSES_ON static int count_and_pass(void *object, void *frame, int what, void *argument) {
    void *state = py.PyThreadState_Get();
    cpython_hook *theirs = programs_hook(state);
    if (frame == passing_frame) return 0;
    if (!calls_live() && is_hooked(state)) cpython_set_hook(state, CPYTHON_PROFILE, theirs);
    if (!record(frame, what, argument, true) || !theirs) return 0;
    const void *outer = passing_frame;
    passing_frame = frame;
    int failed = theirs(object, frame, what, argument);
    passing_frame = outer;
    /* A call that the hook refuses is never made, and does not return. */
    if (failed && what == TRACE_C_CALL) record(frame, TRACE_C_EXCEPTION, argument, true);
    take_place(state); /* Python removes a hook that raises */
    return failed;
}

/* The ways to set a profile function */

#define WRAPPER(name)                                                    \
    OF_LIBPYTHON static cpython_function *original_##name;               \
    PASSES_ON static void *on_##name(void *self, void *second, void *third) { \
        void *result = original_##name(self, second, third);             \
        take_place(py.PyThreadState_Get());                              \
        return result;                                                   \
    }
WRAPPER(setprofile)
WRAPPER(enable)
WRAPPER(disable)

static void (*original_set)(cpython_hook *hook, void *object);
static int (*original_set_for)(void *state, cpython_hook *hook, void *object);

PASSES_ON static void on_set(cpython_hook *hook, void *object) {
    original_set(hook, object);
    if (has_hooked) take_place(py.PyThreadState_Get());
}

PASSES_ON static int on_set_for(void *state, cpython_hook *hook, void *object) {
    int failed = original_set_for(state, hook, object);
    if (has_hooked) take_place(state);
    return failed;
}

/* Where cProfile is built into the interpreter, no relocation leads to the two functions above. */
void calls_notice_builtin(const char *name, void *definition) {
    struct cpython_method *method = definition;
    if (!original_enable && !strcmp(name, "_lsprof.Profiler.enable"))
        original_enable = method->function, method->function = on_enable;
    if (!original_disable && !strcmp(name, "_lsprof.Profiler.disable"))
        original_disable = method->function, method->function = on_disable;
}

static void visit(void *state) {
    if (!calls_live() || is_hooked(state)) return;
    if (!is_hooking && !passing_frame && this_counter && this_counter->recording == agent.recording &&
        cpython_frame_of(state))
        tables_note(TROUBLE_DISPLACED);
    take_place(state);
}

void calls_hook_profile_setters(void) {
    static const struct hook hooks[] = {
        {"PyEval_SetProfile", on_set, (void **)&original_set, HOOK_PUBLISH},
        {"_PyEval_SetProfile", on_set_for, (void **)&original_set_for, HOOK_PUBLISH},
    };
    hooks_bind(hooks, COUNT_OF(hooks));
}

void calls_hook_profile(void) {
    cpython_wrap(py.PySys_GetObject("setprofile"), on_setprofile, &original_setprofile);
    is_hooking = has_hooked = true;
    cpython_each_thread(visit);
    is_hooking = false;
}

/* A thread that ends in good order has left all its frames. If the hook did not see that, it was displaced.
 * Daemon threads are ended once the interpreter is, and the main thread ends after it. */
void calls_check_profile(bool is_exiting) {
    const struct counter *counter = this_counter;
    if (!py.library || py.layout.minor != 11 || !counter || counter->recording != agent.recording) return;
    if (counter->top > counter->calls && counter->top->kind != CALL_NATIVE && is_exiting == !py.Py_IsInitialized())
        tables_note(TROUBLE_DISPLACED);
}
