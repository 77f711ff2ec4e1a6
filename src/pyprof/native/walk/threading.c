/* threading._active maps each live thread's pthread_t to its Thread. The kernel's id comes from the pthread_t, since
 * Thread.native_id is missing before 3.8, and stale after a fork before 3.13. Allocates; takes no lock. */
#include "walk/threading.h"

#include "walk/frame_objects.h"

#define MAX_INTERPRETERS 256
/* Of CPU time: enough for tens of thousands of threads. Each dict has a bound, but their product is far more. */
#define MOST_NS (500 * MS)
#define FOREIGN_PREFIX "Dummy-"

static bool has_time(uint64_t until_ns) { return clock_ns(CLOCK_THREAD_CPUTIME_ID) < until_ns; }

static void add(struct heap *heap, struct named_thread thread, named_thread_vector *threads) {
    const char *attribute = heap->layout->minor == PYTHON_2_7 ? "_Thread__name" : "_name";
    struct short_text name;
    if (!string_read(heap, object_attribute(heap, thread.object, attribute), &name)) return;
    short_text_to_utf8(&name, thread.name);
    if (thread.name[0] && strncmp(thread.name, FOREIGN_PREFIX, strlen(FOREIGN_PREFIX))) PUSH(threads, thread);
}

/* After gevent's or eventlet's patches an ident is the address of a greenlet, the main thread's too. */
static void add_active(struct heap *heap, uint64_t module, uint64_t until_ns, named_thread_vector *threads) {
    uint64_t main = object_attribute(heap, module, "_main_thread"), key, thread, pthread;
    struct dict_cursor cursor = dict_begin(heap, object_attribute(heap, module, "_active"));
    while (dict_next(heap, &cursor, &key, &thread) && has_time(until_ns)) {
        if (!int_read(heap, key, &pthread)) continue;
        bool is_greenlet = object_kind(heap, pthread) == OBJECT_GREENLET;
        pid_t inner_tid = is_greenlet ? 0 : pthread_kernel_id(heap->tid, pthread);
        if (inner_tid > 0 || (is_greenlet && thread == main))
            add(heap, (struct named_thread){inner_tid, thread, .pthread = pthread}, threads);
    }
}

void threading_list(struct heap *heap, uint64_t runtime, struct bookmark *search, named_thread_vector *threads) {
    uint64_t interpreter = heap_word(heap, runtime + heap->layout->runtime_interpreters);
    uint64_t until_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID) + MOST_NS;
    for (size_t i = 0; interpreter && i < MAX_INTERPRETERS && has_time(until_ns); i++) {
        uint64_t next = heap_word(heap, interpreter + heap->layout->interpreter_next);
        uint64_t module = dict_find(heap, modules_of(heap, runtime, interpreter), "threading", next ? NULL : search);
        if (module) add_active(heap, module, until_ns, threads);
        interpreter = next;
    }
}
