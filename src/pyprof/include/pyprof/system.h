/* Makes the spans' memory, and offers it to any recorder that is waiting.
 *
 * The memory is a sealed memfd. A recorder that comes later finds it in /proc/PID/fd. One that is there already
 * listens on an abstract socket named after this process or an ancestor, and is sent the descriptor: the kernel
 * then keeps the memory alive however soon the process dies. So a launch changes nothing that a program inherits.
 *
 * Rules: only system calls, none of which blocks, raises a signal or is a cancellation point. Callers keep errno.
 */
#ifndef PYPROF_SYSTEM_H
#define PYPROF_SYSTEM_H

#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

#include "layout.h"

#ifndef MAP_ANONYMOUS
#error "pyprof.h needs POSIX: include it first, or compile with -D_DEFAULT_SOURCE or -std=gnu11"
#endif

/* The kernel's numbers for what libc names only under _GNU_SOURCE. */
enum {
    PYPROF_MFD_CLOEXEC_SEALABLE_ = 3,
    PYPROF_F_ADD_SEALS_ = 1033,
    PYPROF_F_GET_SEALS_ = 1034,
    PYPROF_SEAL_SHRINK_ = 2,
    PYPROF_SEAL_GROW_ = 4,
    PYPROF_SEAL_FUTURE_WRITE_ = 16,
    PYPROF_MADV_POPULATE_WRITE_ = 23
};
enum { PYPROF_RECORDERS_PER_PID_ = 4, PYPROF_MOST_ANCESTORS_ = 64 };

static inline int64_t pyprof_now_ns_(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

static inline char *pyprof_put_text_(char *at, const char *text) {
    while (*text) *at++ = *text++;
    return at;
}

static inline char *pyprof_put_number_(char *at, uint64_t number) {
    char digits[20];
    int count = 0;
    do digits[count++] = (char)('0' + number % 10);
    while (number /= 10);
    while (count) *at++ = digits[--count];
    return at;
}

/* Says nothing where that would block, or raise SIGPIPE or SIGXFSZ. */
static inline void pyprof_warn_(const char *text) {
    struct pollfd out = {2, POLLOUT, 0};
    struct timespec no_wait = {0, 0};
    struct stat status;
    struct rlimit limit;
    if (syscall(SYS_ppoll, &out, 1L, &no_wait, NULL, 0L) != 1 || out.revents != POLLOUT) return;
    if (fstat(2, &status) || getrlimit(RLIMIT_FSIZE, &limit)) return;
    if (S_ISSOCK(status.st_mode))
        syscall(SYS_sendto, 2L, text, strlen(text), (long)(MSG_NOSIGNAL | MSG_DONTWAIT), NULL, 0L);
    else if (!S_ISREG(status.st_mode) || (uint64_t)status.st_size + strlen(text) <= limit.rlim_cur)
        syscall(SYS_write, 2L, text, strlen(text));
}

static inline uint64_t pyprof_parent_of_(uint64_t pid) {
    char path[40], text[128];
    *pyprof_put_text_(pyprof_put_number_(pyprof_put_text_(path, "/proc/"), pid), "/stat") = 0;
    long file = syscall(SYS_openat, (long)AT_FDCWD, path, (long)(O_RDONLY | O_CLOEXEC));
    if (file < 0) return 0;
    long size = syscall(SYS_read, file, text, sizeof text - 1);
    syscall(SYS_close, file);
    text[size > 0 ? size : 0] = 0;
    const char *at = strrchr(text, ')'); /* "PID (NAME) STATE PARENT" */
    if (!at || strlen(at) < 5) return 0;
    uint64_t parent = 0;
    for (at += 4; *at >= '0' && *at <= '9'; at++) parent = parent * 10 + (uint64_t)(*at - '0');
    return parent;
}

/* Anyone can listen on an abstract socket, so only this user and root are given the memory. A program that gained
 * privileges at exec has secrets from its user too. */
static inline void pyprof_send_memory_(long channel, int file) {
    uint32_t pid_uid_gid[3];
    socklen_t size = sizeof pid_uid_gid;
    if (getsockopt((int)channel, SOL_SOCKET, SO_PEERCRED, pid_uid_gid, &size)) return;
    if (pid_uid_gid[1] != 0 && (pid_uid_gid[1] != geteuid() || getauxval(AT_SECURE))) return;
    size_t control[CMSG_SPACE(sizeof file) / sizeof(size_t)] = {0};
    struct cmsghdr header;
    memset(&header, 0, sizeof header);
    header.cmsg_len = CMSG_LEN(sizeof file);
    header.cmsg_level = SOL_SOCKET;
    header.cmsg_type = SCM_RIGHTS;
    memcpy(control, &header, sizeof header);
    memcpy((char *)control + CMSG_LEN(0), &file, sizeof file);
    char byte = 0;
    struct iovec body = {&byte, 1};
    struct msghdr message;
    memset(&message, 0, sizeof message);
    message.msg_iov = &body;
    message.msg_iovlen = 1;
    message.msg_control = control;
    message.msg_controllen = sizeof control;
    syscall(SYS_sendmsg, channel, &message, (long)(MSG_NOSIGNAL | MSG_DONTWAIT));
}

static inline void pyprof_offer_(int file) {
    struct stat space;
    if (stat("/proc/self/ns/pid", &space)) return;
    long channel = -1;
    uint64_t pid = (uint64_t)getpid();
    for (int step = 0; pid && step < PYPROF_MOST_ANCESTORS_; step++) {
        for (uint64_t place = 0; place < PYPROF_RECORDERS_PER_PID_; place++) {
            if (channel < 0) channel = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
            if (channel < 0) return;
            struct sockaddr_un address;
            memset(&address, 0, sizeof address);
            address.sun_family = AF_UNIX;
            char *end = pyprof_put_number_(pyprof_put_text_(address.sun_path + 1, "pyprof-spans-"), space.st_ino);
            end = pyprof_put_number_(pyprof_put_text_(end, "-"), pid);
            end = pyprof_put_number_(pyprof_put_text_(end, "-"), place);
            if (syscall(SYS_connect, channel, &address, (long)(end - (char *)&address))) continue;
            pyprof_send_memory_(channel, file);
            syscall(SYS_close, channel);
            channel = -1;
        }
        pid = step ? pyprof_parent_of_(pid) : (uint64_t)getppid();
    }
    if (channel >= 0) syscall(SYS_close, channel);
}

/* -1 if there can be none. Growing a file past RLIMIT_FSIZE would raise SIGXFSZ. */
static inline int pyprof_memory_file_(size_t size_bytes) {
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) || limit.rlim_cur < size_bytes) return -1;
    int file = (int)syscall(SYS_memfd_create, "pyprof-spans", (long)PYPROF_MFD_CLOEXEC_SEALABLE_);
    if (file >= 0 && file <= 2) { /* The program has closed a standard stream, and may still write to it. */
        int higher = fcntl(file, F_DUPFD_CLOEXEC, 3);
        syscall(SYS_close, (long)file);
        file = higher;
    }
    if (file < 0) return -1;
    if (!fchmod(file, 0400) && !ftruncate(file, (off_t)size_bytes) &&
        !fcntl(file, PYPROF_F_ADD_SEALS_, PYPROF_SEAL_SHRINK_ | PYPROF_SEAL_GROW_))
        return file;
    syscall(SYS_close, (long)file);
    return -1;
}

/* Pages cost nothing until they are used. With no file the spans still work, but no recorder sees them. */
static inline pyprof_region_ *pyprof_map_region_(int file, uint64_t chunks) {
    int flags = file < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED;
    void *memory = mmap(NULL, pyprof_region_bytes_(chunks), PROT_READ | PROT_WRITE, flags | MAP_NORESERVE, file, 0);
    if (memory == MAP_FAILED) return NULL;
    /* From Linux 5.1, this mapping is then the only way to write: not a recorder's descriptor, nor a stray write(). */
    if (file >= 0) fcntl(file, PYPROF_F_ADD_SEALS_, PYPROF_SEAL_FUTURE_WRITE_);
    madvise(memory, pyprof_region_bytes_(chunks), MADV_DONTDUMP);
    pyprof_region_ *region = (pyprof_region_ *)memory;
    region->version = PYPROF_VERSION_;
    region->pid = (uint32_t)getpid();
    region->created_ns = pyprof_now_ns_();
    region->chunks = chunks;
    PYPROF_STORE_(&region->magic, PYPROF_MAGIC_);
    return region;
}

#endif
