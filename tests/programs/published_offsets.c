/* Has the _PyRuntime that CPython's headers describe, and gives its own file to the walker. Prints each field of the
 * layout that comes back, and then what the compiler says that it is. */
#define Py_BUILD_CORE
#include <Python.h>
#include <fcntl.h>
#include <internal/pycore_frame.h>
#include <internal/pycore_runtime_init.h>

#include "walk/python_build.h"

__attribute__((section(".PyRuntime"), used)) static const _Py_DebugOffsets published =
    _Py_DebugOffsets_INIT("xdebugpy");

#define SAME(name, value) printf(#name " %zu %zu\n", (size_t)build.layout.name, (size_t)(value))
#define SHOW(name, type, field) SAME(name, offsetof(type, field))

static unsigned kind_shift(void) {
    PyASCIIObject string = {.state.kind = 1};
    uint32_t state;
    memcpy(&state, &string.state, sizeof state);
    return __builtin_ctz(state);
}

int main(void) {
    struct elf elf;
    struct python_build build = {0};
    if (!elf_open(&elf, open("/proc/self/exe", O_RDONLY))) return 1;
    python_identify(&elf, &build);
    if (build.kind != PYTHON_WALKED || !build.free_threaded) return 2;
    SHOW(runtime_interpreters, _PyRuntimeState, interpreters.head);
    SHOW(interpreter_next, PyInterpreterState, next);
    SHOW(interpreter_threads, PyInterpreterState, threads.head);
    SHOW(interpreter_gil, PyInterpreterState, ceval.gil);
    SHOW(interpreter_collecting, PyInterpreterState, gc.collecting);
    SHOW(thread_next, PyThreadState, next);
    SHOW(thread_interpreter, PyThreadState, interp);
    SHOW(thread_native_id, PyThreadState, native_thread_id);
    SHOW(thread_frame, PyThreadState, current_frame);
    SHOW(frame_size, _PyInterpreterFrame, localsplus);
    SHOW(frame_previous, _PyInterpreterFrame, previous);
    SHOW(frame_code, _PyInterpreterFrame, f_executable);
    SHOW(frame_instruction, _PyInterpreterFrame, instr_ptr);
    SHOW(frame_owner, _PyInterpreterFrame, owner);
    SHOW(frame_copy, _PyInterpreterFrame, tlbc_index);
    SHOW(code_first_line, PyCodeObject, co_firstlineno);
    SHOW(code_file, PyCodeObject, co_filename);
    SHOW(code_name, PyCodeObject, co_qualname);
    SHOW(code_lines, PyCodeObject, co_linetable);
    SHOW(code_bytecode, PyCodeObject, co_code_adaptive);
    SHOW(code_copies, PyCodeObject, co_tlbc);
    SHOW(object_type, PyObject, ob_type);
    SHOW(object_length, PyVarObject, ob_size);
    SHOW(type_name, PyTypeObject, tp_name);
    SHOW(bytes_data, PyBytesObject, ob_sval);
    SHOW(string_state, PyASCIIObject, state);
    SHOW(string_length, PyASCIIObject, length);
    SHOW(string_data, PyUnicodeObject, data);
    SAME(string_ascii_data, sizeof(PyASCIIObject));
    SAME(string_kind_shift, kind_shift());
}
