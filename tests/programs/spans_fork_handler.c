/* Makes a span in a forked child, from a fork handler that runs before the header's. Prints the parent's spans. */
#include <pyprof.h>

#include <sys/wait.h>

static void in_child(void) { PYPROF_INSTANT("child"); }
static void first_of_all(void) { pthread_atfork(NULL, NULL, in_child); }
__attribute__((section(".preinit_array"), used)) static void (*const early)(void) = first_of_all;

int main(void) {
    PYPROF_INSTANT("before");
    if (!fork()) _exit(0);
    wait(NULL);
    PYPROF_INSTANT("after");
    const pyprof_snapshot *snapshot = PYPROF_SNAPSHOT();
    for (size_t index = 0; index < snapshot->event_count; index++) printf("%s ", snapshot->events[index].name);
    printf("%zu gaps\n", snapshot->gap_count);
    return 0;
}
