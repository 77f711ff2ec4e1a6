/* Makes the system calls that pyprof's own seccomp filter would kill it for fail with EPERM, without being made.
 * pyprof/seccomp.py finds out which they are. The linker's --wrap, in setup.py, sends the sampler's calls here, so a
 * call that filters often forbid needs a wrapper below, unless it is made through syscall().
 *
 * Rules: pyprof_forbid_call runs before any of the sampler's threads starts. The wrappers run on any thread, allocate
 * nothing and take no lock.
 */
#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdbool.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <time.h>

static bool forbidden[1024];

static bool is_known(long number) { return number >= 0 && number < (long)sizeof forbidden; }

__attribute__((visibility("default"))) void pyprof_forbid_call(int number) {
    if (is_known(number)) forbidden[number] = true;
}

static bool refuses(long number) {
    if (!is_known(number) || !forbidden[number]) return false;
    errno = EPERM;
    return true;
}

#define WRAP(type, name, parameters, arguments) \
    type __real_##name parameters;              \
    type __wrap_##name parameters { return refuses(SYS_##name) ? -1 : __real_##name arguments; }

#define TRANSFER (pid_t pid, const struct iovec *local, unsigned long locals, const struct iovec *remote, \
                  unsigned long remotes, unsigned long flags)

WRAP(ssize_t, process_vm_readv, TRANSFER, (pid, local, locals, remote, remotes, flags))
WRAP(ssize_t, process_vm_writev, TRANSFER, (pid, local, locals, remote, remotes, flags))
WRAP(int, memfd_create, (const char *name, unsigned flags), (name, flags))
WRAP(int, timer_create, (clockid_t clock, struct sigevent *event, timer_t *timer), (clock, event, timer))
WRAP(int, unshare, (int flags), (flags))
WRAP(int, sched_setaffinity, (pid_t pid, size_t size, const cpu_set_t *set), (pid, size, set))
WRAP(int, mount, (const char *source, const char *place, const char *type, unsigned long flags, const void *data),
     (source, place, type, flags, data))

int __real_pthread_setschedparam(pthread_t thread, int policy, const struct sched_param *parameters);
int __wrap_pthread_setschedparam(pthread_t thread, int policy, const struct sched_param *parameters) {
    return refuses(SYS_sched_setscheduler) ? EPERM : __real_pthread_setschedparam(thread, policy, parameters);
}

int __real_pthread_setaffinity_np(pthread_t thread, size_t size, const cpu_set_t *set);
int __wrap_pthread_setaffinity_np(pthread_t thread, size_t size, const cpu_set_t *set) {
    return refuses(SYS_sched_setaffinity) ? EPERM : __real_pthread_setaffinity_np(thread, size, set);
}

/* These two are variadic in libc. On x86-64 and aarch64, integers are passed in the same way with or without that. */
long __real_ptrace(int request, ...);
long __wrap_ptrace(int request, pid_t pid, void *address, void *data) {
    return refuses(SYS_ptrace) ? -1 : __real_ptrace(request, pid, address, data);
}

long __real_syscall(long number, ...);
long __wrap_syscall(long number, long a, long b, long c, long d, long e, long f) {
    return refuses(number) ? -1 : __real_syscall(number, a, b, c, d, e, f);
}
