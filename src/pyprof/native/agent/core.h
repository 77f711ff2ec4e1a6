/* What the core's own files share. Features use agent.h alone. */
#pragma once

#include <errno.h>
#include <link.h>

#include "agent/agent.h"
#include "preload/preload.h"
#include "walk/image.h"
#include "walk/memory.h"

#define EXPORTED __attribute__((visibility("default")))

static inline void restore_errno(const int *kept) { errno = *kept; }
#define KEEP_ERRNO __attribute__((cleanup(restore_errno))) const int kept_errno = errno

/* life.c */
extern struct settings settings;
extern const struct feature *const __start_pyprof_features[] __attribute__((visibility("hidden")));
extern const struct feature *const __stop_pyprof_features[] __attribute__((visibility("hidden")));
bool feature_is_on(const struct feature *const *listed);
void agent_go_quiet(void);
bool agent_is_wanted(void);

#define EACH_FEATURE_WITH(callback, feature)                                                                \
    for (const struct feature *const *feature = __start_pyprof_features; feature < __stop_pyprof_features; feature++) \
        if ((*feature)->callback && feature_is_on(feature))

/* threads.c */
#define PATIENCE_FOR_THREADS_NS (5 * SECOND)
bool threads_wait_until_outside(uint64_t patience_ns);
/* False in the child of a vfork, which has its parent's memory. */
bool process_is_own(void);
void threads_forked(void);
bool thread_is_main(void);
bool lock_try(struct lock *lock);

/* own_calls.c */
/* Every later system call of the agent's fails with EPERM. Returns once those under way on other threads are over. */
void own_calls_forbid(void);
bool own_calls_are_forbidden(void);
void own_calls_forked(void);

/* lines.c. Only the first 127 bytes of a line are given. */
void each_line(const char *path, void (*take)(const char *line, void *context), void *context);

/* spans.c */
extern _Atomic uint64_t spans_owner_guide; /* see walk/span_owner.h; 0 unless a feature has looked for it */
/* It needs no agent_enter. */
void spans_after_memfd_create(const char *name);

/* syscall_hooks.c */
void syscalls_follow(void);

/* seccomp.c */
/* False if the process has inherited a filter that nobody has vetted. */
bool seccomp_start(enum beginning beginning);
/* Looks for a filter that no hook saw, and stops the agent if there is one. Ask before a rare series of calls. */
bool seccomp_allows_agent(void);
/* For a call of the program's. After true, seccomp_install_failed must follow if the call fails. */
bool seccomp_before_call(long number, long first, long second, long third);
void seccomp_install_failed(void);

/* locking.c */
extern bool new_mappings_may_be_locked;
/* Does the work of the program's mlockall. After false, the program's own call is to be made. */
bool locking_instead(int flags);
/* mmap of writable pages that MCL_FUTURE does not lock. -1 if it fails. */
long map_unlocked(size_t size, int flags, int file);
/* The process may have called mlockall before there was a hook. */
void locking_attached(void);
void locking_leave_out(const void *pages, size_t size);
void locking_forget(const void *pages);

/* children.c */
typedef int exec_function(const char *path, char *const *arguments, char *const *environment);
int children_exec(exec_function *run, bool on_path, const char *path, char *const *arguments, char *const *environment);

/* timer/hooks.c: calls of the program's that the timer trigger must know of. They need no agent_enter. */
void timer_before_call(long number, long first, long second);
void timer_after_io_uring_setup(void);
void timer_after_sigaction(int number, void *before);
void timer_around_exec(bool has_failed);

/* timer/bare_waits.c */
typedef long syscall_function(long, long, long, long, long, long, long);
bool timer_watches_wait(long number, long second, long fourth);
/* Makes such a call, and again whenever a tick has cut it short. */
long timer_wait(syscall_function *call, long number, long a, long b, long c, long d, long e, long f);

/* own_memory.c */
/* While it is set, an allocation that fails jumps there with __builtin_longjmp, and holds no lock. */
extern PER_THREAD void **own_memory_escape;
void own_keep_reserve(void);
void own_forked(void);

/* shared_memory.c */
enum { KIND_LOG = KINDS_CORE + 1, KIND_LOCATIONS, KIND_STACKS, KIND_CODE_IDENTITIES, KIND_LIBRARY, KIND_CODE };
enum trouble {
    TROUBLE_NO_ROOM = 1,
    TROUBLE_NO_MEMORY = 2,
    TROUBLE_TOO_MANY_LOCATIONS = 4,
    TROUBLE_AWAITS_GIL = 8,
    TROUBLE_FILTERED = 16,
    TROUBLE_CHILD_UNRECORDED = 32, /* a fork's child notes this in its parent's memory */
};
#define SHARED_MEMORY_NAME "pyprof-agent-data"

void shared_memory_reset(void);
/* Frees the shared memory of a recording that is over. No thread may be inside the agent. */
void shared_memory_give_back(void);
/* Makes the shared memory, if there is none. Returns 0 or an errno. */
int shared_memory_open(void);
bool shared_memory_is_open(void);
bool shared_memory_is_closed(void);
/* Whether the recorder is done with it, or dead. */
bool shared_memory_is_abandoned(bool knock_now);
void shared_memory_note(enum trouble trouble);
void shared_memory_note_end_of(enum trouble trouble);
/* The call that a seccomp filter forbids, or "" if the filter could not be read. */
void shared_memory_note_filter(const char *call);

/* libraries.c */
struct object {
    struct library library;
    struct image image;
    struct object *next; /* in the order of loading */
    const Elf64_Phdr *segments;
    uint64_t signature, seen, announced;
    bool is_initial, is_new, needs_hooks, is_agent;
    void **witness, *witness_value; /* one slot that was rebound */
    /* From its dynamic section: */
    Elf64_Sym *symbols;
    const char *strings;
    const uint32_t *gnu_hash, *sysv_hash;
    const uint16_t *versions;
    const Elf64_Verneed *versions_needed;
    const Elf64_Verdef *versions_defined;
    struct relocations {
        const Elf64_Rela *first, *end;
    } relocations[2];
};

extern struct object *objects;
extern struct lock objects_lock; /* over the list; only a holder of loading_lock changes it */
extern struct lock loading_lock;
extern _Atomic uint64_t objects_version;

/* These need the loader's lock, or that there is only one thread. The first two need loading_lock too. */
void libraries_add_new(bool are_initial);
void libraries_drop_unloaded(void);
bool libraries_have_changed(void);

/* symbols.c */
void symbols_read(struct object *object);
Elf64_Sym *symbol_defined(const struct object *object, const char *name);
/* What `definer` has for a reference that asks for an older version of a name, or NULL. */
void *symbol_of_older_version(const struct object *definer, const struct object *user, uint32_t index);
uint32_t symbol_hash(const char *name);

/* hooks.c */
void hooks_apply(struct object *object);
void hooks_find_originals(void);
bool hooks_were_undone(const struct object *object);
void hooks_forget(const struct object *object);

/* loading.c */
void loading_follow(bool closely);
void loading_update(void);
/* Calls a function while the loader's lock is held. */
void loading_hold(void (*work)(void));

/* python.c */
void python_consider(struct object *object);
void python_consider_program(void);
void python_forget(const struct object *object);
/* Has the features told once Python has started; and, after an attach, if it runs already. */
void python_await(void);
void python_fetch(void);
void python_before_fork(void);
/* Returns whether the features have yet to be told of a Python that was running at the attach. */
bool python_forked(void);
/* Whether a state that this thread is about to take up is another thread's. */
bool python_is_borrowed(const void *state);
/* This thread's state, or 0; and whether nothing else can free its frames. False if there is no telling. */
bool python_state_here(bool is_called_by_python, uint64_t *state, bool *is_safe);

/* cpython/lending.c and cpython/collector.c */
extern _Atomic bool python_states_are_lent;
void collector_pause(const struct python *python);
void collector_resume(void);
void collector_forked(bool has_gil);

/* locations.c */
void locations_reset(bool is_forked);
uint64_t locations_epoch(void);
uint32_t location_of_native(struct object *object, uint64_t address, uint64_t function_start);
struct python_code;
uint32_t location_of_python(const struct python_code *code, int32_t offset);
uint32_t location_of_marker(uint32_t marker);

/* memory.c */
bool is_readable(uint64_t address);
/* With a memory of readable pages this thread reads directly; with NULL, through the kernel. */
#define KNOWN_PAGES 512
void memory_read_by(uint64_t *known_pages);

/* arch/ */
struct registers;
/* Those of the caller, at the return from this call. */
void registers_here(struct registers *registers);
