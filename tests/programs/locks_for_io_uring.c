/* Registers a buffer of half the limit on locked memory with io_uring, and prints the errno. */
#include <errno.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/uio.h>
#include <unistd.h>

enum { IO_URING_SETUP = 425, IO_URING_REGISTER = 427, REGISTER_BUFFERS = 0, RING_BYTES = 16384 };

int main(void) {
    struct rlimit limit;
    unsigned long parameters[16] = {0};
    getrlimit(RLIMIT_MEMLOCK, &limit);
    struct iovec buffer = {NULL, limit.rlim_cur / 2 - RING_BYTES};
    buffer.iov_base = mmap(NULL, buffer.iov_len, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    long ring = syscall(IO_URING_SETUP, 1, parameters);
    printf("%d\n", ring < 0 || syscall(IO_URING_REGISTER, ring, REGISTER_BUFFERS, &buffer, 1) ? errno : 0);
}
