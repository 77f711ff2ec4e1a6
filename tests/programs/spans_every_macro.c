/* Uses every macro, as C or as C++, and exports a snapshot to the file named. */
#include <pyprof.h>

#include <stdio.h>

static int evaluated;

static int parse(int rows) {
    PYPROF_SCOPE("parse", PYPROF_CATEGORY("io"), PYPROF_INT("rows", rows), PYPROF_REAL("share", -0.125),
                 PYPROF_TEXT("file", "a\"\\\n\xff\xc3\xa9"));
    if (rows) return 1;
    PYPROF_INSTANT("never");
    return 0;
}

int main(int count, char **arguments) {
    if (count != 2 || PYPROF_SET_MEMORY_LIMIT(1 << 20)) return 2;
    PYPROF_INSTANT("cleared");
    PYPROF_CLEAR();
    PYPROF_START("open");
    parse(-3);
    PYPROF_ASYNC_START("A", PYPROF_ID(1));
    PYPROF_ASYNC_START("A", PYPROF_ID(2));
    PYPROF_ASYNC_STOP("A", PYPROF_ID(1));
    PYPROF_ASYNC_STOP("A", PYPROF_ID(2));
    PYPROF_COUNTER("level", 1000 + ++evaluated);
    PYPROF_DISABLE();
    PYPROF_START("off");
    PYPROF_ENABLE("db, io");
    PYPROF_STOP();
    PYPROF_INSTANT("filtered");
    PYPROF_INSTANT("tab\t\xed\xa0\x80", PYPROF_CATEGORY("io"));
    const pyprof_snapshot *snapshot = PYPROF_SNAPSHOT();
    int failed = PYPROF_EXPORT_CHROME(snapshot, arguments[1]);
    printf("%d events, %d evaluated\n", (int)snapshot->event_count, evaluated);
    PYPROF_FREE_SNAPSHOT(snapshot);
    return failed;
}
