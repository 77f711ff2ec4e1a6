/* What the process and each thread keep to themselves, and how they come by their share of the spans' memory.
 *
 * Rules: nothing here waits for another thread; what finds no room is dropped and counted. A thread is `busy`
 * while it changes its own state, and a signal handler that finds it so drops its event. A forked child lets go
 * of its parent's memory, and makes its own at its first span.
 */
#ifndef PYPROF_STATE_H
#define PYPROF_STATE_H

#include <errno.h>
#include <pthread.h>
#include <signal.h>

#include "reader.h"
#include "system.h"

#define PYPROF_HOT_ __attribute__((always_inline)) static inline
#define PYPROF_COLD_ __attribute__((noinline, unused)) static

typedef struct {
    const char *name, *category, *args; /* no longer than their limits in layout.h */
    size_t name_bytes, category_bytes, args_bytes;
} pyprof_label_;

/* One per process, whichever library's copy of this header came first: see join.h. */
typedef struct {
    void (*start)(const pyprof_label_ *, uint64_t scope); /* no label: one that is not recorded */
    void (*stop)(void);
    int (*leave)(uint64_t scope, int with_starts);
    int (*async_start)(const pyprof_label_ *, uint64_t key, uint64_t tag);
    int (*async_stop)(uint64_t key, uint64_t tag);
    void (*unmatched)(int asynchronous);
    void (*point)(const pyprof_label_ *, int kind, double value);

    int off;
    const char *categories; /* "io,db,", or NULL for all. Never freed, since another thread may be reading it. */
    uint64_t chunks;
    pyprof_region_ *region;
    int failed, abandoned, file, warned[2], has_key;
    struct stat file_identity;
    pthread_key_t key;
    int64_t named_open, named_unrecorded; /* asynchronous spans that an async_stop() is still to come for */
    pthread_mutex_t reading;              /* for snapshots and clear(); no span takes it */
    pyprof_reader_ cleared;
} pyprof_core_t_;

typedef struct {
    int busy, tid;
    uint32_t depth; /* start() calls, recorded or not, that a stop() is still to come for */
    pyprof_lane_ *lane;
    pyprof_link_ *top;
    pyprof_chunk_ *chunk;
} pyprof_thread_;

enum { PYPROF_FORKING_ = 2 }; /* a flag in `busy` */

static pyprof_core_t_ pyprof_own_;
/* The value under `key` is only a flag. A thread can inherit a dead one's with its stack, after that storage is freed. */
static __thread pyprof_thread_ pyprof_self_;

static inline void pyprof_raise_to_(uint64_t *at, uint64_t value) {
    uint64_t seen = PYPROF_LOAD_(at);
    while (seen < value && !PYPROF_SWAP_(at, &seen, value)) {}
}

PYPROF_COLD_ void pyprof_drop_(void) {
    pyprof_region_ *region = PYPROF_LOAD_(&pyprof_own_.region);
    if (!region || (pyprof_self_.busy & PYPROF_FORKING_ && region->pid != (uint32_t)getpid())) return;
    int64_t now_ns = pyprof_now_ns_(), never = 0;
    PYPROF_SWAP_(&region->first_drop_ns, &never, now_ns);
    PYPROF_STORE_(&region->last_drop_ns, now_ns);
    PYPROF_ADD_(&region->dropped, 1);
}

/* Threads that race here each make one, and all but the first give theirs back. */
static inline pyprof_region_ *pyprof_need_region_(void) {
    pyprof_core_t_ *core = &pyprof_own_;
    pyprof_region_ *region = PYPROF_LOAD_(&core->region);
    if (region || PYPROF_LOAD_(&core->failed)) return region;
    int error = errno;
    /* A handler that forked now would leave two processes writing one memory. Faults stay deliverable, and so
     * do the C library's own signals, 32 and 33: pyprof's timer would give up on a program that blocked them. */
    uint64_t blocked = ~((uint64_t)1 << (SIGSYS - 1) | (uint64_t)1 << (SIGSEGV - 1) | (uint64_t)3 << 31), before = 0;
    syscall(SYS_rt_sigprocmask, (long)SIG_BLOCK, &blocked, &before, sizeof blocked);
    uint64_t chunks = PYPROF_LOAD_(&core->chunks);
    int file = pyprof_memory_file_(pyprof_region_bytes_(chunks));
    pyprof_region_ *made = pyprof_map_region_(file, chunks);
    if (made && PYPROF_SWAP_(&core->region, &region, made)) {
        region = made;
        if (file >= 0 && !fstat(file, &core->file_identity)) {
            PYPROF_STORE_(&core->file, file);
            pyprof_offer_(file);
        } else {
            pyprof_warn_("pyprof: no recorder can see these spans: they have no memfd. Check ulimit -f and -n.\n");
        }
    } else {
        if (made) munmap(made, pyprof_region_bytes_(chunks));
        else if (!PYPROF_ADD_(&core->failed, 1)) pyprof_warn_("pyprof: no memory for spans. Check ulimit -v.\n");
        if (file >= 0) syscall(SYS_close, (long)file);
    }
    syscall(SYS_rt_sigprocmask, (long)SIG_SETMASK, &before, NULL, sizeof before);
    errno = error;
    return region;
}

PYPROF_COLD_ int pyprof_take_lane_(pyprof_thread_ *self) {
    pyprof_region_ *region = pyprof_need_region_();
    for (uint64_t index = 0; region && index < PYPROF_LANES_; index++) {
        uint8_t vacant = 0;
        if (PYPROF_LOAD_(&region->lane_taken[index]) || !PYPROF_SWAP_(&region->lane_taken[index], &vacant, 1)) continue;
        pyprof_raise_to_(&region->lanes_used, index + 1);
        pyprof_lane_ *lane = self->lane = &region->lanes[index];
        pyprof_chunk_ *chunk = pyprof_chunk_at_(region, lane->chunk);
        uint64_t state = lane->chunk_state;
        if (state && PYPROF_SWAP_(&chunk->state, &state, state | PYPROF_OWNED_)) self->chunk = chunk;
        int error = errno;
        self->tid = (int)syscall(SYS_gettid);
        if (pyprof_own_.has_key) pthread_setspecific(pyprof_own_.key, self);
        errno = error;
        return 1;
    }
    return 0;
}

static inline uint64_t pyprof_release_chunk_(pyprof_thread_ *self) {
    if (!self->chunk) return 0;
    uint64_t state = PYPROF_LOAD_(&self->chunk->state) & ~(uint64_t)PYPROF_OWNED_;
    PYPROF_STORE_(&self->chunk->state, state);
    self->chunk = NULL;
    return state;
}

/* Takes the oldest chunk that no other thread is filling. */
PYPROF_COLD_ pyprof_chunk_ *pyprof_next_chunk_(pyprof_thread_ *self) {
    pyprof_region_ *region = PYPROF_LOAD_(&pyprof_own_.region);
    pyprof_release_chunk_(self);
    for (uint64_t tries = region ? pyprof_least_(region->chunks, PYPROF_LANES_ + 1) : 0; tries; tries--) {
        uint64_t ticket = PYPROF_ADD_(&region->tickets, 1);
        pyprof_chunk_ *chunk = pyprof_chunk_at_(region, ticket % region->chunks);
        if (ticket < region->chunks) { /* One call is cheaper than a fault for each page. */
            int error = errno;
            madvise(chunk, sizeof *chunk, PYPROF_MADV_POPULATE_WRITE_);
            errno = error;
        }
        uint64_t state = PYPROF_LOAD_(&chunk->state), owned = state + PYPROF_LAP_ + PYPROF_OWNED_;
        if (state & PYPROF_OWNED_ || !PYPROF_SWAP_(&chunk->state, &state, owned | PYPROF_CHANGING_)) continue;
        PYPROF_BEFORE_WRITING_();
        PYPROF_STORE_(&chunk->earlier, chunk->earlier + (chunk->fill >> 32));
        PYPROF_STORE_(&chunk->earlier_until_ns, chunk->last_ns);
        PYPROF_STORE_(&chunk->fill, 0);
        PYPROF_STORE_(&chunk->state, owned);
        return self->chunk = chunk;
    }
    return NULL;
}

/* NULL if this is a signal handler, and the thread was in here already. */
static inline pyprof_thread_ *pyprof_enter_(void) {
    pyprof_thread_ *self = &pyprof_self_;
    __asm__("" : "+r"(self)); /* Otherwise each use looks the address up again. */
    if (__atomic_load_n(&self->busy, __ATOMIC_RELAXED) || pyprof_own_.abandoned) return NULL;
    __atomic_store_n(&self->busy, 1, __ATOMIC_RELAXED);
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
    return self;
}

static inline void pyprof_exit_(pyprof_thread_ *self) {
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
    __atomic_store_n(&self->busy, 0, __ATOMIC_RELAXED);
}

/* Until pyprof_in_child_ has run, a child has its parent's lane and chunk. A signal handler, or a fork handler that
 * is older than ours, must not write to them. The key spares a thread with no lane the allocation of its state. */
static inline void pyprof_before_fork_(void) {
    if (pyprof_own_.has_key && pthread_getspecific(pyprof_own_.key)) pyprof_self_.busy |= PYPROF_FORKING_;
}

static inline void pyprof_in_parent_(void) {
    if (pyprof_own_.has_key && pthread_getspecific(pyprof_own_.key)) pyprof_self_.busy &= ~PYPROF_FORKING_;
}

static inline void pyprof_in_child_(void) {
    pyprof_core_t_ *core = &pyprof_own_;
    pyprof_thread_ *self = &pyprof_self_;
    pyprof_region_ *region = core->region;
    int error = errno, file = core->file;
    struct stat now; /* The program may have closed the descriptor, and have its number for something else. */
    if (file >= 0 && !fstat(file, &now) && now.st_ino == core->file_identity.st_ino &&
        now.st_dev == core->file_identity.st_dev)
        syscall(SYS_close, (long)file);
    core->file = -1;
    core->named_unrecorded += core->named_open;
    core->named_open = 0;
    pthread_mutex_init(&core->reading, NULL);
    memset(&core->cleared, 0, sizeof core->cleared);
    if (region && self->busy & ~PYPROF_FORKING_) {
        /* A signal handler forked, and will return into the middle of a span. That finishes in blank memory,
         * and the child records nothing more. */
        uint64_t chunks = region->chunks;
        int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED;
        if (mmap(region, pyprof_region_bytes_(chunks), PROT_READ | PROT_WRITE, flags, -1, 0) != MAP_FAILED)
            region->chunks = chunks;
        core->abandoned = 1;
    } else if (region) {
        self->busy = 1;
        __atomic_signal_fence(__ATOMIC_SEQ_CST);
        core->region = NULL;
        self->lane = NULL;
        self->top = NULL;
        self->chunk = NULL;
        munmap(region, pyprof_region_bytes_(region->chunks));
        pyprof_exit_(self);
    }
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
    self->busy &= ~PYPROF_FORKING_;
    errno = error;
}

#endif
