/* From the macros, and from Python, to the core: the switch, the filter, names and arguments.
 *
 * Rules: those of state.h, except that pyprof_enable_ allocates.
 */
#ifndef PYPROF_CALLS_H
#define PYPROF_CALLS_H

#include "join.h"
#include "json.h"

#define PYPROF_DEFAULT_CATEGORY_ "default"
#define PYPROF_TOO_LONG_ "{\"pyprof\":\"the arguments were too long\"}"

enum {
    PYPROF_DO_SCOPE_,
    PYPROF_DO_START_,
    PYPROF_DO_ASYNC_START_,
    PYPROF_DO_ASYNC_STOP_,
    PYPROF_DO_INSTANT_,
    PYPROF_DO_COUNTER_
};

PYPROF_COLD_ int pyprof_is_listed_(const char *list, const pyprof_label_ *label) {
    const char *category = label->category_bytes ? label->category : PYPROF_DEFAULT_CATEGORY_;
    size_t size_bytes = label->category_bytes ? label->category_bytes : strlen(PYPROF_DEFAULT_CATEGORY_);
    for (const char *comma; (comma = strchr(list, ',')); list = comma + 1)
        if (pyprof_fitting_(list, (size_t)(comma - list), PYPROF_CATEGORY_BYTES_) == size_bytes &&
            !memcmp(list, category, size_bytes))
            return 1;
    return 0;
}

PYPROF_HOT_ int pyprof_is_wanted_(pyprof_core_t_ *core, const pyprof_label_ *label) {
    if (PYPROF_LOAD_(&core->off)) return 0;
    const char *list = PYPROF_LOAD_(&core->categories);
    return !list || pyprof_is_listed_(list, label);
}

static inline int pyprof_enable_(const char *categories) {
    pyprof_core_t_ *core = pyprof_core_();
    char *list = categories ? (char *)malloc(strlen(categories) + 2) : NULL;
    if (categories && !list) return -1;
    if (list) {
        char *end = list;
        for (const char *at = categories; *at; at++)
            if (*at != ' ' || (end > list && end[-1] != ',')) *end++ = *at;
        *pyprof_put_text_(end, ",") = 0;
    }
    const char *before = PYPROF_LOAD_(&core->categories);
    if (list && before && !strcmp(list, before)) free(list);
    else PYPROF_STORE_(&core->categories, (const char *)list);
    PYPROF_STORE_(&core->off, 0);
    return 0;
}

static inline int pyprof_set_memory_limit_(size_t size_bytes) {
    pyprof_core_t_ *core = pyprof_core_();
    uint64_t chunks = size_bytes / PYPROF_BLOCK_BYTES_;
    if (chunks < PYPROF_FEWEST_CHUNKS_ || chunks > PYPROF_MOST_CHUNKS_) return errno = EINVAL, -1;
    if (PYPROF_LOAD_(&core->region) && chunks != PYPROF_LOAD_(&core->chunks)) return errno = EBUSY, -1;
    PYPROF_STORE_(&core->chunks, chunks);
    return 0;
}

/* A hash of the name and the id. The top bit keeps it apart from the address of a scope. */
static inline uint64_t pyprof_key_of_(const pyprof_label_ *label, uint64_t id) {
    uint64_t key = 0xcbf29ce484222325ull;
    for (size_t at = 0; at < label->name_bytes; at++) key = (key ^ (unsigned char)label->name[at]) * 0x100000001b3ull;
    for (int shift = 0; shift < 64; shift += 8) key = (key ^ (id >> shift & 0xff)) * 0x100000001b3ull;
    return key | (uint64_t)1 << 63;
}

/* `number` is a scope's identity, or an asynchronous span's id. */
PYPROF_HOT_ void pyprof_do_(int action, const pyprof_label_ *label, int wanted, uint64_t number, double value) {
    pyprof_core_t_ *core = pyprof_core_();
    if (action == PYPROF_DO_START_) {
        core->start(wanted ? label : NULL, 0);
    } else if (action == PYPROF_DO_ASYNC_START_) {
        int open = wanted && core->async_start(label, pyprof_key_of_(label, number), 0);
        PYPROF_ADD_(open ? &core->named_open : &core->named_unrecorded, 1);
    } else if (action == PYPROF_DO_ASYNC_STOP_) {
        if (core->async_stop(pyprof_key_of_(label, number), 0)) PYPROF_ADD_(&core->named_open, -1);
        else core->unmatched(1);
    } else if (wanted && action == PYPROF_DO_SCOPE_) {
        core->start(label, number);
    } else if (wanted) {
        core->point(label, action == PYPROF_DO_COUNTER_ ? PYPROF_KIND_COUNTER : PYPROF_KIND_INSTANT, value);
    }
}

typedef struct {
    char type; /* 0 ends a list */
    const char *key, *text;
    int64_t integer;
    double real;
} pyprof_detail_;

static inline pyprof_detail_ pyprof_detail_of_(char type, const char *key, const char *text, int64_t integer,
                                               double real) {
    pyprof_detail_ detail = {type, key, text, integer, real};
    return detail;
}

static inline void pyprof_put_args_(pyprof_label_ *label, char *args, const pyprof_detail_ *detail) {
    char *at = args, *limit = args + PYPROF_ARGS_BYTES_;
    for (; detail->type && at < limit; detail++) {
        if (!detail->key) continue;
        char separator = at == args ? '{' : ',';
        *at++ = separator;
        at = pyprof_put_text_(pyprof_put_string_(at, detail->key, limit), ":");
        if (detail->type == 'i') at = pyprof_put_integer_(at, detail->integer);
        else if (detail->type == 'r') at = pyprof_put_real_(at, detail->real);
        else at = detail->text ? pyprof_put_string_(at, detail->text, limit) : pyprof_put_text_(at, "null");
    }
    if (at > args) *at++ = '}';
    label->args = at < limit ? args : PYPROF_TOO_LONG_;
    label->args_bytes = at < limit ? (size_t)(at - args) : strlen(PYPROF_TOO_LONG_);
}

static inline int pyprof_do_with_details_(int action, pyprof_label_ *label, uint64_t number, double value,
                                          const pyprof_detail_ *details) {
    char args[PYPROF_ARGS_BYTES_ + 2 * PYPROF_NUMBER_BYTES_];
    for (const pyprof_detail_ *detail = details; detail->type; detail++) {
        if (detail->type == '#' && action != PYPROF_DO_SCOPE_) number = (uint64_t)detail->integer;
        if (detail->type != 'c' || !detail->text) continue;
        label->category = detail->text;
        label->category_bytes = pyprof_fitting_(detail->text, strlen(detail->text), PYPROF_CATEGORY_BYTES_);
    }
    int wanted = pyprof_is_wanted_(pyprof_core_(), label);
    if (wanted) pyprof_put_args_(label, args, details);
    pyprof_do_(action, label, wanted, number, value);
    label->args = NULL;
    return wanted;
}

PYPROF_HOT_ int pyprof_call_(int action, uint64_t number, double value, const char *name,
                             const pyprof_detail_ *details) {
    if (!name) name = "";
    pyprof_label_ label = {name, NULL, NULL, pyprof_fitting_(name, strlen(name), PYPROF_NAME_BYTES_), 0, 0};
    if (details->type) return pyprof_do_with_details_(action, &label, number, value, details);
    int wanted = pyprof_is_wanted_(pyprof_core_(), &label);
    pyprof_do_(action, &label, wanted, number, value);
    return wanted;
}

/* A scope is known by the address of its variable, which holds whether it was recorded. */
static inline void pyprof_scope_ends_(int *recorded) {
    if (*recorded) pyprof_core_()->leave((uintptr_t)recorded, 0);
}

#ifdef __cplusplus
#include <initializer_list>
#define PYPROF_LIST_(...) std::initializer_list<pyprof_detail_>{__VA_ARGS__}.begin()
#else
#define PYPROF_LIST_(...) (const pyprof_detail_[]){__VA_ARGS__}
#endif

#define PYPROF_LAST_ pyprof_detail_of_(0, NULL, NULL, 0, 0)
#define PYPROF_PASTE_(one, other) one##other
#define PYPROF_JOIN_(one, other) PYPROF_PASTE_(one, other)
#define PYPROF_TRY_(action, number, value, name, ...) \
    pyprof_call_(action, number, value, (name), PYPROF_LIST_(__VA_ARGS__))
#define PYPROF_CALL_(...) ((void)PYPROF_TRY_(__VA_ARGS__))
#define PYPROF_COUNTER_(name, value, ...) PYPROF_CALL_(PYPROF_DO_COUNTER_, 0, (double)(value), name, __VA_ARGS__)
#define PYPROF_SCOPE_(variable, ...)                                     \
    __attribute__((cleanup(pyprof_scope_ends_), unused)) int variable = \
        PYPROF_TRY_(PYPROF_DO_SCOPE_, (uintptr_t)&variable, 0, __VA_ARGS__, PYPROF_LAST_)

#endif
