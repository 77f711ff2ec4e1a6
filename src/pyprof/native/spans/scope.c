/* pyprof.scope. A scope is known to the core by its address, so one object serves any number of threads, tasks and
 * recursive calls at once. In a frame that can be suspended, or a greenlet, it is asynchronous, and the frame tells its uses apart.
 *
 * Rules: those of module.c.
 */
#include "spans/module.h"

/* The flags of generators, coroutines and asynchronous generators, as the inspect module documents them. */
enum { GENERATOR = 0x20, SUSPENDS = GENERATOR | 0x80 | 0x100 | 0x200 };

typedef struct {
    PyObject_HEAD
    Mark mark;
    int async_open; /* asynchronous uses of it that have not ended */
    int nested;     /* whether any use of it has gone to a thread's lane */
    int unrecorded; /* whether any use of it was left out */
} Scope;

static PyTypeObject *scope_type;
static PyObject *co_flags, *greenlet_name, *parent_name, *modules;

/* 1 or 0, or -1 with an exception set. */
static int can_be_suspended(PyFrameObject *frame) {
    if (!frame) return 0;
    PyObject *code = (PyObject *)PyFrame_GetCode(frame);
#ifdef Py_GIL_DISABLED
    long flags = ((PyCodeObject *)code)->co_flags;
#else
    static PyObject *plain_code; /* the last that cannot; held, so that its address is not reused */
    long flags = 0;
    if (code != plain_code) {
        PyObject *number = PyObject_GetAttr(code, co_flags), *before = plain_code;
        flags = number ? PyLong_AsLong(number) : -1;
        Py_XDECREF(number);
        if (!(flags & SUSPENDS)) {
            plain_code = code;
            code = before;
        }
    }
#endif
    Py_XDECREF(code);
    if (flags < 0) return -1;
    if (!(flags & GENERATOR)) return (flags & SUSPENDS) != 0;
    PyObject *nests = try_helper("generator_nests", (PyObject *)frame);
    int suspends = nests ? nests != Py_True : -1;
    Py_XDECREF(nests);
    return suspends;
}

/* Whether a greenlet other than the thread's first is running. 1 or 0, or -1 with an exception set. */
static int is_in_greenlet(void) {
    static PyObject *current_greenlet;
    static Py_ssize_t modules_seen; /* it is looked for only when a module has been imported */
    if (!PYPROF_LOAD_(&current_greenlet)) {
        Py_ssize_t count = PyDict_Size(modules);
        if (count == PYPROF_LOAD_(&modules_seen)) return 0;
        PyObject *module = PyDict_Contains(modules, greenlet_name) > 0 ? PyObject_GetItem(modules, greenlet_name) : NULL;
        PyObject *function = module ? PyObject_GetAttrString(module, "getcurrent") : NULL;
        Py_XDECREF(module);
        if (!function) {
            if (!PyErr_Occurred()) PYPROF_STORE_(&modules_seen, count);
            PyErr_Clear(); /* It is still being imported. */
            return 0;
        }
        PYPROF_STORE_(&current_greenlet, function);
    }
    PyObject *greenlet = PyObject_CallNoArgs(PYPROF_LOAD_(&current_greenlet));
    PyObject *parent = greenlet ? PyObject_GetAttr(greenlet, parent_name) : NULL;
    int has_parent = parent && parent != Py_None;
    if (!parent && PyErr_ExceptionMatches(PyExc_RuntimeError)) PyErr_Clear(); /* greenlet has been finalized */
    Py_XDECREF(parent);
    Py_XDECREF(greenlet);
    return !parent && PyErr_Occurred() ? -1 : has_parent;
}

int may_share_thread(void) {
    int suspends = can_be_suspended(PyEval_GetFrame());
    return suspends ? suspends : is_in_greenlet();
}

static PyObject *scope_enter(PyObject *object, PyObject *Py_UNUSED(unused)) {
    Scope *self = (Scope *)object;
    pyprof_core_t_ *core = pyprof_core_();
    if (!pyprof_is_wanted_(core, &self->mark.label)) {
        PYPROF_STORE_(&self->unrecorded, 1);
        if (PYPROF_LOAD_(&self->nested)) core->start(NULL, (uintptr_t)self);
        Py_RETURN_NONE;
    }
    pyprof_label_ label = self->mark.label;
    PyFrameObject *frame = PyEval_GetFrame();
    PyObject *encoded = NULL;
    int suspends = can_be_suspended(frame);
    if (!suspends) suspends = is_in_greenlet();
    if (suspends < 0 || (self->mark.args && !(encoded = encode_args(self->mark.args, &label)))) return NULL;
    if (!suspends && !PYPROF_LOAD_(&self->nested)) PYPROF_STORE_(&self->nested, 1);
    int is_open = suspends ? owned_start(&label, (uintptr_t)self, (uintptr_t)frame) : 0;
    if (!suspends) core->start(&label, (uintptr_t)self);
    else if (is_open > 0) PYPROF_ADD_(&self->async_open, 1);
    else PYPROF_STORE_(&self->unrecorded, 1);
    Py_XDECREF(encoded);
    return is_open < 0 ? NULL : Py_NewRef(Py_None);
}

static PyObject *scope_exit(PyObject *object, PyObject *const *values, Py_ssize_t count) {
    Scope *self = (Scope *)object;
    pyprof_core_t_ *core = pyprof_core_();
    uint64_t key = (uintptr_t)self;
    int raised = count && values[0] != Py_None && values[0] != PyExc_GeneratorExit;
    if (!PYPROF_LOAD_(&self->async_open)) {
        if (PYPROF_LOAD_(&self->nested)) core->leave(key, raised);
    } else if (core->async_stop(key, (uintptr_t)PyEval_GetFrame()) ||
               (!core->leave(key, raised) && !PYPROF_LOAD_(&self->unrecorded) && core->async_stop(key, 0))) {
        /* The last case is a scope that is left from another frame than entered it, as by __aexit__. */
        PYPROF_ADD_(&self->async_open, -1);
    }
    Py_RETURN_NONE;
}

static PyObject *scope_decorate(PyObject *self, PyObject *arguments, PyObject *Py_UNUSED(keywords)) {
    PyObject *function;
    return PyArg_ParseTuple(arguments, "O:scope", &function) ? call_helper("decorated", self, function) : NULL;
}

static void scope_free(PyObject *self) {
    mark_release(&((Scope *)self)->mark);
    PyObject_Free(self);
    Py_DECREF(scope_type);
}

PyObject *scope_new(PyObject *Py_UNUSED(module), PyObject *const *values, Py_ssize_t count, PyObject *keywords) {
    if (count == 1 && !keywords && !PyUnicode_CheckExact(values[0]) && PyCallable_Check(values[0]))
        return call_helper("decorated_by_name", values[0], NULL);
    Scope *self = PyObject_New(Scope, scope_type);
    if (!self) return NULL;
    self->async_open = self->nested = self->unrecorded = 0;
    if (mark_parse(&self->mark, "scope", TAKES_CATEGORY | TAKES_ARGS, values, count, keywords)) Py_CLEAR(self);
    return (PyObject *)self;
}

int scope_prepare(void) {
    static PyMethodDef methods[] = {
        {"__enter__", scope_enter, METH_NOARGS, NULL},
        {"__exit__", AS_METHOD(scope_exit), METH_FASTCALL, NULL},
        {NULL, NULL, 0, NULL},
    };
    static PyType_Slot slots[] = {
        {Py_tp_methods, methods}, {Py_tp_call, scope_decorate}, {Py_tp_dealloc, scope_free}, {0, NULL}};
    static PyType_Spec spec = {
        "pyprof._spans.Scope", sizeof(Scope), 0, Py_TPFLAGS_IMMUTABLETYPE | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
    scope_type = (PyTypeObject *)PyType_FromSpec(&spec);
    modules = Py_NewRef(PyImport_GetModuleDict());
    return scope_type && (co_flags = PyUnicode_InternFromString("co_flags")) &&
                   (greenlet_name = PyUnicode_InternFromString("greenlet._greenlet")) &&
                   (parent_name = PyUnicode_InternFromString("parent"))
               ? 0
               : -1;
}
