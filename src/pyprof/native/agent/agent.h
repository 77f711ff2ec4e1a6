/* The agent is the part of pyprof that runs inside a target. This is what its core gives to its features.
 *
 * It is one library, preloaded or loaded by an attach. It exports no function that a program could find:
 * hooks are made by rebinding the relocations of the libraries that are loaded.
 *
 * Rules for all code in it:
 * - It never blocks on the recorder, aborts, prints, or keeps a descriptor open.
 * - It leaves errno as the hooked function left it. The core's functions do not change errno.
 * - It may run on a small stack: keep under 2 kB of your own. The core takes up to 8 kB.
 * - malloc, calloc, realloc, free and strdup here are the agent's own, not the program's, so tables and
 *   vectors from base/ may be used. When memory runs out the agent goes quiet and serves them from a
 *   reserve of a few megabytes, so take anything larger from own_map, which can fail.
 * - Its system calls go through own_calls.c. Use syscall(), or a function that is there. Any may fail,
 *   and each must be listed in seccomp/calls.c.
 * - All but the inline functions must be called between agent_enter and agent_leave. */
#pragma once

#include <signal.h>
#include <stdatomic.h>

#include "base/base.h"
#include "walk/python_build.h"

/* A library that is loaded late gets few of these bytes, so each feature keeps to 32. */
#define PER_THREAD __thread __attribute__((tls_model("initial-exec")))
/* On each function that calls the program's own code, such as the original of a hook. The sampler charges what
 * these call to the program, and all other time in the agent to pyprof. */
#define PASSES_ON __attribute__((section("pyprof_passes_on")))
#define LIKELY(condition) __builtin_expect(!!(condition), 1)
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)

/* Features */

struct library;

/* Every callback is optional, and is called inside agent_enter. */
struct feature {
    const char *name; /* it is on when there is a setting of this name */
    /* A recording of this process begins: at launch, before other libraries' constructors; at each attach,
     * while other threads run; and in the child of a fork, where no lock of the feature can be trusted. The
     * pieces and ids of an earlier recording are void. Pointers into them read zeros, from when the
     * agent has gone quiet until the attach after. */
    void (*start)(void);
    /* After `start`, but not in a fork's child, for every library. Later for each new one, before its constructors. */
    void (*loaded)(const struct library *library);
    void (*unloaded)(const struct library *library); /* its memory is gone already */
    /* With the GIL, once for each launch or attach and again if Python starts anew, as early as can be. It may call Python. */
    void (*python_ready)(void);
    /* Python's objects are gone. It only forgets them: it is called outside agent_enter, and for a feature that is off. */
    void (*python_ended)(void);
    void (*thread_ended)(void); /* on a thread that has called agent_watch_thread */
    void (*exiting)(void);      /* in exit(), after the program's own handlers and destructors */
};

/* Defines a feature: FEATURE(heap, .start = start). */
#define FEATURE(name_, ...)                                                          \
    static const struct feature feature_##name_ = {.name = #name_, __VA_ARGS__};     \
    static const struct feature *const listed_##name_                                \
        __attribute__((used, section("pyprof_features"))) = &feature_##name_

/* What the recorder gave for a name, or NULL. It holds until the next attach. */
const char *agent_setting(const char *name);
uint64_t agent_number(const char *name, uint64_t otherwise);

enum beginning { BEGAN_AT_LAUNCH, BEGAN_BY_ATTACH, BEGAN_BY_FORK };

/* It has a page to itself, which the kernel clears in the child of any fork. */
extern struct agent_state {
    _Alignas(4096) _Atomic uint32_t recording; /* 0 while quiet, and until every `start` is done; never the same twice */
    enum beginning beginning;
    _Atomic bool has_leftovers; /* of a recording that is over */
    bool is_whole; /* false after a fork that ran no handlers, when any lock may be held for ever, or under seccomp */
} agent __attribute__((visibility("hidden")));

extern PER_THREAD struct agent_thread {
    bool inside;
    pid_t tid;
} agent_thread __attribute__((visibility("hidden")));

void agent_meet_thread(void);
void agent_give_back(void);

/* Outside agent_enter, on a slow path: gives back the memory of a recording that is over. */
static inline void agent_tidy(void) {
    if (UNLIKELY(atomic_load_explicit(&agent.has_leftovers, memory_order_relaxed))) agent_give_back();
}

/* A hook that finds this false only calls the original. */
static inline bool agent_live(void) { return atomic_load_explicit(&agent.recording, memory_order_acquire); }

/* False when the agent is quiet, or when this thread is in the agent already: in a signal handler, say. */
static inline bool agent_enter(void) {
    if (UNLIKELY(agent_thread.inside || !agent_live())) return agent_tidy(), false;
    agent_thread.inside = true;
    atomic_signal_fence(memory_order_seq_cst);
    if (UNLIKELY(!agent_thread.tid)) agent_meet_thread();
    /* An attach goes quiet and then waits for the threads inside, so one of the two sees the other. */
    if (LIKELY(agent_live())) return true;
    return agent_thread.inside = false;
}

/* The same, for last work in _exit. Also false in the child of a vfork, and under a seccomp filter that is new. */
bool agent_enter_to_finish(void);

static inline void agent_leave(void) {
    atomic_signal_fence(memory_order_seq_cst);
    agent_thread.inside = false;
}

/* Goes quiet if the recording is over or the recorder is dead. Call it now and then: it takes about 10 ns. */
void agent_check(void);
static inline pid_t agent_tid(void) { return agent_thread.tid; }
void agent_watch_thread(void);

/* Not recursive. All zero is unlocked. Never hold one while calling the program's code. */
struct lock {
    _Atomic uint32_t state;
};

void lock_take(struct lock *lock);
void lock_release(struct lock *lock);
/* Lists a lock that recording an event may take, and that is held only briefly. */
#define BRIEF_LOCK(name, which) static struct lock *const brief_##name __attribute__((used, section("pyprof_locks"))) = &which
/* Whether one of those has been held for a second, as by a thread that a garbage collector has stopped with a
 * signal. The hook of a function that takes no lock of its own asks first. It needs no agent_enter. */
bool locks_are_stuck(void);

/* Holds back this thread's signals, briefly. After true, signals_restore must follow. They need no agent_enter. */
bool signals_block(sigset_t *before);
void signals_restore(const sigset_t *before);

/* Private pages of zeros, or NULL. */
void *own_map(size_t size);
void own_unmap(void *pages, size_t size);

/* Memory that the recorder reads, and that outlives the process. None is made until some is asked for. */

/* The kind of a piece or a log entry. Each feature has a range, and numbers its own. */
enum { KINDS_CORE = 0, KINDS_HEAP = 0x100, KINDS_MPI = 0x200, KINDS_CALLS = 0x300, KINDS_COVERAGE = 0x400 };

/* Pages of zeros, or NULL. Only those that are touched cost memory. A process may have 4,000 pieces and
 * 64 GB, so a table that grows takes pieces that double. The recorder is told when one is refused. */
void *piece_open(uint32_t kind, size_t size);
/* Frees its memory: it reads zeros again, for the recorder too. */
void piece_clear(void *piece, size_t size);

/* Adds `head` and `body` as one entry to a log that loses nothing. It takes a lock: use it to describe
 * things once, not for events. False if there is no room. */
bool log_write(uint32_t kind, const void *head, size_t head_size, const void *body, size_t body_size);
/* The head of an entry that is one number, and perhaps a text. */
struct numbered_entry { uint32_t number; };

/* Events of one size, from any thread. The first word of each is the ring's. A full ring drops and counts. */
struct ring {
    uint64_t event_size, capacity;
    _Alignas(64) _Atomic uint64_t reserved;
    _Atomic uint64_t dropped;
    _Alignas(64) _Atomic uint64_t taken; /* the recorder writes this */
    _Alignas(64) uint8_t events[];
};

/* The size is a multiple of 8, and the capacity a power of two. */
struct ring *ring_open(uint32_t kind, size_t event_size, size_t capacity);

/* Copies an event, but for its first word. */
static inline void ring_put(struct ring *ring, const void *event, size_t size) {
    uint64_t at = atomic_load_explicit(&ring->reserved, memory_order_relaxed), capacity = ring->capacity;
    do {
        if (at - atomic_load_explicit(&ring->taken, memory_order_acquire) >= capacity) {
            atomic_fetch_add_explicit(&ring->dropped, 1, memory_order_relaxed);
            return;
        }
    } while (!atomic_compare_exchange_weak(&ring->reserved, &at, at + 1));
    uint8_t *slot = ring->events + (at & (capacity - 1)) * size;
    memcpy(slot + 8, (const uint8_t *)event + 8, size - 8);
    atomic_store_explicit((_Atomic uint64_t *)slot, at + 1, memory_order_release);
}

/* Libraries and hooks */

/* The program, or a shared object. It is never freed. */
struct library {
    const char *path;
    uint64_t bias, start, end; /* an address in the file plus the bias is one in memory */
    bool is_program;
};

const struct library *library_at(const void *address);
/* What a library defines and exports under a name, or NULL. Without a library, the first that does: that
 * may read one that has been unloaded unseen, so ask it in `loaded`, or in `start` but not after a fork. */
void *library_symbol(const struct library *library, const char *name);
/* Whether it has a relocation for a name. */
bool library_uses(const struct library *library, const char *name);

enum {
    HOOK_PUBLISH = 1, /* dlsym finds the replacement too */
    HOOK_ALWAYS = 2,  /* rebind whatever the name is bound to, and even if nothing defines it */
    HOOK_IF_SOLE = 4, /* leave a reference that is not bound yet to the loader, if two libraries define the name */
};

/* Unless *original is set already, it is set from the first library that defines the name, now or later,
 * and before any call can reach the replacement. A name that nothing defines is left alone. Calls that a
 * library makes to itself without a relocation are not seen. */
struct hook {
    const char *name;
    void *replacement;
    void **original;
    unsigned flags;
};

/* Rebinds every library's references, now and at each load, for good. The array must last. A name can have
 * one hook, and binding it again does nothing. Call it from `start` or `loaded`. */
void hooks_bind(const struct hook *hooks, size_t count);

/* Python */

/* The CPython that the process has loaded, if it is one that the walker knows. */
struct python {
    const struct library *library; /* for library_symbol */
    struct python_build build;
};

const struct python *agent_python(void);
/* A feature that takes stacks or locations outside Python's own hooks calls this, from `start` or `loaded`. */
void python_watch_lending(void);

/* Spans. A feature that asks of them calls the first from `start`, and the second from `loaded`. */

void spans_watch(void);
void spans_find_guide(const struct library *library);
extern _Atomic bool process_makes_spans __attribute__((visibility("hidden")));
/* The serial number of the asynchronous span that owned this thread's work at its last stack_here, or 0. */
uint32_t span_of_last_stack(void);

/* Locations and stacks. Their ids count up from 1 in each recording; 0 is none, or that there was no room. */

uint32_t location_native(const void *address);     /* the instruction there */
uint32_t location_caller(const void *return_address); /* the call before it */
/* A byte offset in a code object, which must be alive. */
uint32_t location_in_code(const void *code, const void *frame /* that runs it, or NULL */, int32_t offset);
/* The innermost Python frame of this thread. Python must be its caller, but it need not have the GIL. */
uint32_t location_python(void);
/* A hash that stands for that location and takes a tenth of the time, as a key to remember it by. 0 if there is none. */
uint64_t python_position(void);
/* The id of a library in the log, which the recorder turns into an image. */
uint32_t library_id(const struct library *library);

/* This thread's Python and native frames, without the agent's own. A return address near the top of the stack
 * helps to find one that has been seen before. */
uint32_t stack_at_call(const void *caller);
static inline __attribute__((always_inline)) uint32_t stack_here(void) { return stack_at_call(__builtin_return_address(0)); }
/* The stack in which a location is called by another stack, or by none. */
uint32_t stack_extend(uint32_t stack, uint32_t location);
