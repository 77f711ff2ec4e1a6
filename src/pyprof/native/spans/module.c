/* The span API for Python, over the core of pyprof.h.
 *
 * Rules: the stable ABI of 3.11, or a free-threaded build's own. Nothing here relies on the GIL: the globals are set
 * once, at import. A recording function raises only for arguments of the wrong type.
 */
#include "spans/module.h"

#define UNREAD_ARGS "{\"pyprof\":\"the arguments could not be read\"}"

static PyObject *find_helper(const char *name) {
    PyObject *key = PyUnicode_FromString("pyprof.spans.helpers");
    PyObject *helpers = key ? PyImport_GetModule(key) : NULL;
    if (key && !helpers && !PyErr_Occurred()) helpers = PyImport_Import(key);
    PyObject *function = helpers ? PyObject_GetAttrString(helpers, name) : NULL;
    Py_XDECREF(helpers);
    Py_XDECREF(key);
    return function;
}

PyObject *call_helper(const char *name, PyObject *first, PyObject *second) {
    PyObject *function = find_helper(name);
    PyObject *result = function ? PyObject_CallFunctionObjArgs(function, first, second, NULL) : NULL;
    Py_XDECREF(function);
    return result;
}

PyObject *try_helper(const char *name, PyObject *argument) {
    PyObject *function = find_helper(name);
    if (function) {
        PyObject *result = PyObject_CallFunctionObjArgs(function, argument, NULL);
        Py_DECREF(function);
        return result;
    }
    /* Only what an import raises. Anything else, TimeoutError for one, may be from the program's signal handler. */
    if (!PyErr_ExceptionMatches(PyExc_ImportError) && !PyErr_ExceptionMatches(PyExc_AttributeError) &&
        !PyErr_ExceptionMatches(PyExc_RuntimeError) && !PyErr_ExceptionMatches(PyExc_PermissionError) &&
        PyErr_Occurred() != PyExc_OSError)
        return NULL;
    PyErr_Clear();
    Py_RETURN_NONE;
}

static int take_text(PyObject *given, const char *what, size_t most_bytes, PyObject **held, const char **text,
                     size_t *size_bytes) {
    if (!PyUnicode_CheckExact(given) && !PyUnicode_Check(given)) {
        PyErr_Format(PyExc_TypeError, "a span's %s must be a str, not %R", what, (PyObject *)Py_TYPE(given));
        return -1;
    }
    Py_ssize_t size;
    if ((*text = PyUnicode_AsUTF8AndSize(given, &size))) {
        *held = Py_NewRef(given);
    } else { /* It has lone surrogates, as a file name that is not UTF-8 does. */
        PyErr_Clear();
        if (!(*held = call_helper("storable", given, NULL)) || !(*text = PyUnicode_AsUTF8AndSize(*held, &size)))
            return -1;
    }
    *size_bytes = pyprof_fitting_(*text, (size_t)size, most_bytes);
    return 0;
}

static int take_id(Mark *mark, PyObject *id) {
    mark->id = PyLong_Check(id) ? PyLong_AsUnsignedLongLongMask(id) : (uint64_t)PyObject_Hash(id);
    if (PyLong_Check(id)) { /* Fold in what lies beyond 64 bits, as in a UUID. */
        Py_hash_t hash = PyObject_Hash(id);
        if ((uint64_t)hash != mark->id) mark->id = mark->id * 31 + (uint64_t)hash;
    }
    return PyErr_Occurred() ? -1 : 0;
}

int mark_parse(Mark *mark, const char *function, int takes, PyObject *const *values, Py_ssize_t count,
               PyObject *keywords) {
    *mark = (Mark){0};
    pyprof_label_ *label = &mark->label;
    if (count != (takes & TAKES_VALUE ? 2 : 1)) {
        const char *wanted = takes & TAKES_VALUE ? "a name and a value" : "a name";
        PyErr_Format(PyExc_TypeError, "%s() takes %s by position, and the rest by keyword", function, wanted);
        return -1;
    }
    if (take_text(values[0], "name", PYPROF_NAME_BYTES_, &mark->name, &label->name, &label->name_bytes)) return -1;
    PyObject *args = Py_None;
    for (Py_ssize_t index = 0; keywords && index < PyTuple_Size(keywords); index++) {
        PyObject *keyword = PyTuple_GetItem(keywords, index), *value = values[count + index];
        if (takes & TAKES_CATEGORY && !PyUnicode_CompareWithASCIIString(keyword, "category")) {
            if (take_text(value, "category", PYPROF_CATEGORY_BYTES_, &mark->category, &label->category,
                          &label->category_bytes))
                return -1;
        } else if (takes & TAKES_ARGS && !PyUnicode_CompareWithASCIIString(keyword, "args")) {
            args = value;
        } else if (takes & TAKES_ID && !PyUnicode_CompareWithASCIIString(keyword, "id")) {
            if (take_id(mark, value)) return -1;
        } else {
            const char *hint = takes & TAKES_ARGS ? "; values of your own go in args={...}" : "";
            PyErr_Format(PyExc_TypeError, "%s() has no keyword %R%s", function, keyword, hint);
            return -1;
        }
    }
    if (args != Py_None) mark->args = Py_NewRef(args);
    return 0;
}

PyObject *encode_args(PyObject *args, pyprof_label_ *label) {
    Py_ssize_t size = 0;
    PyObject *encoded = try_helper("encoded", args);
    if (encoded == Py_None) size = (Py_ssize_t)strlen(label->args = UNREAD_ARGS);
    else if (encoded && !(label->args = PyUnicode_AsUTF8AndSize(encoded, &size))) Py_CLEAR(encoded);
    if (size > PYPROF_ARGS_BYTES_) size = (Py_ssize_t)strlen(label->args = PYPROF_TOO_LONG_);
    label->args_bytes = (size_t)size;
    return encoded;
}

void mark_release(Mark *mark) {
    Py_XDECREF(mark->name);
    Py_XDECREF(mark->category);
    Py_XDECREF(mark->args);
}

static int start_named(const Mark *mark) {
    pyprof_core_t_ *core = pyprof_core_();
    int is_open = owned_start(&mark->label, pyprof_key_of_(&mark->label, mark->id), 0);
    if (is_open >= 0) PYPROF_ADD_(is_open ? &core->named_open : &core->named_unrecorded, 1);
    return is_open < 0;
}

static inline PyObject *act(int action, const char *function, int takes, PyObject *const *values, Py_ssize_t count,
                            PyObject *keywords) {
    Mark mark;
    PyObject *encoded = NULL;
    int failed = mark_parse(&mark, function, takes, values, count, keywords);
    double value = !failed && takes & TAKES_VALUE ? PyFloat_AsDouble(values[1]) : 0;
    failed = failed || (value == -1 && PyErr_Occurred());
    int wanted = !failed && pyprof_is_wanted_(pyprof_core_(), &mark.label);
    if (wanted && mark.args) failed = !(encoded = encode_args(mark.args, &mark.label));
    if (!failed && wanted && action == PYPROF_DO_ASYNC_START_) failed = start_named(&mark);
    else if (!failed) pyprof_do_(action, &mark.label, wanted, mark.id, value);
    Py_XDECREF(encoded);
    mark_release(&mark);
    return failed ? NULL : Py_NewRef(Py_None);
}

#define ACTION(function, action, takes)                                                                        \
    static PyObject *function(PyObject *Py_UNUSED(module), PyObject *const *values, Py_ssize_t count,          \
                              PyObject *keywords) {                                                            \
        return act(action, #function, takes, values, count, keywords);                                         \
    }

ACTION(start, PYPROF_DO_START_, TAKES_CATEGORY | TAKES_ARGS)
ACTION(async_start, PYPROF_DO_ASYNC_START_, TAKES_CATEGORY | TAKES_ARGS | TAKES_ID)
ACTION(async_stop, PYPROF_DO_ASYNC_STOP_, TAKES_ID)
ACTION(instant, PYPROF_DO_INSTANT_, TAKES_CATEGORY | TAKES_ARGS)
ACTION(counter, PYPROF_DO_COUNTER_, TAKES_CATEGORY | TAKES_VALUE)

static PyObject *stop(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused)) {
    PYPROF_STOP();
    Py_RETURN_NONE;
}

static PyObject *enable(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const char *categories;
    if (!PyArg_ParseTuple(arguments, "z", &categories)) return NULL;
    return PYPROF_ENABLE(categories) ? PyErr_NoMemory() : Py_NewRef(Py_None);
}

static PyObject *disable(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused)) {
    PYPROF_DISABLE();
    Py_RETURN_NONE;
}

static PyObject *clear(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused)) {
    Py_BEGIN_ALLOW_THREADS PYPROF_CLEAR();
    Py_END_ALLOW_THREADS Py_RETURN_NONE;
}

static PyObject *set_memory_limit(PyObject *Py_UNUSED(module), PyObject *given) {
    Py_ssize_t size_bytes = PyNumber_AsSsize_t(given, NULL);
    if (size_bytes == -1 && PyErr_Occurred()) return NULL;
    if (!PYPROF_SET_MEMORY_LIMIT((size_t)size_bytes)) Py_RETURN_NONE;
    if (errno == EBUSY) return PyErr_Format(PyExc_RuntimeError, "set the memory limit before the first span");
    return PyErr_Format(PyExc_ValueError, "the memory limit is in bytes, from 64 KiB to 4 GiB, not %R", given);
}

#define MARKS (METH_FASTCALL | METH_KEYWORDS)
#define DETAILS "category='default', args=None)\n--\n\n"

static PyMethodDef functions[] = {
    {"scope", AS_METHOD(scope_new), MARKS,
     "scope(name, /, *, " DETAILS "A span for a `with` block or, as a decorator, for each call of a function."},
    {"start", AS_METHOD(start), MARKS, "start(name, /, *, " DETAILS "Starts a span on this thread."},
    {"stop", stop, METH_NOARGS, "stop()\n--\n\nEnds the innermost span that start() began on this thread."},
    {"async_start", AS_METHOD(async_start), MARKS,
     "async_start(name, /, *, id=0, " DETAILS "Starts a span that may overlap others, and end on any thread."},
    {"async_stop", AS_METHOD(async_stop), MARKS,
     "async_stop(name, /, *, id=0)\n--\n\nEnds the oldest open asynchronous span with this name and id."},
    {"instant", AS_METHOD(instant), MARKS, "instant(name, /, *, " DETAILS "Marks a moment."},
    {"counter", AS_METHOD(counter), MARKS,
     "counter(name, value, /, *, category='default')\n--\n\nNotes the value that a quantity has now."},
    {"enable", enable, METH_VARARGS, NULL},
    {"disable", disable, METH_NOARGS, "disable()\n--\n\nRecords nothing new. Open spans still end."},
    {"clear", clear, METH_NOARGS, "clear()\n--\n\nLeaves all that has ended so far out of later snapshots."},
    {"set_memory_limit", set_memory_limit, METH_O,
     "set_memory_limit(size_bytes, /)\n--\n\nSets the memory for finished spans. Call it before the first span."},
    {"read_own", read_own, METH_NOARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT, .m_name = "pyprof._spans", .m_size = -1, .m_methods = functions};

PyMODINIT_FUNC PyInit__spans(void) {
    PyObject *module = PyModule_Create(&definition);
    if (module && (scope_prepare() || owner_prepare(module) || reader_prepare(module))) Py_CLEAR(module);
#ifdef Py_GIL_DISABLED
    if (module) PyUnstable_Module_SetGIL(module, Py_MOD_GIL_NOT_USED);
#endif
    return module;
}
