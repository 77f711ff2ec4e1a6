/* Reaches every thread state of Python 3.11, whose interpreters share one GIL. That guards all here.
 *
 * 3.11 announces no new state. But a state gets the memory for its frames from the arena allocator, just
 * before it runs the first, and that allocator can be wrapped. */
#include "agent/cpython/cpython.h"

static struct arena_allocator {
    void *context;
    void *(*allocate)(void *context, size_t size);
    void (*release)(void *context, void *memory, size_t size);
} arenas;

OF_LIBPYTHON static void *(*current_state)(void);
static void (*visitors[4])(void *state);

void cpython_set_hook(void *state, enum cpython_slot slot, cpython_hook *hook) {
    py.PyThreadState_EnterTracing(state);
    *(cpython_hook **)((char *)state + slot) = hook;
    py.PyThreadState_LeaveTracing(state); /* which tells the interpreter's loop */
}

static void *allocate(void *context, size_t size) {
    void *state = current_state();
    for (size_t i = 0; state && i < COUNT_OF(visitors) && visitors[i]; i++) visitors[i](state);
    return arenas.allocate(context, size);
}

void cpython_each_thread(void (*visit)(void *state)) {
    size_t at = 0;
    while (at < COUNT_OF(visitors) - 1 && visitors[at] && visitors[at] != visit) at++;
    visitors[at] = visit;
    if (!current_state && (current_state = library_symbol(py.library, "_PyThreadState_UncheckedGet"))) {
        py.PyObject_GetArenaAllocator(&arenas);
        py.PyObject_SetArenaAllocator(&(struct arena_allocator){arenas.context, allocate, arenas.release});
    }
    for (void *each = py.PyInterpreterState_Head(); each; each = py.PyInterpreterState_Next(each))
        for (void *state = py.PyInterpreterState_ThreadHead(each); state; state = py.PyThreadState_Next(state))
            visit(state);
}
