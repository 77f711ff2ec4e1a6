/* A small executable that stands between pyprof and the programs that it starts.
 *
 *   pyprof-gate SOCKET SETTINGS PROGRAM NAME [ARGS...]   holds PROGRAM before exec until pyprof is ready
 *   pyprof-gate --tethered PROGRAM [ARGS...]             runs PROGRAM, which dies when pyprof does
 *
 * SETTINGS are the agent's, or empty for no agent.
 *
 * The held process is forked from here, not from pyprof, because the kernel carries a process's peak
 * memory across exec: a child of Python would report Python's. CLONE_PARENT makes it pyprof's child.
 *
 * The gate itself stays, as a witness in the same process group. A signal that reached it too was sent
 * to the group (Ctrl-C, killpg), so the program already has it; any other, pyprof must pass on.
 *
 * Rules: single-threaded. The held process changes nothing that exec keeps, but for naming its tracer.
 * Every message is an int32. On SOCKET the gate sends the held pid, with the descriptor that releases
 * it: one byte there lets it exec, and back comes errno, or end of file once exec has succeeded. After
 * that, each signal number sent to SOCKET is answered with whether that signal was pending here.
 */
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/own.h"
#include "preload/preload.h"

static int tethered(char **command) {
    pid_t parent = getppid();
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent) return 1;
    execv(command[0], command);
    perror(command[0]);
    return 127;
}

static char **environment_for(const char *program, const char *text) {
    static struct settings settings;
    if (!*text || !settings_read(&settings, text)) return environ;
    unsetenv(SETTINGS_VARIABLE); /* an outer recording's, which a static program has handed down */
    if (!preload_suits(&settings, (struct program){AT_FDCWD, program, true}, environ)) return environ;
    return preload_environment(&settings, environ, must(malloc(preload_size(&settings, environ))));
}

static int hold_then_exec(int release, const char *settings, const char *program, char **arguments) {
    /* Under Yama only an ancestor may read a process, and py-spy is a sibling. */
    prctl(PR_SET_PTRACER, getppid());
    char go;
    if (read(release, &go, 1) != 1) return 1;
    /* Not execve: like a shell, it gives a script with no #! to sh. */
    execvpe(program, arguments, environment_for(program, settings));
    int32_t error = errno;
    send(release, &error, sizeof error, MSG_NOSIGNAL);
    return error == ENOENT ? 127 : 126;
}

static void send_pid(int socket, int32_t pid, int release) {
    union {
        struct cmsghdr header;
        char space[CMSG_SPACE(sizeof release)];
    } control = {.header = {CMSG_LEN(sizeof release), SOL_SOCKET, SCM_RIGHTS}};
    memcpy(CMSG_DATA(&control.header), &release, sizeof release);
    struct iovec body = {&pid, sizeof pid};
    struct msghdr message = {
        .msg_iov = &body, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = sizeof control};
    sendmsg(socket, &message, MSG_NOSIGNAL);
}

static int witness(int socket) {
    int32_t number;
    while (read(socket, &number, sizeof number) == sizeof number) {
        sigset_t asked;
        sigemptyset(&asked);
        sigaddset(&asked, number);
        int32_t pending = sigtimedwait(&asked, NULL, &(struct timespec){0, 0}) == number;
        send(socket, &pending, sizeof pending, MSG_NOSIGNAL);
    }
    return 0;
}

/* gVisor takes CLONE_PARENT and does nothing about it. A child that is made there is ended again. */
static bool is_own_child(pid_t pid) {
    if (waitpid(pid, NULL, WNOHANG)) return false;
    kill(pid, SIGKILL);
    waitpid(pid, NULL, 0);
    return true;
}

/* Returns 0 in the held process, which is pyprof's child; its pid in the witness; or -1. */
static pid_t split(void) {
    pid_t first = getpid(), pid = (pid_t)syscall(SYS_clone, CLONE_PARENT | SIGCHLD, 0, 0, 0, 0);
    if (pid <= 0 || !is_own_child(pid)) return pid;
    /* This process is held instead. The witness is an orphan, so that the program has no child that it did not make. */
    if ((pid = fork())) return pid < 0 ? -1 : (waitpid(pid, NULL, 0), 0);
    if (fork()) _exit(0);
    return first;
}

int main(int count, char **arguments) {
    if (count >= 3 && !strcmp(arguments[1], "--tethered")) return tethered(arguments + 2);
    int release[2];
    if (count < 5 || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, release)) return 2;
    int socket = atoi(arguments[1]);

    pid_t pyprof = getppid(), pid = split();
    if (pid < 0) return 1;
    if (pid == 0) {
        close(socket);
        close(release[0]);
        return hold_then_exec(release[1], arguments[2], arguments[3], arguments + 4);
    }
    mark_as_own(pyprof);
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, NULL);
    close(release[1]);
    send_pid(socket, pid, release[0]);
    close(release[0]);
    for (int standard = 0; standard < 3; standard++)
        if (standard != socket) close(standard);
    return witness(socket);
}
