/* Reads spans for Python: this process's own for a snapshot, and another process's for a recorder.
 *
 * Rules: another process's memory is untrusted. It is mapped read-only, and only if it is sealed against shrinking,
 * so that no read can fault. One thread at a time uses a Reader.
 */
#include "spans/module.h"

#include <linux/magic.h>
#include <sys/vfs.h>

typedef struct {
    PyObject_HEAD
    pyprof_reader_ reader;
} Reader;

static PyObject *as_tuple(pyprof_reading_ *read) {
    pyprof_gap *one = &read->overwritten, *other = &read->dropped;
    PyObject *records = read->no_memory ? PyErr_NoMemory()
                                        : PyBytes_FromStringAndSize(read->records, (Py_ssize_t)read->size_bytes);
    free(read->records);
    if (!records) return NULL;
    return Py_BuildValue("N((LLK)(LLK))KNN", records, one->start_ns, one->end_ns, one->events, other->start_ns,
                         other->end_ns, other->events, read->unmatched_stops, PyBool_FromLong(read->more),
                         PyBool_FromLong(read->damaged));
}

PyObject *read_own(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused)) {
    pyprof_reading_ read;
    Py_BEGIN_ALLOW_THREADS pyprof_read_own_(&read);
    Py_END_ALLOW_THREADS return as_tuple(&read);
}

static void reader_free(PyObject *object) {
    pyprof_reader_ *reader = &((Reader *)object)->reader;
    PyTypeObject *type = Py_TYPE(object);
    if (reader->region) munmap((void *)reader->region, pyprof_region_bytes_(reader->chunks));
    free(reader->cursors);
    PyObject_Free(object);
    Py_DECREF(type);
}

/* The file's size, and not its header, says how many chunks there are. NULL if all is well. */
static const char *map(pyprof_reader_ *reader, int file) {
    struct stat status;
    struct statfs system;
    int seals = fcntl(file, PYPROF_F_GET_SEALS_);
    if (seals < 0 || !(seals & PYPROF_SEAL_SHRINK_) || fstat(file, &status) || fstatfs(file, &system) ||
        system.f_type != TMPFS_MAGIC)
        return "it is not sealed memory";
    size_t size_bytes = (size_t)status.st_size;
    if (size_bytes < pyprof_region_bytes_(1) || size_bytes > pyprof_region_bytes_(PYPROF_MOST_CHUNKS_))
        return "it has the wrong size";
    reader->chunks = (size_bytes - sizeof(pyprof_region_)) / sizeof(pyprof_chunk_);
    void *memory = mmap(NULL, pyprof_region_bytes_(reader->chunks), PROT_READ, MAP_SHARED, file, 0);
    if (memory == MAP_FAILED) return "it cannot be mapped";
    reader->region = memory;
    if (PYPROF_LOAD_(&reader->region->magic) != PYPROF_MAGIC_) return "it holds no spans";
    if (reader->region->version != PYPROF_VERSION_) return "it is from another version of pyprof";
    reader->caught_up_ns = reader->region->created_ns;
    return (reader->cursors = calloc(reader->chunks, sizeof *reader->cursors)) ? NULL : "there is no memory";
}

static PyObject *reader_new(PyTypeObject *type, PyObject *arguments, PyObject *Py_UNUSED(keywords)) {
    int file;
    Reader *self = PyArg_ParseTuple(arguments, "i", &file) ? PyObject_New(Reader, type) : NULL;
    if (!self) return NULL;
    self->reader = (pyprof_reader_){0};
    const char *problem = map(&self->reader, file);
    if (!problem) return (PyObject *)self;
    Py_DECREF(self);
    return PyErr_Format(PyExc_ValueError, "%s", problem);
}

static PyObject *reader_origin(PyObject *object, PyObject *Py_UNUSED(unused)) {
    const pyprof_region_ *region = ((Reader *)object)->reader.region;
    return Py_BuildValue("IL", region->pid, region->created_ns);
}

static PyObject *reader_open(PyObject *object, PyObject *arguments) {
    long long now_ns;
    if (!PyArg_ParseTuple(arguments, "L", &now_ns)) return NULL;
    pyprof_reading_ read = {0};
    pyprof_read_open_(((Reader *)object)->reader.region, &read, now_ns);
    return as_tuple(&read);
}

static PyObject *reader_finished(PyObject *object, PyObject *arguments) {
    long long since_ns;
    Py_ssize_t most_bytes;
    if (!PyArg_ParseTuple(arguments, "Ln", &since_ns, &most_bytes)) return NULL;
    pyprof_reading_ read = {0};
    pyprof_read_finished_(&((Reader *)object)->reader, &read, since_ns, (size_t)most_bytes, pyprof_now_ns_());
    return as_tuple(&read);
}

static PyObject *reader_forgive(PyObject *object, PyObject *Py_UNUSED(unused)) {
    pyprof_reader_ *reader = &((Reader *)object)->reader;
    const pyprof_region_ *region = reader->region;
    uint64_t used = pyprof_least_(PYPROF_LOAD_(&region->tickets), reader->chunks);
    for (uint64_t index = 0, blanks = 0; index < used && !pyprof_is_past_use_(region, index, &blanks); index++)
        reader->cursors[index].records = PYPROF_LOAD_(&pyprof_chunk_at_(region, index)->earlier);
    reader->dropped = PYPROF_LOAD_(&region->dropped);
    reader->unmatched_stops = PYPROF_LOAD_(&region->unmatched_stops);
    Py_RETURN_NONE;
}

int reader_prepare(PyObject *module) {
    static PyMethodDef methods[] = {
        {"origin", reader_origin, METH_NOARGS, NULL},
        {"forgive", reader_forgive, METH_NOARGS, "Leaves all that was lost so far out of later readings."},
        {"open", reader_open, METH_VARARGS, NULL},
        {"finished", reader_finished, METH_VARARGS, NULL},
        {NULL, NULL, 0, NULL},
    };
    static PyType_Slot slots[] = {
        {Py_tp_methods, methods}, {Py_tp_new, reader_new}, {Py_tp_dealloc, reader_free}, {0, NULL}};
    static PyType_Spec spec = {"pyprof._spans.Reader", sizeof(Reader), 0, Py_TPFLAGS_IMMUTABLETYPE, slots};
    PyObject *type = PyType_FromSpec(&spec);
    int failed = PyModule_AddObjectRef(module, "Reader", type);
    Py_XDECREF(type);
    return failed;
}
