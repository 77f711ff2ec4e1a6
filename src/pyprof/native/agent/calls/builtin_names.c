/* Names a C function that Python calls. It only reads: an exception may be set, and no code of the program's
 * may run. Called inside agent_enter. */
#include <stdio.h>

#include "agent/calls/calls.h"
#include "agent/cpython/cpython.h"

enum { SLOT_BASE = 48, SLOT_METHODS = 64 };
#define IS_TYPE (1ul << 31)
#define COMPACT_ASCII 24

static const char *ascii_text(const void *object) {
    if (!object || cpython_type(object) != py.PyUnicode_Type) return NULL;
    uint32_t state = load32((const char *)object + py.layout.string_state) >> py.layout.string_kind_shift;
    return (state & COMPACT_ASCII) == COMPACT_ASCII ? (const char *)object + py.layout.string_ascii_data : NULL;
}

/* The name of the type, or of the base of it, that defines a method. */
static const char *definer(const void *type, const struct cpython_method *wanted) {
    for (; type; type = py.PyType_GetSlot(type, SLOT_BASE))
        for (const struct cpython_method *each = py.PyType_GetSlot(type, SLOT_METHODS); each && each->name; each++)
            if (each == wanted) return cpython_fields(type)[TYPE_NAME];
    return NULL;
}

static const char *owner_of(const void *builtin, const struct cpython_method *method) {
    const void *self = cpython_fields(builtin)[BUILTIN_SELF];
    const char *name = self ? definer(cpython_type(self), method) : NULL;
    if (!name && self && py.PyType_GetFlags(cpython_type(self)) & IS_TYPE) name = definer(self, method);
    if (!name) name = ascii_text(cpython_fields(builtin)[BUILTIN_MODULE]);
    return name && strcmp(name, "builtins") ? name : NULL;
}

uint32_t calls_builtin_id(const void *callable) {
    bool is_descriptor = cpython_type(callable) == py.PyMethodDescr_Type;
    void **fields = cpython_fields(callable);
    struct cpython_method *method = fields[is_descriptor ? DESCRIPTOR_METHOD : BUILTIN_METHOD];
    const char *owner = is_descriptor ? cpython_fields(fields[DESCRIPTOR_TYPE])[TYPE_NAME] : owner_of(callable, method);
    char name[256];
    snprintf(name, sizeof name, "%s%s%s", owner ? owner : "", owner ? "." : "", method->name ? method->name : "?");
    if (py.layout.minor == 11) calls_notice_builtin(name, method);
    return tables_builtin(name);
}
