/* The hook from Python 3.12: a tool of sys.monitoring, which any thread calls. It takes itself away when it
 * finds the agent quiet. */
#include "agent/calls/calls.h"
#include "agent/cpython/cpython.h"

enum { CODE, CALLABLE = 2, FIRST_ARGUMENT };

static struct tool tool;
OF_LIBPYTHON static void *missing;

#define CALLBACK(name) \
    static void *name(void *self, void *const *arguments, size_t count, void *names)
#define DONE return (void)self, (void)count, (void)names, py._Py_NoneStruct

static inline const void *this_frame(void) { return cpython_frame_of(py.PyThreadState_Get()); }

static inline void enter(const void *code, bool is_resumed) {
    if (UNLIKELY(!calls_live())) tool_release(&tool);
    else if (LIKELY(cpython_type(code) == py.PyCode_Type)) calls_enter_python(code, this_frame(), is_resumed);
}

CALLBACK(on_start) {
    enter(arguments[CODE], false);
    DONE;
}

CALLBACK(on_resume) {
    enter(arguments[CODE], true);
    DONE;
}

CALLBACK(on_return) {
    counter_leave(CALL_PYTHON, arguments[CODE], this_frame());
    DONE;
}

/* As for cProfile, a class or any other object that is called is no call of its own. */
static inline const void *method_called(void *const *arguments) {
    const void *callable = arguments[CALLABLE];
    if (cpython_is_builtin(callable)) return cpython_fields(callable)[BUILTIN_METHOD];
    if (cpython_type(callable) != py.PyMethodDescr_Type || arguments[FIRST_ARGUMENT] == missing) return NULL;
    return cpython_fields(callable)[DESCRIPTOR_METHOD];
}

CALLBACK(on_call) {
    const void *method = method_called(arguments);
    if (UNLIKELY(!calls_live())) tool_release(&tool);
    else if (method) calls_enter_builtin(arguments[CALLABLE], method, this_frame());
    DONE;
}

CALLBACK(on_c_return) {
    const void *method = method_called(arguments);
    if (method) counter_leave(CALL_BUILTIN, method, this_frame());
    DONE;
}

static void moved(bool has_id) {
    if (has_id) return;
    tables_note(TROUBLE_NO_TOOL_ID);
    tables_end();
}

static const struct tool_event events[] = {
    {"PY_START", on_start, false},   {"PY_RESUME", on_resume, false},  {"PY_THROW", on_resume, false},
    {"PY_RETURN", on_return, false}, {"PY_YIELD", on_return, false},   {"PY_UNWIND", on_return, false},
    {"CALL", on_call, false},        {"C_RETURN", on_c_return, false}, {"C_RAISE", on_c_return, false},
};

static struct tool tool = {.preferred_id = 4, .events = events, .event_count = COUNT_OF(events), .moved = moved};

bool calls_hook_monitoring(void) {
    void *module = py.PySys_GetObject("monitoring");
    if (!missing && module && !(missing = py.PyObject_GetAttrString(module, "MISSING"))) py.PyErr_Clear();
    calls_hold_unseen_returns();
    return tool_claim(&tool);
}
