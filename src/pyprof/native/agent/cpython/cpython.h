/* CPython's API for the features that follow its events, without its headers: an object is a `void *`.
 * Every function here needs the GIL, and none needs agent_enter but cpython_load. */
#pragma once

#include <stdarg.h>

#include "agent/agent.h"

/* Those that every version exports. */
#define CPYTHON_FUNCTIONS(X)                                         \
    X(int, Py_AddPendingCall, int (*)(void *), void *)               \
    X(void *, Py_CompileString, const char *, const char *, int)     \
    X(void, Py_DecRef, void *)                                       \
    X(void, Py_IncRef, void *)                                       \
    X(int, Py_IsInitialized, void)                                   \
    X(void *, Py_VaBuildValue, const char *, va_list)                \
    X(void *, PyCMethod_New, const void *, void *, void *, void *)   \
    X(void *, PyCode_GetCode, void *)                                \
    X(void, PyDict_Clear, void *)                                    \
    X(void *, PyDict_GetItemString, void *, const char *)            \
    X(void *, PyDict_New, void)                                      \
    X(int, PyDict_SetItem, void *, void *, void *)                   \
    X(void *, PyDict_Values, void *)                                 \
    X(void, PyErr_Clear, void)                                       \
    X(void, PyErr_Fetch, void **, void **, void **)                  \
    X(void, PyErr_Restore, void *, void *, void *)                   \
    X(void *, PyEval_EvalCode, void *, void *, void *)               \
    X(int, PyGC_Disable, void)                                       \
    X(int, PyGC_Enable, void)                                        \
    X(void *, PyInterpreterState_Head, void)                         \
    X(void *, PyInterpreterState_Main, void)                         \
    X(void *, PyInterpreterState_Next, void *)                       \
    X(void *, PyInterpreterState_ThreadHead, void *)                 \
    X(void *, PyIter_Next, void *)                                   \
    X(long, PyLong_AsLong, void *)                                   \
    X(void *, PyLong_FromVoidPtr, void *)                            \
    X(void *, PyObject_CallNoArgs, void *)                           \
    X(void *, PyObject_CallObject, void *, void *)                   \
    X(void, PyObject_GetArenaAllocator, void *)                      \
    X(void *, PyObject_GetAttrString, void *, const char *)          \
    X(void *, PyObject_GetIter, void *)                              \
    X(void, PyObject_SetArenaAllocator, void *)                      \
    X(int, PySet_Contains, void *, void *)                           \
    X(void *, PyUnicode_FromStringAndSize, const char *, ssize_t)    \
    X(void *, PySys_GetObject, const char *)                         \
    X(void, PyThreadState_EnterTracing, void *)                      \
    X(void *, PyThreadState_Get, void)                               \
    X(uint64_t, PyThreadState_GetID, void *)                         \
    X(void, PyThreadState_LeaveTracing, void *)                      \
    X(void *, PyThreadState_Next, void *)                            \
    X(void *, PyTuple_GetItem, void *, ssize_t)                      \
    X(unsigned long, PyType_GetFlags, const void *)                  \
    X(void *, PyType_GetSlot, const void *, int)                     \
    X(void *, PyUnicode_AsEncodedString, void *, const char *, const char *) \
    X(int, PyUnicode_CompareWithASCIIString, void *, const char *)   \
    X(uint32_t, PyUnicode_ReadChar, void *, ssize_t)                 \
    X(void *, PyWeakref_NewRef, void *, void *)

#define CPYTHON_OBJECTS(X) \
    X(_Py_NoneStruct) X(PyCFunction_Type) X(PyCMethod_Type) X(PyCode_Type) X(PyMethodDescr_Type) X(PyUnicode_Type)

extern struct cpython {
    const struct library *library;
    struct python_layout layout;
#define DECLARE(result, name, ...) result (*name)(__VA_ARGS__);
    CPYTHON_FUNCTIONS(DECLARE)
#undef DECLARE
#define DECLARE(name) void *name;
    CPYTHON_OBJECTS(DECLARE)
#undef DECLARE
} py __attribute__((visibility("hidden")));

/* Fills `py`. False if there is no CPython that the walker knows, or if it does not export its API. */
bool cpython_load(void);
/* On a variable that holds an address in Python's library. It is cleared if the library is loaded anew. */
#define OF_LIBPYTHON __attribute__((section("pyprof_of_libpython")))

/* Objects */

static inline void *pointer_at(const void *base, size_t offset) { return *(void *const *)((const char *)base + offset); }
static inline void *cpython_type(const void *object) { return pointer_at(object, py.layout.object_type); }

/* The words that follow an object's header, whose size depends on the build. */
static inline void **cpython_fields(const void *object) {
    return (void **)((const char *)object + py.layout.object_length);
}

enum { BUILTIN_METHOD, BUILTIN_SELF, BUILTIN_MODULE, BUILTIN_VECTORCALL = 4 };
enum { DESCRIPTOR_TYPE, DESCRIPTOR_METHOD = 3 };
enum { TYPE_NAME = 1, TYPE_DEALLOC = 4 };

/* PyMethodDef. Whatever its flags, up to three arguments can be passed on as they came. */
typedef void *cpython_function(void *self, void *second, void *third);
struct cpython_method {
    const char *name;
    cpython_function *function;
    int flags;
    const char *doc;
};

static inline bool cpython_is_builtin(const void *object) {
    return cpython_type(object) == py.PyCFunction_Type || cpython_type(object) == py.PyCMethod_Type;
}

/* Puts other C behind a built-in function, for good and in every interpreter. The object stays the same,
 * so a program sees no change. Once *original, which is OF_LIBPYTHON, is set, it does nothing. */
void cpython_wrap(const void *builtin, cpython_function *replacement, cpython_function **original);

/* Interpreter frames */

static inline const void *cpython_frame_code(const void *frame) {
    return (void *)((uintptr_t)pointer_at(frame, py.layout.frame_code) & ~(uintptr_t)3);
}

/* From 3.12 each entry into the interpreter has a frame that runs no code. Gives the first that does, or NULL. */
static inline const void *cpython_real_frame(const void *frame) {
    while (frame && ((const uint8_t *)frame)[py.layout.frame_owner] >= FIRST_ENTRY_OWNER)
        frame = pointer_at(frame, py.layout.frame_previous);
    return frame;
}

static inline const void *cpython_frame_caller(const void *frame) {
    return cpython_real_frame(pointer_at(frame, py.layout.frame_previous));
}

static inline const void *cpython_frame_of(const void *state) {
    const void *frame = pointer_at(state, py.layout.thread_frame);
    return cpython_real_frame(py.layout.cframe_previous ? pointer_at(frame, py.layout.cframe_frame) : frame);
}

/* In bytes, from the start of its code. */
int32_t cpython_frame_offset(const void *frame);

/* 3.11: the profile and trace functions, which belong to a thread state */

typedef int cpython_hook(void *object, void *frame_object, int what, void *argument);
enum cpython_slot { CPYTHON_PROFILE = 64, CPYTHON_TRACE = 72 };
enum { TRACE_CALL, TRACE_EXCEPTION, TRACE_LINE, TRACE_RETURN, TRACE_C_CALL, TRACE_C_EXCEPTION, TRACE_C_RETURN };

static inline const void *cpython_frame_in(const void *frame_object) { return cpython_fields(frame_object)[1]; }

static inline cpython_hook *cpython_get_hook(const void *state, enum cpython_slot slot) {
    return (cpython_hook *)pointer_at(state, slot);
}

/* Raises no audit event, and leaves the object that sys.getprofile or sys.gettrace gives. */
void cpython_set_hook(void *state, enum cpython_slot slot, cpython_hook *hook);

/* Visits every thread state now, and each later one before its first frame, whoever made the thread. A state
 * is visited again from time to time, also while the agent is quiet. `visit` must not call Python. */
void cpython_each_thread(void (*visit)(void *state));

/* From 3.12: sys.monitoring, in the main interpreter */

/* It gets the event's arguments and returns a reference; py._Py_NoneStruct needs no count. */
typedef void *tool_callback(void *self, void *const *arguments, size_t count, void *names);

struct tool_event {
    const char *name; /* as in sys.monitoring.events */
    tool_callback *callback;
    bool is_local; /* the tool turns it on itself, code by code */
};

/* The program cannot tell that a tool holds an id: sys.monitoring.get_tool says that it is free, and when
 * the program uses it the tool moves to another. */
struct tool {
    int preferred_id;
    const struct tool_event *events;
    size_t event_count;
    void (*leaving)(int id);    /* optional: it is about to give an id up, and must turn its local events off */
    void (*moved)(bool has_id); /* optional: the program took its id */
    _Atomic int held;
};

/* -1 while it has none. */
static inline int tool_id(const struct tool *tool) { return tool->held - 1; }

/* Takes an id, unless the tool has one, and turns its events on. False if none is free. */
bool tool_claim(struct tool *tool);
/* A callback may call it. */
void tool_release(struct tool *tool);
/* For python_ended: no tool has an id any more. */
void tool_forget_all(void);
/* Whether the program has a tool of its own. */
bool tool_others(void);
/* Calls a function of sys.monitoring with a tuple from Py_BuildValue. False, with no exception, if it fails. */
bool tool_call(const char *function, const char *format, ...);
