/* The names that the threading module gives to threads, read from a process that runs on. CPython 2.7 and 3.6 on.
 * One thread owns all that is passed in. */
#pragma once

#include "walk/python_objects.h"

#define MAIN_THREAD_NAME "MainThread"

struct named_thread {
    pid_t inner_tid;  /* in the process's own PID namespace; 0 for the thread that threading takes for the main one */
    uint64_t object;  /* its threading.Thread, or 0 */
    uint64_t pthread; /* its `ident` */
    char name[SHORT_TEXT_UTF8_BYTES];
};

typedef VECTOR(struct named_thread) named_thread_vector;

/* Adds the live threads of every interpreter, those of the main interpreter last. Threads that neither a copy of
 * threading nor gevent's pool started, and greenlets that stand in for threads, are left out. `search` may be NULL;
 * kept between calls, it saves going through sys.modules again. */
void threading_list(struct heap *heap, uint64_t runtime, struct bookmark *search, named_thread_vector *threads);
