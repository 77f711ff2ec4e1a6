/* Spans for C and C++: mark your own code, and see it beside pyprof's samples. docs/spans.md is the manual.
 *
 *   PYPROF_SCOPE("load", PYPROF_CATEGORY("io"), PYPROF_INT("rows", rows));
 *
 * There is nothing to link and nothing to set up. -DPYPROF_NO_SPANS compiles every macro away.
 *
 * Rules: any thread may use any macro. Text is copied, so it need not outlive the call. The macros that record
 * never block and keep errno. Names that end in an underscore, and the files under pyprof/, are private.
 */
#ifndef PYPROF_H
#define PYPROF_H

#if !defined(PYPROF_NO_SPANS) && !defined(_DEFAULT_SOURCE)
#define _DEFAULT_SOURCE 1
#endif

#include <stddef.h>
#include <stdint.h>

typedef enum { PYPROF_KIND_SPAN, PYPROF_KIND_ASYNC, PYPROF_KIND_INSTANT, PYPROF_KIND_COUNTER } pyprof_kind;

typedef struct {
    pyprof_kind kind;
    int open; /* it had not ended by end_ns */
    int tid;
    const char *name, *category;
    const char *args;         /* a JSON object */
    int64_t start_ns, end_ns; /* on CLOCK_MONOTONIC */
    int64_t own_ns;           /* of a PYPROF_KIND_SPAN: without the spans inside it */
    double value;             /* of a PYPROF_KIND_COUNTER */
} pyprof_event;

typedef struct {
    int64_t start_ns, end_ns;
    uint64_t events; /* how many are missing from that time */
} pyprof_gap;

typedef struct {
    int pid;
    const pyprof_event *events; /* by start */
    size_t event_count;
    const pyprof_gap *gaps;
    size_t gap_count;
    uint64_t unmatched_stops;
} pyprof_snapshot;

#ifdef PYPROF_NO_SPANS

/* Arguments count as used, and are not evaluated. */
int pyprof_never_called_(const char *, ...);
static inline int pyprof_nothing_(void) { return 0; }
static inline const pyprof_snapshot *pyprof_empty_(void) {
    static const pyprof_snapshot empty = {0, NULL, 0, NULL, 0, 0};
    return &empty;
}
#define PYPROF_UNUSED_(...) ((void)sizeof(pyprof_never_called_(__VA_ARGS__)))
#define PYPROF_CATEGORY(category) (category)
#define PYPROF_ID(id) (id)
#define PYPROF_INT(key, value) (key), (value)
#define PYPROF_REAL(key, value) (key), (value)
#define PYPROF_TEXT(key, value) (key), (value)
#define PYPROF_SCOPE(...) PYPROF_UNUSED_(__VA_ARGS__)
#define PYPROF_START(...) PYPROF_UNUSED_(__VA_ARGS__)
#define PYPROF_STOP() ((void)0)
#define PYPROF_ASYNC_START(...) PYPROF_UNUSED_(__VA_ARGS__)
#define PYPROF_ASYNC_STOP(...) PYPROF_UNUSED_(__VA_ARGS__)
#define PYPROF_INSTANT(...) PYPROF_UNUSED_(__VA_ARGS__)
#define PYPROF_COUNTER(...) PYPROF_UNUSED_(__VA_ARGS__)
#define PYPROF_ENABLE(categories) (PYPROF_UNUSED_(categories), pyprof_nothing_())
#define PYPROF_DISABLE() ((void)0)
#define PYPROF_SET_MEMORY_LIMIT(size_bytes) ((void)sizeof(size_bytes), pyprof_nothing_())
#define PYPROF_CLEAR() ((void)0)
#define PYPROF_SNAPSHOT() pyprof_empty_()
#define PYPROF_FREE_SNAPSHOT(snapshot) ((void)sizeof(snapshot))
#define PYPROF_EXPORT_CHROME(snapshot, path) (PYPROF_UNUSED_(path, snapshot), pyprof_nothing_())

#else

#include "pyprof/calls.h"
#include "pyprof/snapshot.h"

/* Details, which may follow a name in any order. */
#define PYPROF_CATEGORY(category) pyprof_detail_of_('c', NULL, (category), 0, 0)
#define PYPROF_ID(id) pyprof_detail_of_('#', NULL, NULL, (int64_t)(id), 0)
#define PYPROF_INT(key, value) pyprof_detail_of_('i', (key), NULL, (int64_t)(value), 0)
#define PYPROF_REAL(key, value) pyprof_detail_of_('r', (key), NULL, 0, (double)(value))
#define PYPROF_TEXT(key, value) pyprof_detail_of_('t', (key), (value), 0, 0)

/* (name, details...) */
#define PYPROF_SCOPE(...) PYPROF_SCOPE_(PYPROF_JOIN_(pyprof_scope_, __COUNTER__), __VA_ARGS__)
#define PYPROF_START(...) PYPROF_CALL_(PYPROF_DO_START_, 0, 0, __VA_ARGS__, PYPROF_LAST_)
#define PYPROF_STOP() pyprof_core_()->stop()
#define PYPROF_ASYNC_START(...) PYPROF_CALL_(PYPROF_DO_ASYNC_START_, 0, 0, __VA_ARGS__, PYPROF_LAST_)
#define PYPROF_ASYNC_STOP(...) PYPROF_CALL_(PYPROF_DO_ASYNC_STOP_, 0, 0, __VA_ARGS__, PYPROF_LAST_)
#define PYPROF_INSTANT(...) PYPROF_CALL_(PYPROF_DO_INSTANT_, 0, 0, __VA_ARGS__, PYPROF_LAST_)
/* (name, value, details...) */
#define PYPROF_COUNTER(...) PYPROF_COUNTER_(__VA_ARGS__, PYPROF_LAST_)

/* Those that give an int give 0, or -1 with errno set. */
#define PYPROF_ENABLE(categories) pyprof_enable_(categories) /* "io,db", or NULL for all */
#define PYPROF_DISABLE() PYPROF_STORE_(&pyprof_core_()->off, 1)
#define PYPROF_SET_MEMORY_LIMIT(size_bytes) pyprof_set_memory_limit_(size_bytes)
#define PYPROF_CLEAR() pyprof_clear_()
#define PYPROF_SNAPSHOT() pyprof_snapshot_() /* NULL when there is no memory for it */
#define PYPROF_FREE_SNAPSHOT(snapshot) free((void *)(uintptr_t)(snapshot))
#define PYPROF_EXPORT_CHROME(snapshot, path) pyprof_export_chrome_((snapshot), (path))

#endif
#endif
