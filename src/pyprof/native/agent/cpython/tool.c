/* Holds ids of sys.monitoring, and gives way to the program. Called on any thread that may call Python.
 * It takes no lock, and keeps no object. A fork changes nothing. */
#include "agent/cpython/cpython.h"

#define TOOL_IDS 6
#define METH_O 0x08
#define METH_FASTCALL 0x80

static struct tool *_Atomic holders[TOOL_IDS];
static const void *main_module;
static PER_THREAD bool is_own_call;

static void *attribute(void *object, const char *name) {
    void *found = object ? py.PyObject_GetAttrString(object, name) : NULL;
    if (!found) py.PyErr_Clear();
    return found;
}

static void *call_with(const char *name, const char *format, va_list values) {
    void *function = attribute(py.PySys_GetObject("monitoring"), name);
    void *arguments = function ? py.Py_VaBuildValue(format, values) : NULL;
    bool was_own = is_own_call;
    is_own_call = true;
    void *result = arguments ? py.PyObject_CallObject(function, arguments) : NULL;
    is_own_call = was_own;
    if (!result) py.PyErr_Clear();
    py.Py_DecRef(arguments);
    py.Py_DecRef(function);
    py.Py_DecRef(result);
    return result; /* only to compare */
}

static const void *call(const char *name, const char *format, ...) {
    va_list values;
    va_start(values, format);
    void *result = call_with(name, format, values);
    va_end(values);
    return result;
}

bool tool_call(const char *function, const char *format, ...) {
    va_list values;
    va_start(values, format);
    void *result = call_with(function, format, values);
    va_end(values);
    return result;
}

static long event_bit(const char *name) {
    void *events = attribute(py.PySys_GetObject("monitoring"), "events"), *number = attribute(events, name);
    long bit = number ? py.PyLong_AsLong(number) : 0;
    py.Py_DecRef(number);
    py.Py_DecRef(events);
    return bit;
}

static void *do_nothing(void *self, void *arguments, void *count) {
    (void)self, (void)arguments, (void)count;
    return py._Py_NoneStruct;
}

/* Called directly, a callback costs less, and does not count towards the recursion limit. */
static bool register_callback(int id, long bit, tool_callback *callback) {
    static const struct cpython_method method = {"pyprof", do_nothing, METH_FASTCALL, NULL};
    void *builtin = py.PyCMethod_New(&method, NULL, NULL, NULL);
    if (!builtin) return py.PyErr_Clear(), false;
    cpython_fields(builtin)[BUILTIN_VECTORCALL] = callback;
    return call("register_callback", "(ilN)", id, bit, builtin);
}

static void give_up(const struct tool *tool, int id) {
    holders[id] = NULL;
    call("set_events", "(ii)", id, 0);
    for (size_t i = 0; i < tool->event_count; i++)
        call("register_callback", "(ilO)", id, event_bit(tool->events[i].name), py._Py_NoneStruct);
    call("free_tool_id", "(i)", id);
}

static bool take(struct tool *tool, int id) {
    if (call("get_tool", "(i)", id) != py._Py_NoneStruct || !call("use_tool_id", "(is)", id, "pyprof")) return false;
    long everywhere = 0;
    bool registered = true;
    for (const struct tool_event *event = tool->events; event < tool->events + tool->event_count; event++) {
        long bit = event_bit(event->name);
        registered &= register_callback(id, bit, event->callback);
        if (!event->is_local) everywhere |= bit;
    }
    if (!registered || !call("set_events", "(il)", id, everywhere)) return give_up(tool, id), false;
    holders[id] = tool;
    tool->held = id + 1;
    return true;
}

/* The low ids are those that debuggers, coverage and cProfile ask for. */
static bool take_any(struct tool *tool, int except) {
    for (int id = TOOL_IDS - 1; id >= 0; id--)
        if (id != except && take(tool, id)) return true;
    return false;
}

void tool_release(struct tool *tool) {
    int held = atomic_exchange(&tool->held, 0);
    if (!held) return;
    if (tool->leaving) tool->leaving(held - 1);
    give_up(tool, held - 1);
}

void tool_forget_all(void) {
    for (int id = 0; id < TOOL_IDS; id++) {
        struct tool *tool = atomic_exchange(&holders[id], NULL);
        if (tool) tool->held = 0;
    }
}

bool tool_others(void) {
    for (int id = 0; id < TOOL_IDS; id++)
        if (!holders[id] && call("get_tool", "(i)", id) != py._Py_NoneStruct) return true;
    return false;
}

/* The id that the program names, if a tool holds it, or -1. */
static int held_id(const void *module, void *argument) {
    const unsigned long is_int = 1ul << 24;
    if (is_own_call || module != main_module || !(py.PyType_GetFlags(cpython_type(argument)) & is_int)) return -1;
    long id = py.PyLong_AsLong(argument);
    if (id == -1) py.PyErr_Clear();
    return id >= 0 && id < TOOL_IDS && holders[id] ? id : -1;
}

static void make_way(int id) {
    struct tool *tool = id < 0 ? NULL : atomic_exchange(&holders[id], NULL);
    if (!tool) return;
    tool_release(tool);
    bool has_id = take_any(tool, id);
    if (tool->moved) tool->moved(has_id);
}

#define TAKING_AN_ID(X)                                                                                    \
    X(use_tool_id, METH_FASTCALL) X(free_tool_id, METH_O) X(clear_tool_id, METH_O)                         \
    X(register_callback, METH_FASTCALL) X(get_events, METH_O) X(set_events, METH_FASTCALL)                 \
    X(get_local_events, METH_FASTCALL) X(set_local_events, METH_FASTCALL)

#define DEFINE(name, flags)                                                    \
    OF_LIBPYTHON static cpython_function *original_##name;                     \
    static void *wrapped_##name(void *module, void *given, void *count) {      \
        if (flags == METH_O) make_way(held_id(module, given));                 \
        else if (count) make_way(held_id(module, *(void **)given));            \
        return original_##name(module, given, count);                          \
    }
TAKING_AN_ID(DEFINE)

OF_LIBPYTHON static cpython_function *original_get_tool;

static void *wrapped_get_tool(void *module, void *id, void *unused) {
    return held_id(module, id) < 0 ? original_get_tool(module, id, unused) : py._Py_NoneStruct;
}

static void wrap(const char *name, int flags, cpython_function *replacement, cpython_function **original) {
    void *builtin = attribute(py.PySys_GetObject("monitoring"), name);
    if (builtin && cpython_is_builtin(builtin) &&
        ((struct cpython_method *)cpython_fields(builtin)[BUILTIN_METHOD])->flags == flags)
        cpython_wrap(builtin, replacement, original);
    py.Py_DecRef(builtin);
}

bool tool_claim(struct tool *tool) {
    if (tool->held) return true;
    main_module = py.PySys_GetObject("monitoring");
#define WRAP(name, flags) wrap(#name, flags, wrapped_##name, &original_##name);
    TAKING_AN_ID(WRAP)
    WRAP(get_tool, METH_O)
    return take(tool, tool->preferred_id) || take_any(tool, tool->preferred_id);
}
