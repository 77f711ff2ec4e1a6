/* Every system call that the agent makes in a target, itself or through libc. One that is missing here can kill a
 * program that has a seccomp filter: tests/native/agent/test_seccomp.py holds the list against what the agent really does.
 * What the loader does for the agent at launch, it does for libc too. */
#include <fcntl.h>
#include <linux/futex.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include "ptrace/calls.h"
#include "seccomp/seccomp.h"

#define ANY ANY_VALUE
#define FOUR(unused, a, b, c, d, ...) {a, b, c, d}
#define CALL(use, is_harmless, name, number, ...) \
    {name, number, use, is_harmless, FOUR(__VA_ARGS__, ANY, ANY, ANY, ANY)}
#define ALWAYS(name, ...) CALL(USED_ALWAYS, true, #name, SYS_##name, 0, ##__VA_ARGS__)
#define LEAKS(name, ...) CALL(USED_FOR_LEAKS, true, #name, SYS_##name, 0, ##__VA_ARGS__)
#define TIMER(name, ...) CALL(USED_FOR_TIMER, true, #name, SYS_##name, 0, ##__VA_ARGS__)
#define ATTACH(name, ...) CALL(USED_TO_ATTACH, true, #name, SYS_##name, 0, ##__VA_ARGS__)
#define UNTRIED(use, name) CALL(use, false, #name, SYS_##name, 0)

#define READ_WRITE (PROT_READ | PROT_WRITE)
#define NEW_THREAD                                                                                     \
    (CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD | CLONE_SYSVSEM | CLONE_SETTLS | \
     CLONE_PARENT_SETTID | CLONE_CHILD_CLEARTID)

const struct agent_call agent_calls[] = {
    /* Memory */
    ALWAYS(mmap, ANY, ANY, READ_WRITE),
    ALWAYS(mmap, ANY, ANY, PROT_NONE),
    ALWAYS(mprotect, ANY, ANY, READ_WRITE),
    ALWAYS(mprotect, ANY, ANY, PROT_READ),
    /* A hook is published in a table of symbols, which some linkers put among the code. */
    ALWAYS(mprotect, ANY, ANY, READ_WRITE | PROT_EXEC),
    ALWAYS(mprotect, ANY, ANY, PROT_READ | PROT_EXEC),
    ALWAYS(munmap),
    ALWAYS(mremap),
    ALWAYS(madvise),
    ALWAYS(process_vm_readv),
    ALWAYS(sysinfo), /* in qsort */
    /* Threads and time. The vDSO makes the last call for some clock sources. */
    ALWAYS(futex, ANY, FUTEX_WAIT_PRIVATE),
    ALWAYS(futex, ANY, FUTEX_WAKE_PRIVATE),
    ALWAYS(futex, ANY, FUTEX_CMP_REQUEUE_PRIVATE),
    ALWAYS(getpid),
    ALWAYS(gettid),
    ALWAYS(tgkill, ANY, ANY, 0),
    ALWAYS(rt_sigprocmask),
    ALWAYS(ppoll),
    ALWAYS(nanosleep),
    ALWAYS(clock_gettime),
    /* Making the shared memory, and sending it */
    ALWAYS(memfd_create),
    ALWAYS(prlimit64, 0, ANY, 0),
    ALWAYS(ftruncate),
    ALWAYS(fcntl, ANY, F_ADD_SEALS),
    ALWAYS(socket, AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0),
    ALWAYS(connect),
    ALWAYS(getsockopt, ANY, SOL_SOCKET, SO_PEERCRED),
    ALWAYS(sendmsg),
    /* Looking at files, among them a program that is about to run */
    ALWAYS(openat, ANY, ANY, O_RDONLY | O_CLOEXEC),
    ALWAYS(openat, ANY, ANY, O_RDONLY | O_CLOEXEC | O_NONBLOCK),
    ALWAYS(openat, ANY, ANY, O_PATH | O_CLOEXEC),
    ALWAYS(read),
    ALWAYS(pread64),
    ALWAYS(close),
    ALWAYS(newfstatat),
    ALWAYS(faccessat),
    ALWAYS(readlinkat),
    ALWAYS(getcwd),
    ALWAYS(fgetxattr),
    ALWAYS(getuid),
    ALWAYS(geteuid),
    ALWAYS(getgid),
    ALWAYS(getegid),
    /* Keeping out of mlockall */
    ALWAYS(mlock2),
    ALWAYS(munlock),
    ALWAYS(munlockall),

    /* The scan at exit. libc makes the last two, in pthread_getattr_np. */
    LEAKS(getdents64),
    LEAKS(ioctl),
    LEAKS(sigaltstack),
    LEAKS(rt_sigaction),
    LEAKS(rt_tgsigqueueinfo),
    UNTRIED(USED_FOR_LEAKS, rt_sigreturn),
    LEAKS(sched_getaffinity),
    LEAKS(brk),

    /* The timer trigger */
    TIMER(timer_create),
    TIMER(timer_settime),
    TIMER(timer_delete),
    TIMER(sigaltstack),
    TIMER(mprotect, ANY, ANY, PROT_NONE),
    TIMER(rt_sigaction),
    TIMER(rt_sigpending),
    TIMER(getrusage),
    TIMER(fcntl, ANY, F_GETFL),
    TIMER(getcpu),
    TIMER(tgkill),
    UNTRIED(USED_FOR_TIMER, rt_sigreturn),

    /* The injected code, dlopen, and a short-lived thread */
    ATTACH(mmap, ANY, ANY, PROT_READ | PROT_EXEC),
    ATTACH(mprotect, ANY, ANY, PROT_NONE),
    ATTACH(brk),
    ATTACH(fstat),
    ATTACH(rt_sigaction),
    ATTACH(rt_sigpending),
    ATTACH(set_robust_list),
    CALL(USED_TO_ATTACH, true, "clone3", CALL_CLONE3, 0),
    CALL(USED_TO_ATTACH, false, "clone", SYS_clone, 0, NEW_THREAD), /* where clone3 is missing or refused */
    UNTRIED(USED_TO_ATTACH, exit),
#ifdef __x86_64__
    ATTACH(access),
    ATTACH(readlink),
    CALL(USED_TO_ATTACH, true, "rseq", 334, 0),
#else
    CALL(USED_TO_ATTACH, true, "rseq", 293, 0),
    UNTRIED(USED_TO_ATTACH, rt_sigreturn),
#endif
};

const size_t agent_call_count = COUNT_OF(agent_calls);
