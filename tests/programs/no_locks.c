/* Preloaded, it makes every file in a bundle behave as on 9p: no locks, and no shared maps. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

static bool is_in_bundle(int file) {
    char link[64], path[4096] = {0};
    snprintf(link, sizeof link, "/proc/self/fd/%d", file);
    return readlink(link, path, sizeof path - 1) > 0 && strstr(path, ".dtps");
}

int fcntl(int file, int command, ...) {
    va_list rest;
    va_start(rest, command);
    long argument = va_arg(rest, long);
    va_end(rest);
    if ((command == F_GETLK || command == F_SETLK || command == F_SETLKW) && is_in_bundle(file))
        return errno = ENOLCK, -1;
    return syscall(SYS_fcntl, file, command, argument);
}

int flock(int file, int operation) {
    return is_in_bundle(file) ? errno = ENOSYS, -1 : syscall(SYS_flock, file, operation);
}

void *mmap(void *address, size_t size, int protection, int flags, int file, off_t offset) {
    if (flags & MAP_SHARED && file >= 0 && is_in_bundle(file)) return errno = ENODEV, MAP_FAILED;
    return (void *)syscall(SYS_mmap, address, size, protection, flags, file, offset);
}

int fcntl64(int file, int command, ...) __attribute__((alias("fcntl")));
void *mmap64(void *address, size_t size, int protection, int flags, int file, off64_t offset)
    __attribute__((alias("mmap")));
