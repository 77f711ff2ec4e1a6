/* Makes an asynchronous span the owner of what its task runs, by way of a context variable: see walk/span_owner.h.
 *
 * The variable is never reset. A span that has ended owns nothing more, and a reader goes on to its parent.
 *
 * Rules: those of module.c. An owner does not change once the variable holds it. A span that cannot be made an owner,
 * as at shutdown, is still recorded.
 */
#include "spans/module.h"
#include "walk/span_owner.h"

#define REQUEST_CATEGORY "request"
#define MOST_STATE_WORDS 36
/* Spans that overlap without end would otherwise make a chain without end. */
#define MOST_DEPTH 256

typedef struct Owner {
    PyObject_HEAD uint32_t serial; /* 0: the span was not recorded */
    uint32_t depth;
    struct Owner *parent;
    bool is_request;
    /* The span is open while this seat of this process's memory has this version. */
    int64_t created_ns;
    uint64_t seat, version;
} Owner;

__attribute__((visibility("default"))) struct owner_guide pyprof_owner_guide_1;

static PyTypeObject *owner_type;
static PyObject *get_owner, *set_owner; /* the variable's methods */
static uint32_t last_serial;

static pyprof_seat_ *seat_of(const Owner *owner) {
    pyprof_region_ *region = PYPROF_LOAD_(&pyprof_core_()->region);
    if (!owner->serial || !region || region->created_ns != owner->created_ns) return NULL;
    pyprof_seat_ *seat = &region->seats[owner->seat];
    return PYPROF_LOAD_(&seat->version) == owner->version ? seat : NULL;
}

static uint64_t own_word(void *Py_UNUSED(source), uint64_t address) {
    uint64_t word;
    memcpy(&word, (const void *)(uintptr_t)address, sizeof word);
    return word;
}

/* Called in a new context that holds only the variable, with `probe` as its value. */
static PyObject *describe_contexts(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *variable, *context, *probe;
    if (!PyArg_ParseTuple(arguments, "OOO", &variable, &context, &probe)) return NULL;
    uint64_t hash = (uint64_t)PyObject_Hash(variable), fields = sizeof(PyObject);
    uint32_t folded = (uint32_t)hash ^ (uint32_t)(hash >> 32);
    struct owner_guide guide = {.variable = (uintptr_t)variable,
                                .owner_type = (uintptr_t)owner_type,
                                .hash = folded == UINT32_MAX ? UINT32_MAX - 1 : folded,
                                .header_bytes = (uint32_t)fields};
    for (uint32_t at = 0; at < 8 * MOST_STATE_WORDS && !guide.state_context; at += 8)
        if (own_word(NULL, (uintptr_t)PyThreadState_Get() + at) == (uintptr_t)context) guide.state_context = at;
    /* `probe` is what the context refers to, by the collector: its trie, and the trie's root. */
    uint64_t trie = (uintptr_t)PyTuple_GetItem(probe, 0), root = (uintptr_t)PyTuple_GetItem(probe, 1);
    if (PyErr_Occurred()) return NULL;
    guide.bitmap_node_type = (uintptr_t)Py_TYPE((PyObject *)(uintptr_t)root);
    bool is_as_known = guide.state_context && own_word(NULL, (uintptr_t)context + fields + 8) == trie &&
                       own_word(NULL, trie + fields) == root &&
                       (uint32_t)own_word(NULL, root + fields + 8) == 1u << (guide.hash & 31) &&
                       own_word(NULL, root + fields + 16) == guide.variable;
    if (is_as_known) {
        guide.variable = 0;
        pyprof_owner_guide_1 = guide;
        PYPROF_STORE_(&pyprof_owner_guide_1.variable, (uint64_t)(uintptr_t)variable);
    }
    return PyBool_FromLong(is_as_known);
}

/* 1 if there is a variable, 0 if there can be none, or -1 with an exception set. */
static int need_variable(void) {
    if (PYPROF_LOAD_(&set_owner)) return 1;
    /* The module that has the variable makes it only once, whichever thread comes first. */
    PyObject *variable = try_helper("owner_variable", Py_None);
    if (!variable || variable == Py_None) return Py_XDECREF(variable), variable ? 0 : -1;
    PyObject *get = PyObject_GetAttrString(variable, "get");
    PyObject *set = get ? PyObject_GetAttrString(variable, "set") : NULL;
    Py_DECREF(variable);
    if (!set) return Py_XDECREF(get), -1;
    PYPROF_STORE_(&get_owner, get);
    PYPROF_STORE_(&set_owner, set);
    return 1;
}

/* A new reference to the innermost open span of the running context, or to None. NULL with an exception set. */
static PyObject *innermost_open(void) {
    PyObject *held = PyObject_CallNoArgs(PYPROF_LOAD_(&get_owner));
    if (!held) return NULL;
    Owner *owner = Py_TYPE(held) == owner_type ? (Owner *)held : NULL;
    while (owner && !seat_of(owner))
        owner = owner->parent;
    PyObject *found = Py_NewRef(owner ? (PyObject *)owner : Py_None);
    Py_DECREF(held);
    return found;
}

static pyprof_seat_ *new_seat(pyprof_region_ *region, uint64_t key, uint64_t tag) {
    for (uint64_t index = 0, used = PYPROF_LOAD_(&region->seats_used); index < used; index++) {
        pyprof_seat_ *seat = &region->seats[index];
        if (PYPROF_LOAD_(&region->keys[index]) == key && PYPROF_LOAD_(&seat->tag) == tag &&
            !((pyprof_record_ *)seat->words)->number)
            return seat;
    }
    return NULL;
}

/* Runs no Python code, so that under the GIL no other thread can end the span meanwhile. */
static void take_seat(Owner *owner, const pyprof_label_ *label, uint64_t key, uint64_t tag, bool has_thread) {
    pyprof_core_t_ *core = pyprof_core_();
    if (!core->async_start(label, key, tag)) return;
    pyprof_region_ *region = PYPROF_LOAD_(&core->region);
    pyprof_seat_ *seat = region ? new_seat(region, key, tag) : NULL;
    while (!owner->serial)
        owner->serial = PYPROF_ADD_(&last_serial, 1) + 1;
    if (!seat) return;
    pyprof_record_ *record = (pyprof_record_ *)seat->words;
    uint64_t parent = owner->parent ? owner->parent->serial : 0;
    PYPROF_STORE_(&record->depth, (uint32_t)has_thread);
    PYPROF_STORE_(&record->number, (int64_t)(parent << 32 | owner->serial));
    owner->created_ns = region->created_ns;
    owner->seat = (uint64_t)(seat - region->seats);
    owner->version = PYPROF_LOAD_(&seat->version);
}

/* Python 3.11 may collect garbage in the middle of a `set`. A finalizer that sets a variable too then frees the trie
 * that is being copied. */
static int add_to_context(Owner *owner) {
    bool was_collecting = Py_Version < 0x030C0000 && PyGC_Disable();
    PyObject *token = PyObject_CallFunctionObjArgs(PYPROF_LOAD_(&set_owner), (PyObject *)owner, NULL);
    if (was_collecting) PyGC_Enable();
    Py_XDECREF(token);
    return token ? 0 : -1;
}

/* With no key or tag, the owner's address is that. With no label, nothing is recorded. */
static Owner *owner_new(const pyprof_label_ *label, uint64_t key, uint64_t tag, bool is_request, bool has_thread) {
    int has_variable = label ? need_variable() : 0;
    PyObject *parent = has_variable < 0 ? NULL : has_variable ? innermost_open() : Py_NewRef(Py_None);
    Owner *owner = parent ? (Owner *)PyType_GenericAlloc(owner_type, 0) : NULL;
    /* A server may start a request from the context of the connection's last one. */
    if (owner && parent != Py_None && ((Owner *)parent)->depth < MOST_DEPTH &&
        !(is_request && ((Owner *)parent)->is_request)) {
        owner->parent = (Owner *)Py_NewRef(parent);
        owner->depth = owner->parent->depth + 1;
    }
    Py_XDECREF(parent);
    if (!owner || !label) return owner;
    owner->is_request = is_request || (owner->parent && owner->parent->is_request);
    take_seat(owner, label, key = key ? key : (uintptr_t)owner, tag = tag ? tag : (uintptr_t)owner, has_thread);
    if (!owner->serial || !has_variable || !add_to_context(owner)) return owner;
    pyprof_core_()->async_stop(key, tag);
    Py_DECREF(owner);
    return NULL;
}

int owned_start(const pyprof_label_ *label, uint64_t key, uint64_t tag) {
    Owner *owner = owner_new(label, key, tag, false, false);
    int is_open = owner ? owner->serial != 0 : -1;
    Py_XDECREF((PyObject *)owner);
    return is_open;
}

static int take_label(pyprof_label_ *label, PyObject *name, PyObject *category, PyObject *args) {
    PyObject *texts[] = {name, category, args};
    const char **places[] = {&label->name, &label->category, &label->args};
    size_t *sizes[] = {&label->name_bytes, &label->category_bytes, &label->args_bytes};
    const size_t limits[] = {PYPROF_NAME_BYTES_, PYPROF_CATEGORY_BYTES_, PYPROF_ARGS_BYTES_};
    for (size_t i = 0; i < 3; i++) {
        Py_ssize_t size;
        if (!texts[i]) continue;
        if (!(*places[i] = PyUnicode_AsUTF8AndSize(texts[i], &size))) {
            if (!PyErr_ExceptionMatches(PyExc_UnicodeEncodeError)) return -1;
            PyErr_Clear();
            size = (Py_ssize_t)strlen(*places[i] = "[not Unicode]");
        }
        *sizes[i] = pyprof_fitting_(*places[i], (size_t)size, limits[i]);
    }
    return 0;
}

static PyObject *begin(PyObject *Py_UNUSED(module), PyObject *const *values, Py_ssize_t count) {
    pyprof_label_ label = {0};
    if (count != 3) return PyErr_Format(PyExc_TypeError, "begin() takes a name, a category and a flag");
    if (take_label(&label, values[0], values[1], NULL)) return NULL;
    bool is_request = !strcmp(label.category, REQUEST_CATEGORY);
    int shares_thread = values[2] == Py_True ? may_share_thread() : 1;
    if (shares_thread < 0) return NULL;
    bool is_wanted = pyprof_is_wanted_(pyprof_core_(), &label);
    return (PyObject *)owner_new(is_wanted ? &label : NULL, 0, 0, is_request, !shares_thread);
}

static PyObject *is_in_request(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused)) {
    if (!PYPROF_LOAD_(&set_owner)) return PyBool_FromLong(0);
    PyObject *owner = innermost_open();
    PyObject *answer = owner ? PyBool_FromLong(owner != Py_None && ((Owner *)owner)->is_request) : NULL;
    Py_XDECREF(owner);
    return answer;
}

/* A reader passes over a seat whose version is even, and drops a copy whose version has moved. */
static void relabel(pyprof_seat_ *seat, pyprof_label_ label) {
    pyprof_record_ *record = (pyprof_record_ *)seat->words, kept = *record;
    char category[PYPROF_CATEGORY_BYTES_];
    label.category_bytes = pyprof_least_(kept.category_bytes, sizeof category);
    label.category = memcpy(category, (char *)(record + 1) + kept.name_bytes, label.category_bytes);
    PYPROF_STORE_(&seat->version, seat->version + 1);
    PYPROF_BEFORE_WRITING_();
    pyprof_fill_(record, &label, kept.kind, kept.tid);
    record->depth = kept.depth;
    record->number = kept.number;
    PYPROF_STORE_(&seat->version, seat->version + 1);
}

static PyObject *owner_end(PyObject *self, PyObject *const *values, Py_ssize_t count) {
    pyprof_label_ label = {0};
    if (count != 2) return PyErr_Format(PyExc_TypeError, "end() takes a name, and arguments as JSON");
    if (take_label(&label, values[0], NULL, values[1])) return NULL;
    pyprof_seat_ *seat = seat_of((Owner *)self);
    if (seat) relabel(seat, label);
    if (seat) pyprof_core_()->async_stop((uintptr_t)self, (uintptr_t)self);
    Py_RETURN_NONE;
}

/* A span from begin() that is dropped without an end has lost its task: it ends now, under its first name. */
static void owner_free(PyObject *self) {
    if (seat_of((Owner *)self)) pyprof_core_()->async_stop((uintptr_t)self, (uintptr_t)self);
    Py_XDECREF((PyObject *)((Owner *)self)->parent);
    PyObject_Free(self);
    Py_DECREF(owner_type);
}

static PyObject *prefer_memory_limit(PyObject *Py_UNUSED(module), PyObject *given) {
    size_t size_bytes = PyLong_AsSize_t(given);
    if (PyErr_Occurred()) return NULL;
    if (PYPROF_LOAD_(&pyprof_core_()->chunks) == PYPROF_DEFAULT_CHUNKS_) (void)!PYPROF_SET_MEMORY_LIMIT(size_bytes);
    Py_RETURN_NONE;
}

int owner_prepare(PyObject *module) {
    static PyMethodDef functions[] = {
        {"begin", AS_METHOD(begin), METH_FASTCALL, NULL},
        {"is_in_request", is_in_request, METH_NOARGS, NULL},
        {"describe_contexts", describe_contexts, METH_VARARGS, NULL},
        {"prefer_memory_limit", prefer_memory_limit, METH_O, NULL},
        {NULL, NULL, 0, NULL},
    };
    static PyMethodDef methods[] = {{"end", AS_METHOD(owner_end), METH_FASTCALL, NULL}, {NULL, NULL, 0, NULL}};
    static PyType_Slot slots[] = {{Py_tp_methods, methods}, {Py_tp_dealloc, owner_free}, {0, NULL}};
    static PyType_Spec spec = {"pyprof._spans.Owner", sizeof(Owner), 0,
                               Py_TPFLAGS_IMMUTABLETYPE | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
    owner_type = (PyTypeObject *)PyType_FromSpec(&spec);
    return owner_type ? PyModule_AddFunctions(module, functions) : -1;
}
