/* Python's calls, whichever hook reported them. Runs on any thread that may call Python. It keeps no
 * reference, so every object lives as long as it would have. */
#include "agent/calls/calls.h"
#include "agent/cpython/cpython.h"

#define FILE_INPUT 257

OF_LIBPYTHON static void (*original_code_dealloc)(void *code);

PASSES_ON static void on_code_dealloc(void *code) {
    atomic_fetch_add_explicit(token_age(code), 1, memory_order_relaxed);
    original_code_dealloc(code);
}

/* Tells the calls that a frame makes apart. It is 0 unless the frame is the top call's. */
static inline uintptr_t site_in(const struct counter *counter, const void *frame) {
    if (!frame || counter->top->context != frame || counter->top->token != cpython_frame_code(frame)) return 0;
    return (uintptr_t)pointer_at(frame, py.layout.frame_instruction) - (uintptr_t)counter->top->token;
}

static uint32_t name_hash(const struct cpython_method *method) {
    uint32_t hash = 0;
    for (const char *at = method->name; at && *at; at++) hash = hash * 33 + *at;
    return hash << 1 | 1;
}

static __attribute__((noinline)) struct route *learn(struct counter *counter, const void *token, const void *builtin,
                                                     const void *frame, const void *caller, uintptr_t site) {
    if (counter->is_rehearsal) return counter_learn(counter, token, site, (uintptr_t)token | 1, site);
    if (!agent_enter()) return NULL;
    uint32_t callee_id = builtin ? calls_builtin_id(builtin) : location_in_code(token, frame && cpython_frame_code(frame) == token ? frame : NULL, 0);
    uint32_t site_id = site ? location_in_code(cpython_frame_code(caller), caller, cpython_frame_offset(caller)) : 0;
    struct route *route = counter_learn(counter, token, site, callee_id, site_id);
    if (route && builtin && !library_at(token)) route->name_hash = name_hash(token);
    if (py.layout.minor > 11 && py.PyInterpreterState_Head() != py.PyInterpreterState_Main())
        tables_note(TROUBLE_SUBINTERPRETER);
    agent_leave();
    counter_skip(counter);
    return route;
}

static inline struct call *push(struct counter *counter, enum call_kind kind, const void *token, const void *builtin,
                                const void *frame, const void *caller, unsigned count) {
    uintptr_t site = site_in(counter, caller);
    struct route *route = counter_route(counter, token, site);
    if (UNLIKELY(!route || (builtin && route->name_hash && route->name_hash != name_hash(token))))
        route = learn(counter, token, builtin, frame, caller, site);
    return counter_push(counter, route, kind, frame, count);
}

/* After an attach or a fork, a thread is in the middle of some calls. */
static __attribute__((noinline)) void catch_up(struct counter *counter, const void *innermost) {
    if (counter->is_rehearsal || !agent_enter()) return;
    VECTOR(const void *) frames = {0};
    for (const void *frame = innermost; frame; frame = cpython_frame_caller(frame)) PUSH(&frames, frame);
    agent_leave();
    const void *caller = NULL;
    for (size_t i = frames.count; i--; caller = frames.items[i])
        push(counter, CALL_PYTHON, cpython_frame_code(frames.items[i]), NULL, frames.items[i], caller, 0);
    if (!agent_enter()) return;
    free(frames.items);
    agent_leave();
}

void calls_enter_python(const void *code, const void *frame, bool is_resumed) {
    struct counter *counter = counter_take(true);
    if (UNLIKELY(!counter)) return;
    counter_advance(counter, call_costs[CALL_PYTHON].outer);
    /* Cython can report calls that have no frame. */
    const void *caller = frame && cpython_frame_code(frame) == code ? cpython_frame_caller(frame) : frame;
    if (UNLIKELY(counter->top == counter->calls && caller)) catch_up(counter, caller);
    struct call *call = push(counter, CALL_PYTHON, code, NULL, frame, caller, 1);
    if (is_resumed && call) call->edge->resumed++;
    counter_put(counter);
}

void calls_enter_builtin(const void *callable, const void *method, const void *frame) {
    struct counter *counter = counter_take(true);
    if (UNLIKELY(!counter)) return;
    counter_advance(counter, call_costs[CALL_BUILTIN].outer);
    if (UNLIKELY(counter->top == counter->calls && frame)) catch_up(counter, frame);
    push(counter, CALL_BUILTIN, method, callable, frame, frame, 1);
    counter_put(counter);
}

/* Setting up */

_Static_assert(REHEARSED_CALLS == 20 * 5, "the rounds below");
static const char rehearsal[] = "def nothing(): pass\n"
                                "def python(nothing=nothing):\n"
                                "    for _ in b'.' * 20: nothing(); nothing(); nothing(); nothing(); nothing()\n"
                                "def builtin(text=''):\n"
                                "    for _ in b'.' * 20:\n"
                                "        text.isascii(); text.isascii(); text.isascii(); text.isascii(); text.isascii()\n";

static void *held_error[3];

static int raise_held_error(void *unused) {
    (void)unused;
    py.PyErr_Restore(held_error[0], held_error[1], held_error[2]);
    held_error[0] = NULL;
    return -1;
}

/* The program's signal handlers can run in the rehearsal. What they raise is the program's. */
static bool succeeded(void *result) {
    if (result) return py.Py_DecRef(result), true;
    if (held_error[0]) py.PyErr_Clear();
    else py.PyErr_Fetch(&held_error[0], &held_error[1], &held_error[2]);
    return false;
}

static bool run_round(void *function) { return function && !held_error[0] && succeeded(py.PyObject_CallNoArgs(function)); }

bool calls_python_has(const char *getter) {
    void *function = py.PySys_GetObject(getter);
    void *result = function && cpython_is_builtin(function) ? py.PyObject_CallNoArgs(function) : NULL;
    py.PyErr_Clear();
    py.Py_DecRef(result);
    return result != py._Py_NoneStruct;
}

/* A debugger or a profiler would see the rehearsal. */
static bool is_watched(void) {
    return calls_python_has("gettrace") || calls_python_has("getprofile") || (py.layout.minor > 11 && tool_others());
}

static bool hook(void) {
    if (py.layout.minor > 11) return calls_hook_monitoring();
    calls_hook_profile();
    return true;
}

static bool hook_and_measure(void) {
    void *globals = py.PyDict_New(), *code = globals ? py.Py_CompileString(rehearsal, "<pyprof>", FILE_INPUT) : NULL;
    void *result = code ? py.PyEval_EvalCode(code, globals, globals) : NULL;
    if (!code) py.PyErr_Clear();
    bool can = code && succeeded(result);
    void *python = can ? py.PyDict_GetItemString(globals, "python") : NULL;
    void *builtin = can ? py.PyDict_GetItemString(globals, "builtin") : NULL;
    uint64_t python_ticks = rehearse_bare(run_round, python), builtin_ticks = rehearse_bare(run_round, builtin);
    bool hooked = hook();
    if (hooked && python_ticks && builtin_ticks && rehearse_hooked(CALL_BUILTIN, builtin_ticks, run_round, builtin))
        rehearse_hooked(CALL_PYTHON, python_ticks, run_round, python);
    if (globals) py.PyDict_Clear(globals);
    py.Py_DecRef(globals);
    py.Py_DecRef(code);
    if (held_error[0]) py.Py_AddPendingCall(raise_held_error, NULL);
    return hooked;
}

void calls_start_python(void) {
    if (!cpython_load()) return tables_note(TROUBLE_PYTHON_OUT_OF_REACH);
    if (!original_code_dealloc) {
        original_code_dealloc = cpython_fields(py.PyCode_Type)[TYPE_DEALLOC];
        atomic_thread_fence(memory_order_release);
        cpython_fields(py.PyCode_Type)[TYPE_DEALLOC] = on_code_dealloc;
    }
    bool hooked = call_costs[CALL_PYTHON].outer || is_watched() ? hook() : hook_and_measure();
    if (!hooked) tables_note(TROUBLE_NO_TOOL_ID);
    else if (!call_costs[CALL_PYTHON].outer) tables_note(TROUBLE_COST_UNKNOWN);
}
