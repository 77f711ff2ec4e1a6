/* Prints where CPython's headers put the fields that pyprof reads by offsets of its own. Those of an object count from
 * the end of its header. Compiled with and without Py_GIL_DISABLED, it must print the same. */
#define Py_BUILD_CORE
#include <Python.h>
#include <internal/pycore_dict.h>
#include <internal/pycore_frame.h>
#include <internal/pycore_moduleobject.h>
#include <internal/pycore_runtime.h>

#define SHOW(type, field) printf(#type "." #field " %zu\n", offsetof(type, field))
#define FIELD(type, field) printf(#type "." #field " %zu\n", offsetof(type, field) - sizeof(PyObject))

int main(void) {
    FIELD(PyTypeObject, tp_name), FIELD(PyTypeObject, tp_basicsize), FIELD(PyTypeObject, tp_itemsize);
    FIELD(PyTypeObject, tp_flags), FIELD(PyTypeObject, tp_base), FIELD(PyTypeObject, tp_dictoffset);
    FIELD(PyTypeObject, tp_weaklistoffset), FIELD(PyHeapTypeObject, ht_cached_keys);
    FIELD(PyDictObject, ma_used), FIELD(PyDictObject, ma_keys), FIELD(PyDictObject, ma_values);
    SHOW(PyDictKeysObject, dk_log2_size), SHOW(PyDictKeysObject, dk_log2_index_bytes), SHOW(PyDictKeysObject, dk_kind);
    SHOW(PyDictKeysObject, dk_usable), SHOW(PyDictKeysObject, dk_nentries), SHOW(PyDictKeysObject, dk_indices);
    SHOW(PyDictValues, capacity), SHOW(PyDictValues, embedded), SHOW(PyDictValues, valid), SHOW(PyDictValues, values);
    FIELD(PyListObject, ob_item), FIELD(PyListObject, allocated), FIELD(PyTupleObject, ob_item);
    FIELD(PySetObject, mask), FIELD(PySetObject, table), FIELD(PySetObject, smalltable);
    FIELD(PyLongObject, long_value), FIELD(PyByteArrayObject, ob_alloc), FIELD(PyByteArrayObject, ob_bytes);
    FIELD(PyModuleObject, md_dict), FIELD(PyCellObject, ob_ref), FIELD(PyFunctionObject, func_code);
    FIELD(PyMethodObject, im_func), FIELD(PyMethodObject, im_self), FIELD(PyCFunctionObject, m_self);
    FIELD(PyWeakReference, wr_object), FIELD(PyWeakReference, wr_callback);
    FIELD(PyCodeObject, co_names), FIELD(PyCodeObject, co_exceptiontable), FIELD(PyCodeObject, co_stacksize);
    FIELD(PyCodeObject, co_nlocalsplus), FIELD(PyCodeObject, co_version), FIELD(PyCodeObject, co_localsplusnames);
    FIELD(PyGenObject, gi_frame_state), FIELD(PyGenObject, gi_iframe);
    FIELD(PyFrameObject, f_frame), FIELD(PyFrameObject, _f_frame_data);
    SHOW(_PyInterpreterFrame, f_funcobj), SHOW(_PyInterpreterFrame, f_globals), SHOW(_PyInterpreterFrame, f_locals);
    SHOW(_PyInterpreterFrame, stackpointer);
    SHOW(PyThreadState, interp), SHOW(PyThreadState, eval_breaker), SHOW(PyThreadState, thread_id);
    SHOW(PyThreadState, native_thread_id), SHOW(PyThreadState, context), SHOW(PyThreadState, context_ver);
    SHOW(_Py_DebugOffsets, thread_state), SHOW(_Py_DebugOffsets, interpreter_frame);
    SHOW(_Py_DebugOffsets, code_object), SHOW(_Py_DebugOffsets, unicode_object), SHOW(_Py_DebugOffsets, gc);
}
