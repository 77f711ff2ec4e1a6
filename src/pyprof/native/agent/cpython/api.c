/* Looks CPython's API up. Called with the GIL; takes no lock and allocates nothing. A fork changes nothing. */
#include "agent/cpython/cpython.h"

struct cpython py;

extern char __start_pyprof_of_libpython[] __attribute__((visibility("hidden")));
extern char __stop_pyprof_of_libpython[] __attribute__((visibility("hidden")));

/* A file that is loaded again is the same library, but another `struct python`. */
bool cpython_load(void) {
    static const struct python *loaded;
    const struct python *python = agent_python();
    if (!python) return false;
    if (python == loaded) return py.library;
    memset(__start_pyprof_of_libpython, 0, __stop_pyprof_of_libpython - __start_pyprof_of_libpython);
    loaded = python;
    bool whole = true;
#define LOOK_UP(name) whole &= (*(void **)&py.name = library_symbol(python->library, #name)) != NULL;
#define LOOK_UP_FUNCTION(result, name, ...) LOOK_UP(name)
    CPYTHON_FUNCTIONS(LOOK_UP_FUNCTION)
    CPYTHON_OBJECTS(LOOK_UP)
    py.layout = python->build.layout;
    py.library = whole ? python->library : NULL;
    return whole;
}

void cpython_wrap(const void *builtin, cpython_function *replacement, cpython_function **original) {
    if (*original || !builtin || !cpython_is_builtin(builtin)) return;
    struct cpython_method *method = cpython_fields(builtin)[BUILTIN_METHOD];
    /* After an attach it may be the program's substitute, whose table could be read-only. */
    if (library_at(method) != py.library) return;
    *original = method->function;
    atomic_thread_fence(memory_order_release);
    method->function = replacement;
}

int32_t cpython_frame_offset(const void *frame) {
    const char *code = cpython_frame_code(frame), *bytecode = code + py.layout.code_bytecode;
    uint32_t copy = py.layout.frame_copy ? load32((const char *)frame + py.layout.frame_copy) : 0;
    if (copy) bytecode = pointer_at(pointer_at(code, py.layout.code_copies), 8 + 8 * (size_t)copy);
    return MAX((const char *)pointer_at(frame, py.layout.frame_instruction) - bytecode, 0);
}
