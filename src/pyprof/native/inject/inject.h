/* Makes a thread of a running process call a function. native/injector.py binds the exported functions.
 *
 * A thread is stopped, looked at and let go until one is at a point where it holds no lock of the C library.
 * Its registers are then copied to its own stack, and one PTRACE_SETREGSET sends it to a stub that makes the
 * call and puts them back. Before that request nothing has changed, and after it pyprof is not needed. */
#pragma once

#include "ptrace/ptrace.h"
#include "sampler/api.h"
#include "sampler/image_cache.h"
#include "walk/unwind.h"

struct injector {
    pid_t pid;
    int memory; /* /proc/PID/mem, which is void after an exec */
    struct image_cache image_cache;
    address_space space;
    struct unwinder unwinder;
    const struct image *libc, *allocator;
    uint64_t stub, errno_location;
    VECTOR(pid_t) threads;
};

struct call {
    uint64_t function, arguments[6];
    uint64_t stack;  /* the top of one to run on, with a page above it; 0 for a function that is only a system call */
    uint64_t answer; /* where a struct stub_answer goes; 0: to where the result points; 1: nowhere */
    uint64_t token;
};

/* The stubs in arch/ reach these two by offset. Each is complete once its `token` has the expected value. */
struct stub_answer {
    int64_t result;
    uint64_t token;
};

struct stub_job {
    uint64_t function, then, first, second; /* it calls function(first, second), and then() */
    int64_t result, later_result;
    uint64_t token; /* becomes 1 */
};

_Static_assert(offsetof(struct stub_answer, token) == 8 && offsetof(struct stub_job, token) == 48, "see arch/");

struct definition {
    uint64_t address, entry; /* of the symbol, and of its file's entry point */
    uint64_t build_id_size;
    uint8_t build_id[32];
};

/* NULL, with errno set: ENOEXEC if it has no glibc, ENOSPC if there is no room for the stub. */
EXPORTED struct injector *pyprof_injector_new(pid_t pid);
EXPORTED void pyprof_injector_free(struct injector *injector);
/* Looks in the C library first. The address is 0 if nothing exports the name. */
EXPORTED void pyprof_injector_find(struct injector *injector, const char *name, struct definition *definition);
/* The address of a function for pthread_create. Its argument is a struct stub_job. */
EXPORTED uint64_t pyprof_injector_job(const struct injector *injector);
/* Returns 0 once the call is under way, or an errno: ETIMEDOUT if no thread came to a safe point. */
EXPORTED int pyprof_injector_call(struct injector *injector, const struct call *call, uint64_t patience_ns);
/* Copies one of the process's seccomp filters. Returns how many instructions it has, or minus an errno. */
EXPORTED int pyprof_injector_filter(struct injector *injector, uint64_t index, uint64_t instructions[4096]);

/* safe_point.c */
bool is_safe_point(struct injector *injector, const struct tracee *tracee);

/* arch/ */
/* All but glibc's signal 33. Another thread's setuid waits for every thread to handle that, under a lock that
 * pthread_create takes, and a new thread would inherit the mask. */
#define BLOCKED_IN_STUB (~(1ull << 32))

struct stub {
    const uint8_t *bytes;
    size_t size, job_at;
};

struct stub arch_stub(void);
/* The call that a stop has come in, with the kernel's own result. The number is -1 for none. */
struct system_call arch_stopped_call(const struct tracee *tracee);
/* Writes what the stub needs to the thread's stack, and changes its `registers` to start it. `handled` has the signals
 * that would have ended the system call that the thread is in. */
bool arch_divert(const struct injector *injector, const struct call *call, uint64_t handled, struct tracee *tracee);
