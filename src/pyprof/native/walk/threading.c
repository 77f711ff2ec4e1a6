/* threading._active maps each live thread's pthread_t to its Thread. The kernel's id comes from the pthread_t, since
 * Thread.native_id is missing before 3.8, and stale after a fork before 3.13. Allocates; takes no lock.
 *
 * A program may have further copies of the module, as eventlet has, in sys.modules or not. A thread that one of them
 * has started has that copy's globals in its outermost frame. */
#include "walk/threading.h"

#include "walk/frame_objects.h"

#define MAX_INTERPRETERS 256
/* Of CPU time: enough for tens of thousands of threads. Each dict has a bound, but their product is far more. */
#define MOST_NS (500 * MS)
#define MAX_THREADS 65536
#define FOREIGN_PREFIX "Dummy-"
#define GEVENTS_POOL "gevent.threadpool"

enum { NAMED_THREAD, SEEN_GLOBALS }; /* the second half of a key */

static bool has_time(uint64_t until_ns) { return clock_ns(CLOCK_THREAD_CPUTIME_ID) < until_ns; }

static void add(struct heap *heap, struct named_thread thread, named_thread_vector *threads) {
    const char *attribute = heap->layout->minor == PYTHON_2_7 ? "_Thread__name" : "_name";
    struct short_text name;
    if (!string_read(heap, object_attribute(heap, thread.object, attribute), &name)) return;
    short_text_to_utf8(&name, thread.name);
    if (thread.name[0] && strncmp(thread.name, FOREIGN_PREFIX, strlen(FOREIGN_PREFIX))) PUSH(threads, thread);
}

/* After gevent's or eventlet's patches an ident is the address of a greenlet, the main thread's too. A further copy
 * takes whichever thread imported it for the main one, so it comes with the threads that are `known` already. */
static void add_active(struct heap *heap, uint64_t globals, const struct table *known, uint64_t until_ns,
                       named_thread_vector *threads) {
    uint64_t main = dict_find(heap, globals, "_main_thread", NULL), key, thread, pthread;
    struct dict_cursor cursor = dict_begin(heap, dict_find(heap, globals, "_active", NULL));
    while (dict_next(heap, &cursor, &key, &thread) && has_time(until_ns)) {
        if (!int_read(heap, key, &pthread) || (known && thread == main)) continue;
        bool is_greenlet = object_kind(heap, pthread) == OBJECT_GREENLET;
        pid_t inner_tid = is_greenlet ? 0 : pthread_kernel_id(heap->tid, pthread);
        if (known && table_get(known, inner_tid, NAMED_THREAD)) continue;
        if (inner_tid > 0 || (is_greenlet && thread == main))
            add(heap, (struct named_thread){inner_tid, thread, .pthread = pthread}, threads);
    }
}

/* The globals of the function that a thread began with, or 0. */
static uint64_t first_globals(struct heap *heap, uint64_t state) {
    const struct python_layout *layout = heap->layout;
    uint32_t globals_at = layout->has_frame_objects ? layout->frame_code + 16 : frame_function(layout) + 8;
    uint64_t frame = heap_word(heap, state + layout->thread_frame), outermost = 0;
    if (frame && layout->cframe_previous) frame = heap_word(heap, frame + layout->cframe_frame);
    for (size_t depth = 0; frame && depth < MAX_PYTHON_FRAMES; depth++) {
        uint8_t owner = 0;
        if (!layout->has_frame_objects && !heap_read(heap, frame + layout->frame_owner, &owner, 1)) return 0;
        if (owner < FIRST_ENTRY_OWNER) outermost = frame;
        frame = heap_word(heap, frame + layout->frame_previous);
    }
    return outermost && !frame ? heap_word(heap, outermost + globals_at) : 0;
}

static bool is_gevents_pool(struct heap *heap, uint64_t globals) {
    struct short_text text;
    char name[SHORT_TEXT_UTF8_BYTES];
    if (!string_read(heap, dict_find(heap, globals, "__name__", NULL), &text)) return false;
    short_text_to_utf8(&text, name);
    return !strcmp(name, GEVENTS_POOL);
}

/* The threads that are not yet among `threads`. gevent's pool makes no Thread, so its workers go by its own name. */
static void add_others(struct heap *heap, uint64_t interpreter, uint64_t known_globals, uint64_t until_ns,
                       named_thread_vector *threads) {
    const struct python_layout *layout = heap->layout;
    struct table known = {0};
    uint64_t state = heap_word(heap, interpreter + layout->interpreter_threads);
    for (size_t i = 0, noted = 0; state && i < MAX_THREADS && has_time(until_ns); i++) {
        for (; noted < threads->count; noted++)
            table_put(&known, threads->items[noted].inner_tid, NAMED_THREAD, 1);
        uint64_t owner = heap_word(heap, state + layout->thread_native_id);
        pid_t inner_tid = layout->has_frame_objects ? pthread_kernel_id(heap->tid, owner) : (pid_t)owner;
        uint64_t globals =
            inner_tid > 0 && !table_get(&known, inner_tid, NAMED_THREAD) ? first_globals(heap, state) : 0;
        if (globals && globals != known_globals && !table_get(&known, globals, SEEN_GLOBALS)) {
            if (is_gevents_pool(heap, globals)) {
                PUSH(threads, ((struct named_thread){inner_tid, .name = GEVENTS_POOL}));
            } else {
                table_put(&known, globals, SEEN_GLOBALS, 1);
                if (dict_find(heap, globals, "_limbo", NULL)) add_active(heap, globals, &known, until_ns, threads);
            }
        }
        state = heap_word(heap, state + layout->thread_next);
    }
    table_clear(&known, NULL);
}

void threading_list(struct heap *heap, uint64_t runtime, struct bookmark *search, named_thread_vector *threads) {
    uint64_t interpreter = heap_word(heap, runtime + heap->layout->runtime_interpreters);
    uint64_t until_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID) + MOST_NS;
    for (size_t i = 0; interpreter && i < MAX_INTERPRETERS && has_time(until_ns); i++) {
        uint64_t next = heap_word(heap, interpreter + heap->layout->interpreter_next);
        uint64_t module = dict_find(heap, modules_of(heap, runtime, interpreter), "threading", next ? NULL : search);
        uint64_t globals = object_kind(heap, module) == OBJECT_MODULE ? heap_word(heap, fields_of(heap, module)) : 0;
        add_active(heap, globals, NULL, until_ns, threads);
        add_others(heap, interpreter, globals, until_ns, threads);
        interpreter = next;
    }
}
