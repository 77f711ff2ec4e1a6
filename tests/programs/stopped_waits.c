/* Stops and continues a child as fast as it can, while that makes each of the waits that Linux resumes after a stop.
 * It prints "unharmed", or the name of a wait that failed, ended early or changed errno.
 * With an argument, the child has handlers, none of which runs. With `aio` it makes only that kind of wait. */
#define _GNU_SOURCE
#include <aio.h>
#include <errno.h>
#include <linux/futex.h>
#include <poll.h>
#include <semaphore.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/msg.h>
#include <sys/select.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <threads.h>
#include <time.h>
#include <unistd.h>

#define MS 1000000L
#define LENGTH_MS 100

static long now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 * MS + now.tv_nsec;
}

static const struct timespec *deadline(void) {
    static struct timespec end;
    long end_ns = now_ns() + LENGTH_MS * MS;
    end = (struct timespec){end_ns / (1000 * MS), end_ns % (1000 * MS)};
    return &end;
}

static int times_out(long result) { return result && errno == ETIMEDOUT ? errno = 0 : -1; }

/* A kernel may have no message queues. */
static int wait_for_message(void) {
    int queue = msgget(IPC_PRIVATE, 0600);
    long message = 1;
    if (queue < 0) return errno = 0, usleep(LENGTH_MS * 1000);
    if (!fork()) usleep(LENGTH_MS * 1000), _exit(msgsnd(queue, &message, 0, 0));
    return msgrcv(queue, &message, 0, 0, 0) | msgctl(queue, IPC_RMID, NULL);
}

/* Its queue has room for one message. */
static int wait_for_room(void) {
    int queue = msgget(IPC_PRIVATE, 0600);
    long message[2] = {1};
    struct msqid_ds state;
    if (queue < 0) return errno = 0, usleep(LENGTH_MS * 1000);
    msgctl(queue, IPC_STAT, &state), state.msg_qbytes = 1, msgctl(queue, IPC_SET, &state), msgsnd(queue, message, 1, 0);
    if (!fork()) usleep(LENGTH_MS * 1000), _exit(msgrcv(queue, message, 1, 0, 0) < 0);
    return msgsnd(queue, message, 1, 0) | msgctl(queue, IPC_RMID, NULL);
}

static int wait_for_reading(const struct timespec *length) {
    static struct aiocb request;
    static int ends[2];
    if (pipe(ends)) return -1;
    request = (struct aiocb){.aio_fildes = ends[0], .aio_buf = ends, .aio_nbytes = 1};
    return aio_read(&request) || !aio_suspend(&(const struct aiocb *){&request}, 1, length) || errno != EAGAIN
               ? -1
               : (errno = 0);
}

#define LASTS(ms, call)                                                               \
    do {                                                                              \
        long began_ns = now_ns();                                                     \
        errno = 0;                                                                    \
        if ((call) || errno || now_ns() - began_ns < (ms) * MS) puts(#call), exit(1); \
    } while (0)

static void wait_in_every_way(void) {
    const struct timespec length = {0, LENGTH_MS * MS};
    struct timespec left = length;
    sigset_t none;
    sigemptyset(&none);
    sem_t semaphore;
    sem_init(&semaphore, 0, 0);
    int word = 0;
    LASTS(LENGTH_MS, poll(NULL, 0, LENGTH_MS));
    LASTS(LENGTH_MS, ppoll(NULL, 0, &length, &none));
    LASTS(LENGTH_MS, select(0, NULL, NULL, NULL, &(struct timeval){0, LENGTH_MS * 1000}));
    LASTS(LENGTH_MS, pselect(0, NULL, NULL, NULL, &length, NULL));
    LASTS(LENGTH_MS, nanosleep(&length, NULL));
    LASTS(LENGTH_MS, nanosleep(&left, &left));
    LASTS(LENGTH_MS, clock_nanosleep(CLOCK_MONOTONIC, 0, &length, NULL));
    LASTS(LENGTH_MS, usleep(LENGTH_MS * 1000));
    LASTS(LENGTH_MS, thrd_sleep(&length, NULL));
    LASTS(LENGTH_MS, times_out(sem_clockwait(&semaphore, CLOCK_MONOTONIC, deadline())));
    LASTS(LENGTH_MS, wait_for_message());
    LASTS(LENGTH_MS, times_out(syscall(SYS_futex, &word, FUTEX_WAIT_PRIVATE, 0, &length)));
    LASTS(LENGTH_MS, times_out(syscall(SYS_futex, &word, FUTEX_WAIT_BITSET, 0, deadline(), NULL, ~0)));
    LASTS(LENGTH_MS, syscall(SYS_ppoll, NULL, 0, (left = length, &left), &none, 8));
    LASTS(LENGTH_MS, syscall(SYS_pselect6, 0, NULL, NULL, NULL, (left = length, &left), (long[]){(long)&none, 8}));
    LASTS(LENGTH_MS, syscall(SYS_nanosleep, (left = length, &left), &left));
    LASTS(LENGTH_MS, syscall(SYS_clock_nanosleep, CLOCK_MONOTONIC, TIMER_ABSTIME, deadline(), NULL));
#ifdef SYS_poll
    LASTS(LENGTH_MS, syscall(SYS_poll, NULL, 0, LENGTH_MS));
#endif
    LASTS(1000, sleep(1));
    LASTS(LENGTH_MS, wait_for_room());
}

static void wait_beside_a_thread_of_libcs(void) {
    for (int i = 0; i < 5; i++)
        LASTS(LENGTH_MS, wait_for_reading(&(struct timespec){0, LENGTH_MS * MS}));
}

int main(int count, char **words) {
    bool is_aio = count > 1 && !strcmp(words[1], "aio");
    if (count > 1) {
        sigaction(SIGSEGV, &(struct sigaction){.sa_handler = _exit, .sa_flags = SA_SIGINFO | SA_RESETHAND}, NULL);
        signal(SIGTERM, _Exit);
        sysv_signal(SIGRTMIN, exit);
    }
    pid_t child = fork();
    if (!child) return alarm(60), (is_aio ? wait_beside_a_thread_of_libcs : wait_in_every_way)(), puts("unharmed"), 0;
    int status;
    do {
        kill(child, SIGSTOP);
        waitpid(child, &status, WUNTRACED);
    } while (WIFSTOPPED(status) && !kill(child, SIGCONT) && !usleep(20));
    return 0;
}
