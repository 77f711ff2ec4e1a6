/* What the files of the extension pyprof._spans share. _spans.pyi gives the Python side of each function. */
#pragma once

#include <Python.h>

#include "pyprof.h"

/* The headers of 3.12 and 3.13 take None to be immortal even for the ABI of 3.11, where it is not. */
#undef Py_RETURN_NONE
#define Py_RETURN_NONE return Py_NewRef(Py_None)

/* A call's arguments. It holds the objects that the label points into; `args` is encoded only if it is needed. */
typedef struct {
    pyprof_label_ label;
    PyObject *name, *category, *args;
    uint64_t id;
} Mark;

enum { TAKES_CATEGORY = 1, TAKES_ARGS = 2, TAKES_ID = 4, TAKES_VALUE = 8 };

/* Returns 0, or -1 with an exception set. Release the mark either way. */
int mark_parse(Mark *mark, const char *function, int takes, PyObject *const *values, Py_ssize_t count,
               PyObject *keywords);
void mark_release(Mark *mark);
/* Points the label at the arguments as JSON. Returns the object that holds them, or NULL with an exception set. */
PyObject *encode_args(PyObject *args, pyprof_label_ *label);

/* Calls a function of pyprof.spans.helpers, which is imported only when it is first needed. */
PyObject *call_helper(const char *name, PyObject *first, PyObject *second);
/* The same, but gives None where the module cannot be had, as while the interpreter shuts down. */
PyObject *try_helper(const char *name, PyObject *argument);

int scope_prepare(void);
PyObject *scope_new(PyObject *module, PyObject *const *values, Py_ssize_t count, PyObject *keywords);

/* Whether the running code is a coroutine, or in a greenlet that others take turns with. -1 with an exception set. */
int may_share_thread(void);

int owner_prepare(PyObject *module);
/* Starts an asynchronous span that owns its task's work. 1 if it is recorded, 0 if not, or -1 with an exception set. */
int owned_start(const pyprof_label_ *label, uint64_t key, uint64_t tag);

int reader_prepare(PyObject *module);
PyObject *read_own(PyObject *module, PyObject *unused);

#define AS_METHOD(function) ((PyCFunction)(void (*)(void))(function))
