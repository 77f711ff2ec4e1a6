/* Notices that the process makes spans: their memory is made at the first, by include/pyprof/system.h. Any thread;
 * no lock and no allocation. */
#include "agent/core.h"
#include "walk/span_owner.h"

#define SPANS_MEMORY_NAME "pyprof-spans"

_Atomic bool process_makes_spans;
_Atomic uint64_t spans_owner_guide;

void spans_after_memfd_create(const char *name) {
    if (!strcmp(name, SPANS_MEMORY_NAME)) process_makes_spans = true;
}

static void take_mapping(const char *line, void *unused) {
    (void)unused;
    if (strstr(line, "/memfd:" SPANS_MEMORY_NAME)) process_makes_spans = true;
}

void spans_watch(void) {
    if (agent.beginning == BEGAN_BY_FORK) process_makes_spans = false; /* a child makes memory of its own */
    if (agent.beginning == BEGAN_BY_ATTACH) each_line("/proc/self/maps", take_mapping, NULL);
}

/* Python never unloads an extension. */
void spans_find_guide(const struct library *library) {
    void *guide = library_symbol(library, OWNER_GUIDE_SYMBOL);
    if (guide) spans_owner_guide = (uint64_t)guide;
}
