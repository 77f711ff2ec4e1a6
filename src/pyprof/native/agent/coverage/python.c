/* Meets Python's code objects, and finds the routine of each again through its `co_extra`.
 *
 * Without the GIL, threads come here together. The lock is never held while Python is called, since Python may
 * stop the world, and would wait for ever for a thread that waits for the lock. */
#include <errno.h>

#include "agent/coverage/python.h"
#include "base/table.h"

#define MAX_ROUTINES 1000000
#define MAX_NESTING 200
#define MAX_UNITS (1 << 26)

/* The low bits of `co_extra`. */
enum { UNWANTED = 1, MARKED = 2 };

bool coverage_is_contended;
uint32_t coverage_choice;

static struct lock lock;
static struct table routines; /* by source and digest */
static ssize_t extra = -1;
static int (*get_extra)(const void *code, ssize_t index, void *found);
static int (*set_extra)(void *code, ssize_t index, uintptr_t value);
static void (*mutex_lock)(uint8_t *mutex), (*mutex_unlock)(uint8_t *mutex);
static uint8_t extra_mutex;

void coverage_python_start(void) {
    bool may_be_torn = agent.beginning == BEGAN_BY_FORK && lock.state;
    lock = (struct lock){0};
    extra_mutex = 0;
    if (may_be_torn) routines = (struct table){0};
    if (may_be_torn || agent.beginning != BEGAN_BY_FORK) coverage_sources_reset(may_be_torn);
    coverage_choice += agent.beginning != BEGAN_BY_FORK;
}

static void publish(struct routine *routine) {
    lock_take(&lock);
    if (routine->epoch != coverage_epoch) {
        struct source *source = routine->source;
        struct routine_entry entry = routine->entry;
        size_t source_size = source->entry.path_size + MAX(source->entry.text_size, 0);
        bool fits = source->epoch == coverage_epoch ||
                    log_write(KIND_SOURCE, &source->entry, sizeof source->entry, source->bytes, source_size);
        source->epoch = coverage_epoch;
        routine->counts = coverage_counters(entry.block_count * sizeof *routine->counts + entry.line_count * sizeof(uint64_t));
        routine->line_counts = (uint64_t *)(routine->counts + entry.block_count);
        if ((entry.counts = (uint64_t)routine->counts))
            fits &= log_write(KIND_ROUTINE, &entry, sizeof entry, routine->body.items, routine->body.count);
        if (!fits) coverage_trouble(COVERAGE_NO_ROOM);
        routine->epoch = coverage_epoch;
    }
    lock_release(&lock);
}

static inline uintptr_t extra_of(const void *code) {
    uintptr_t value = 0;
    get_extra(code, extra, &value);
    return value;
}

static inline struct routine *routine_in(uintptr_t value) {
    struct routine *routine = value & UNWANTED ? NULL : (struct routine *)(value & ~(uintptr_t)MARKED);
    return routine && routine->choice == coverage_choice ? routine : NULL;
}

static inline struct routine *ready(struct routine *routine) {
    if (!routine) return NULL;
    if (UNLIKELY(atomic_load_explicit(&routine->epoch, memory_order_acquire) != coverage_epoch)) publish(routine);
    return routine->counts ? routine : NULL;
}

struct routine *coverage_known(const void *code) { return ready(routine_in(extra_of(code))); }

bool coverage_is_marked(const void *code) { return extra_of(code) & MARKED; }

/* Python's own mutex lets the world be stopped while a thread waits for it. */
static void keep(void *code, uintptr_t value) {
    if (mutex_lock) mutex_lock(&extra_mutex);
    if (set_extra(code, extra, value)) py.PyErr_Clear();
    if (mutex_lock) mutex_unlock(&extra_mutex);
}

void coverage_mark(void *code, struct routine *routine) { keep(code, (uintptr_t)routine | MARKED); }

/* Reading a code object */

void *coverage_attribute(void *object, const char *name) {
    void *found = object ? py.PyObject_GetAttrString(object, name) : NULL;
    if (!found) py.PyErr_Clear();
    return found;
}

static long number_of(void *object) {
    return !object || object == py._Py_NoneStruct ? 0 : py.PyLong_AsLong(object);
}

static long take_number(void *code, const char *name) {
    void *object = coverage_attribute(code, name);
    long number = number_of(object);
    py.Py_DecRef(object);
    return number;
}

static const uint8_t *data_of(const void *bytes) { return (const uint8_t *)bytes + py.layout.bytes_data; }
static size_t size_of(const void *bytes) { return (size_t)pointer_at(bytes, py.layout.object_length); }

static uint32_t *lines_of(void *code, uint32_t count) {
    uint32_t *lines = must(calloc(count, sizeof *lines));
    void *method = coverage_attribute(code, "co_lines"), *ranges = method ? py.PyObject_CallNoArgs(method) : NULL;
    for (void *range; ranges && (range = py.PyIter_Next(ranges)); py.Py_DecRef(range)) {
        long end = number_of(py.PyTuple_GetItem(range, 1)) / 2, line = number_of(py.PyTuple_GetItem(range, 2));
        for (long at = MAX(number_of(py.PyTuple_GetItem(range, 0)) / 2, 0); at < MIN(end, count); at++) lines[at] = MAX(line, 0);
    }
    py.PyErr_Clear();
    py.Py_DecRef(ranges);
    py.Py_DecRef(method);
    return lines;
}

static void discard(struct routine *routine) {
    free(routine->units), free(routine->blocks), free(routine->lines), free(routine->body.items), free(routine);
}

static struct routine *build(void *code, struct routine_entry entry, void *bytecode, void *handlers, void *name) {
    struct routine *routine = NEW(struct routine);
    routine->entry = entry;
    uint32_t *lines = lines_of(code, entry.unit_count);
    coverage_split(routine, data_of(bytecode), lines, data_of(handlers), size_of(handlers));
    free(lines);
    APPEND(&routine->body, routine->blocks, routine->entry.block_count * sizeof *routine->blocks);
    APPEND(&routine->body, routine->lines, routine->entry.line_count * sizeof *routine->lines);
    APPEND(&routine->body, data_of(name), size_of(name));
    return routine;
}

/* Gives the routine that has the entry's digest. Failing that, it adds `fresh`, which may be NULL. */
static struct routine *intern(struct source *source, uint64_t digest, struct routine *fresh) {
    lock_take(&lock);
    struct routine *routine = table_find(&routines, (uint64_t)source, digest);
    if (!routine && fresh && routines.count < MAX_ROUTINES) {
        fresh->source = source;
        table_keep(&routines, (uint64_t)source, digest, routine = fresh);
    }
    if (routine) routine->choice = coverage_choice;
    lock_release(&lock);
    if (fresh && routine != fresh) discard(fresh);
    if (fresh && !routine) coverage_trouble(COVERAGE_NO_ROOM);
    return routine;
}

static struct routine *routine_of(void *code, struct source *source) {
    void *name = py.PyUnicode_AsEncodedString(pointer_at(code, py.layout.code_name), "utf-8", "surrogatepass");
    if (!name) py.PyErr_Clear();
    void *parts[] = {py.PyCode_GetCode(code), coverage_attribute(code, "co_exceptiontable"), name, coverage_attribute(code, "co_linetable")};
    struct routine *routine = NULL;
    if (parts[0] && parts[1] && parts[2] && parts[3] && size_of(parts[0]) / 2 - 1 < MAX_UNITS) {
        struct routine_entry entry = {.source = source->entry.id, .first_line = take_number(code, "co_firstlineno"),
                                      .flags = take_number(code, "co_flags"), .unit_count = size_of(parts[0]) / 2};
        entry.digest = entry.first_line;
        for (size_t i = 0; i < COUNT_OF(parts); i++) entry.digest = hash_bytes(entry.digest, data_of(parts[i]), size_of(parts[i]));
        if (!(routine = intern(source, entry.digest, NULL)))
            routine = intern(source, entry.digest, build(code, entry, parts[0], parts[1], name));
    }
    py.PyErr_Clear();
    for (size_t i = 0; i < COUNT_OF(parts); i++) py.Py_DecRef(parts[i]);
    return routine;
}

static bool is_named(void *code, const char *name) {
    void *own = coverage_attribute(code, "co_name");
    bool found = own && !py.PyUnicode_CompareWithASCIIString(own, name);
    py.Py_DecRef(own);
    return found;
}

/* From 3.14 annotations are code that seldom runs, and is not missed. It is listed once it does. */
static struct routine *describe(void *code, struct source *source, int depth) {
    struct routine *routine = routine_of(code, source);
    if (!routine) return NULL;
    keep(code, (uintptr_t)routine);
    if (!is_named(code, "__annotate__")) ready(routine);
    void *constants = depth < MAX_NESTING ? coverage_attribute(code, "co_consts") : NULL;
    for (size_t i = 0; constants && i < size_of(constants); i++) {
        void *inner = py.PyTuple_GetItem(constants, i);
        if (cpython_type(inner) == py.PyCode_Type && !routine_in(extra_of(inner))) describe(inner, source, depth + 1);
    }
    py.Py_DecRef(constants);
    return routine;
}

static enum bundled how_bundled(const char *name) {
    if (name[0] == '/' || name[0] == '<') return NOT_BUNDLED;
    /* The interpreter imports its encodings before PyInstaller has set this. */
    if (!py.PySys_GetObject("_MEIPASS")) return strncmp(name, "encodings/", 10) ? NOT_BUNDLED : BUNDLED_LIBRARY;
    if (!strncmp(name, "pyimod", 6) || !strncmp(name, "pyiboot", 7) || !strncmp(name, "pyi_", 4)) return BUNDLED_LIBRARY;
    void *standard = py.PySys_GetObject("stdlib_module_names");
    void *package = standard ? py.PyUnicode_FromStringAndSize(name, strcspn(name, "/.")) : NULL;
    int is_standard = package ? py.PySet_Contains(standard, package) : -1;
    if (is_standard < 0) py.PyErr_Clear();
    py.Py_DecRef(package);
    return is_standard > 0 ? BUNDLED_LIBRARY : BUNDLED;
}

/* The encoding is named, since the file system's may be one that is written in Python. */
static struct routine *meet(void *code) {
    void *name = py.PyUnicode_AsEncodedString(pointer_at(code, py.layout.code_file), "utf-8", "surrogateescape");
    if (!name) return py.PyErr_Clear(), NULL;
    bool is_module = is_named(code, "<module>");
    enum bundled bundled = how_bundled((const char *)data_of(name));
    lock_take(&lock);
    struct source *source = coverage_source((const char *)data_of(name), is_module, bundled);
    lock_release(&lock);
    py.Py_DecRef(name);
    if (!source && py.layout.minor == 11) keep(code, (uintptr_t)coverage_choice << 2 | UNWANTED);
    return source ? describe(code, source, 0) : NULL;
}

/* Frozen code, which all interpreters share, has a name like <frozen os> and so is never written to. */
struct routine *coverage_meet(void *code) {
    uintptr_t value = extra_of(code);
    struct routine *routine = routine_in(value);
    if (routine || value == ((uintptr_t)coverage_choice << 2 | UNWANTED)) return ready(routine);
    void *file = pointer_at(code, py.layout.code_file);
    if (!size_of(file) || py.PyUnicode_ReadChar(file, 0) == '<') return NULL;
    /* 3.11 collects in any allocation, which would run the program's finalizers here. */
    int error = errno, was_collecting = py.layout.minor == 11 && py.PyGC_Disable();
    routine = meet(code);
    if (was_collecting) py.PyGC_Enable();
    errno = error;
    return ready(routine);
}

/* The program's own hooks. Python reports nothing that runs inside one. */

OF_LIBPYTHON static cpython_function *original_settrace, *original_register;

static void note_own_hook(void *function) {
    if (function && function != py._Py_NoneStruct && !cpython_is_builtin(function)) coverage_trouble_anywhere(COVERAGE_OWN_HOOK);
}

PASSES_ON static void *settrace(void *module, void *function, void *unused) {
    void *result = original_settrace(module, function, unused);
    note_own_hook(result ? function : NULL);
    if (py.layout.minor == 11) coverage_trace_resume();
    return result;
}

PASSES_ON static void *register_callback(void *module, void *arguments, void *count) {
    note_own_hook((size_t)count == 3 ? ((void **)arguments)[2] : NULL);
    return original_register(module, arguments, count);
}

static void *either(const char *name, const char *older) {
    return library_symbol(py.library, name) ?: library_symbol(py.library, older);
}

static bool find_api(void) {
    if (!cpython_load() || !coverage_opcodes_read()) return false;
    ssize_t (*request)(void *) = either("PyUnstable_Eval_RequestCodeExtraIndex", "_PyEval_RequestCodeExtraIndex");
    get_extra = either("PyUnstable_Code_GetExtra", "_PyCode_GetExtra");
    set_extra = either("PyUnstable_Code_SetExtra", "_PyCode_SetExtra");
    if ((coverage_is_contended = agent_python()->build.free_threaded)) {
        mutex_unlock = library_symbol(py.library, "PyMutex_Unlock");
        mutex_lock = mutex_unlock ? library_symbol(py.library, "PyMutex_Lock") : NULL;
    }
    if (extra < 0 && request && get_extra && set_extra) extra = request(NULL);
    return extra >= 0;
}

void coverage_python_ended(void) {
    extra = -1;
    coverage_trace_end();
    coverage_monitoring_end();
}

void coverage_python_ready(void) {
    if (!find_api()) return coverage_trouble(COVERAGE_OTHER_PYTHON);
    log_write(KIND_PYTHON, NULL, 0, NULL, 0);
    cpython_wrap(py.PySys_GetObject("settrace"), settrace, &original_settrace);
    if (py.layout.minor == 11) return coverage_trace_begin();
    void *builtin = coverage_attribute(py.PySys_GetObject("monitoring"), "register_callback");
    cpython_wrap(builtin, register_callback, &original_register);
    py.Py_DecRef(builtin);
    coverage_monitoring_begin();
}
