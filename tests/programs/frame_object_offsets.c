/* Prints where the headers of CPython 2.7 or 3.6 to 3.10 put what the walker reads, under the names of its layout. */
#define Py_BUILD_CORE
#include <Python.h>
#include <frameobject.h>
#include <stddef.h>
#if PY_MAJOR_VERSION == 2
#define PyBytesObject PyStringObject
#endif
#if PY_VERSION_HEX >= 0x03090000
#include <internal/pycore_interp.h>
#include <internal/pycore_runtime.h>
#elif PY_VERSION_HEX >= 0x03080000
#include <internal/pycore_pystate.h>
#elif PY_VERSION_HEX >= 0x03070000
#include <internal/pystate.h>
#endif

#define SHOW(name, type, field) printf(#name " %zu\n", offsetof(type, field))

int main(void) {
    SHOW(interpreter_next, PyInterpreterState, next);
    SHOW(interpreter_threads, PyInterpreterState, tstate_head);
    SHOW(thread_next, PyThreadState, next);
    SHOW(thread_interpreter, PyThreadState, interp);
    SHOW(thread_frame, PyThreadState, frame);
    SHOW(thread_native_id, PyThreadState, thread_id);
    SHOW(thread_gilstate_counter, PyThreadState, gilstate_counter);
    SHOW(frame_previous, PyFrameObject, f_back);
    SHOW(frame_code, PyFrameObject, f_code);
    SHOW(frame_instruction, PyFrameObject, f_lasti);
    SHOW(code_first_line, PyCodeObject, co_firstlineno);
    SHOW(code_bytecode, PyCodeObject, co_code);
    SHOW(code_file, PyCodeObject, co_filename);
    SHOW(code_name, PyCodeObject, co_name);
    SHOW(object_type, PyObject, ob_type);
    SHOW(object_length, PyVarObject, ob_size);
    SHOW(type_name, PyTypeObject, tp_name);
    SHOW(bytes_data, PyBytesObject, ob_sval);
#if PY_VERSION_HEX >= 0x030a0000
    SHOW(frame_stack_top, PyFrameObject, f_stackdepth);
    SHOW(code_lines, PyCodeObject, co_linetable);
#else
    SHOW(frame_stack_top, PyFrameObject, f_stacktop);
    SHOW(code_lines, PyCodeObject, co_lnotab);
#endif
#if PY_MAJOR_VERSION == 3
    SHOW(string_state, PyASCIIObject, state);
    SHOW(string_length, PyASCIIObject, length);
    SHOW(string_data, PyUnicodeObject, data);
    printf("string_ascii_data %zu\n", sizeof(PyASCIIObject));
#endif
#if PY_VERSION_HEX >= 0x03080000
    SHOW(runtime_signal_flag, _PyRuntimeState, ceval.signals_pending);
#endif
#if PY_VERSION_HEX >= 0x03070000
    SHOW(runtime_interpreters, _PyRuntimeState, interpreters.head);
#endif
}
