/* From Python 3.12. Python reports the return of a built-in only if some tool watched its call. With the hook
 * watching all, a new profile function would hear of calls that it never saw begin, such as that of
 * sys.setprofile itself, and the `profile` module fails on those. This holds them back. It runs on the thread
 * that sets the function, and takes no lock. */
#include "agent/calls/calls.h"
#include "agent/cpython/cpython.h"

#define WORDS_SEARCHED 12

OF_LIBPYTHON static cpython_hook *_Atomic trampoline; /* the C behind every function that sys.setprofile is given */

static struct counter *live_counter(void) {
    return this_counter && calls_live() && this_counter->recording == agent.recording ? this_counter : NULL;
}

/* Python tells it before it tells the hook, so the call is still the top one. */
PASSES_ON static int filter(void *object, void *frame, int what, void *builtin) {
    const struct counter *counter = what == TRACE_C_RETURN || what == TRACE_C_EXCEPTION ? live_counter() : NULL;
    if (counter && counter->top->sight == SIGHT_UNSEEN && cpython_is_builtin(builtin) &&
        counter->top->token == cpython_fields(builtin)[BUILTIN_METHOD])
        return 0;
    return trampoline(object, frame, what, builtin);
}

/* In every version, a thread state has the function two words before its object. */
static void put_filter(void *state, const void *object) {
    void **words = (void **)((char *)state + py.layout.thread_frame);
    for (size_t at = 1; at < WORDS_SEARCHED; at++)
        if (words[at + 2] == object && words[at]) {
            cpython_hook *none = NULL;
            atomic_compare_exchange_strong(&trampoline, &none, (cpython_hook *)words[at]);
            if (words[at] == trampoline) words[at] = filter;
            return;
        }
}

PASSES_ON static void *set(cpython_function *original, void *module, void *function) {
    enum sight sight = calls_python_has("getprofile") ? SIGHT_SEEN : SIGHT_UNSEEN;
    void *result = original(module, function, NULL);
    struct counter *counter = live_counter();
    if (!result || !counter) return result;
    for (struct call *call = counter->top; call > counter->calls && !call->sight; call--) call->sight = sight;
    if (function != py._Py_NoneStruct) put_filter(py.PyThreadState_Get(), function);
    return result;
}

#define WRAPPER(name)                                                   \
    OF_LIBPYTHON static cpython_function *original_##name;              \
    static void *on_##name(void *module, void *function, void *none) {  \
        return (void)none, set(original_##name, module, function);      \
    }
WRAPPER(setprofile)
WRAPPER(setprofile_everywhere)

void calls_hold_unseen_returns(void) {
    cpython_wrap(py.PySys_GetObject("setprofile"), on_setprofile, &original_setprofile);
    cpython_wrap(py.PySys_GetObject("_setprofileallthreads"), on_setprofile_everywhere, &original_setprofile_everywhere);
}
