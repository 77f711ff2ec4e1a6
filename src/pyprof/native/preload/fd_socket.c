/* Sends a message or a descriptor to the recorder's Unix socket, whose other end is recording/fd_socket.py. The
 * settings call that socket "door". These are bare system calls, as libc's are points of cancellation. */
#include <errno.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#include "preload/preload.h"

/* Once the recorder has gone, anyone may listen under its name. A user namespace shows an outsider's uid as another,
 * and the owner of /proc tells which one root has there. */
static bool is_recorder(const struct settings *settings, long line) {
    struct ucred peer;
    struct stat proc;
    if (syscall(SYS_getsockopt, line, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer})) return false;
    return !peer.uid || peer.uid == settings_number(settings, "door.uid", 0) || peer.uid == geteuid() ||
           (!stat("/proc", &proc) && peer.uid == proc.st_uid) || (errno = ECONNREFUSED, false);
}

int fd_socket_send(const struct settings *settings, const void *bytes, size_t size, int descriptor) {
    return fd_socket_send_to(settings, "door", bytes, size, descriptor);
}

int fd_socket_send_to(const struct settings *settings, const char *setting, const void *bytes, size_t size,
                      int descriptor) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    const char *name = settings_get(settings, setting);
    if (!name || strlen(name) >= sizeof address.sun_path) return ECONNREFUSED;
    memcpy(address.sun_path + 1, name, strlen(name));

    union {
        struct cmsghdr header;
        char space[CMSG_SPACE(sizeof descriptor)];
    } control = {.header = {CMSG_LEN(sizeof descriptor), SOL_SOCKET, SCM_RIGHTS}};
    memcpy(CMSG_DATA(&control.header), &descriptor, sizeof descriptor);
    struct iovec body = {(void *)bytes, size};
    struct msghdr message = {.msg_iov = &body, .msg_iovlen = 1};
    if (descriptor >= 0) message.msg_control = &control, message.msg_controllen = sizeof control;

    long line = syscall(SYS_socket, AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (line < 0) return errno;
    bool failed = syscall(SYS_connect, line, &address, offsetof(struct sockaddr_un, sun_path) + 1 + strlen(name)) ||
                  !is_recorder(settings, line) || syscall(SYS_sendmsg, line, &message, MSG_NOSIGNAL) < 0;
    int error = failed ? errno : 0;
    syscall(SYS_close, line);
    return error;
}
