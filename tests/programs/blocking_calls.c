/* Makes blocking calls in rounds, a process for each case, and prints what each returned and how long it took.
 *
 *   blocking_calls table                  the calls in pyprof's table
 *   blocking_calls MODE WAIT_MS [CASE...]  each call waits so long, for its timeout or for a second thread
 *
 * In the modes `asleep`, `signalled` (which sends ignored signals) and `racing` (which works before each call) the
 * rounds go on until stdin ends. In the mode `exiting` there is one, and exit() is called in the middle of it. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/aio_abi.h>
#include <linux/futex.h>
#include <linux/io_uring.h>
#include <netinet/in.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/sem.h>
#include <sys/uio.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <termios.h>
#include <unistd.h>

#include "ptrace/calls.c"

#define SIZE (600 << 10)
#define THIRD (SIZE / 3)
#define IS(a, b) (!strcmp(a, b))

static const char *mode, *call, *how;
static int wait_ms, near, far, source, semaphores = -1, barrier[2];
static uint8_t sent[SIZE], got[SIZE];
static struct timespec timeout;
static aio_context_t aio;
static struct sockaddr_storage address;
static socklen_t address_size = sizeof address;
static sem_t round_began, round_ended, exit_is_last, all_over;
static volatile bool is_garbled;
static void *volatile kept;

static bool has(const char *word) { return strstr(how, word); }
static long result_of(long returned) { return returned < 0 ? -errno : returned; }
#define CALL(...) result_of(syscall(__VA_ARGS__))

static void nap(long ms) { nanosleep(&(struct timespec){ms / 1000, ms % 1000 * MS}, NULL); }

static void move_all(long number, int file, uint8_t *bytes, long from, long to) {
    for (long size; from < to; from += size)
        if ((size = syscall(number, file, bytes + from, to - from)) <= 0) exit(2);
}

static int listener(int family) {
    int file = socket(family, SOCK_STREAM, 0);
    struct sockaddr_in loopback = {AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    if (family == AF_INET ? bind(file, (void *)&loopback, sizeof loopback) : bind(file, &(struct sockaddr){AF_UNIX}, 2))
        exit(2);
    listen(file, 0);
    getsockname(file, (void *)&address, &address_size);
    return file;
}

static void set_timeouts(int file) {
    struct timeval length = {wait_ms / 1000, wait_ms % 1000 * 1000};
    setsockopt(file, SOL_SOCKET, SO_RCVTIMEO, &length, sizeof length);
    setsockopt(file, SOL_SOCKET, SO_SNDTIMEO, &length, sizeof length);
}

static long try_connect(int flags, bool keep) {
    int file = socket(address.ss_family, SOCK_STREAM | flags, 0);
    set_timeouts(file);
    long result = CALL(SYS_connect, file, &address, address_size);
    if (!keep) close(file);
    return result;
}

static void prepare(void) {
    int ends[2] = {-1, -1};
    struct termios raw;
    if (has("pipe")) (void)!pipe(ends);
    else socketpair(AF_UNIX, has("datagram") ? SOCK_DGRAM : SOCK_STREAM, 0, ends);
    far = ends[0], near = ends[1];
    if (has("terminal")) {
        unlockpt(far = posix_openpt(O_RDWR | O_NOCTTY));
        tcgetattr(near = open(ptsname(far), O_RDWR | O_NOCTTY), &raw);
        cfmakeraw(&raw);
        tcsetattr(near, TCSANOW, &raw);
    }
    if (has("tcp") || IS(call, "connect") || strstr(call, "accept")) near = listener(has("tcp") ? AF_INET : AF_UNIX);
    for (int i = 0; IS(call, "connect") && i < 3; i++) try_connect(SOCK_NONBLOCK, true); /* fills the backlog */
    if (has("tcp") && !IS(call, "connect")) {
        setsockopt(far = socket(AF_INET, SOCK_STREAM, 0), SOL_SOCKET, SO_RCVBUF, &(int){128 << 10}, sizeof(int));
        connect(far, (void *)&address, address_size);
        setsockopt(near = accept(near, NULL, NULL), SOL_SOCKET, SO_SNDBUF, &(int){64 << 10}, sizeof(int));
    }
    while (has("full") && send(near, sent, SIZE, MSG_DONTWAIT) > 0) {}
    if (has("timeout")) set_timeouts(near);
    if (has("zeros")) near = open("/dev/zero", O_RDONLY);
    if (strstr(call, "epoll")) near = epoll_create1(0);
    if (strstr(call, "getevents") && CALL(SYS_io_setup, 8, &aio)) near = -1;
    if (IS(call, "io_uring_enter")) {
        struct io_uring_params ring = {0};
        near = syscall(CALL_IO_URING_ENTER - 1, 4096, &ring);
        if (!(ring.features & IORING_FEAT_EXT_ARG)) near = -1;
        char *queue = mmap(NULL, ring.sq_off.array + 4 * 4096, PROT_READ | PROT_WRITE, MAP_SHARED, near, 0);
        if (near >= 0) kept = queue + ring.sq_off.tail; /* every entry is a no-op as it stands */
    }
    if (IS(call, "semop") || IS(call, "semtimedop")) near = semaphores = semget(IPC_PRIVATE, 1, 0600);
    move_all(SYS_write, source = memfd_create("source", 0), sent, 0, SIZE);
    if (IS(call, "copy_file_range")) near = memfd_create("copy", 0);
}

static long transfer(long number, uint8_t *bytes, int flags) {
    struct iovec parts[] = {{bytes, THIRD}, {bytes, 0}, {bytes + THIRD, THIRD}, {bytes + 2 * THIRD, THIRD}};
    struct mmsghdr messages[] = {{{.msg_iov = parts, .msg_iovlen = 3}}, {{.msg_iov = parts + 3, .msg_iovlen = 1}}};
    long result;
    switch (number) {
    case SYS_readv: case SYS_writev: case SYS_preadv: return CALL(number, near, parts, 4L, 0L, 0L);
    case SYS_preadv2: case SYS_pwritev2: return CALL(number, near, parts, 4L, -1L, 0L, 0L);
    case SYS_recvmsg: case SYS_sendmsg: return CALL(number, near, &(struct msghdr){0, 0, parts, 4}, flags);
    case SYS_recvmmsg: case SYS_sendmmsg:
        if (has("in all")) messages[0].msg_hdr.msg_iovlen = 4; /* only one: see docs/internals/triggers.md */
        result = CALL(number, near, messages, has("in all") ? 1 : 2, flags, 0L);
        return result < 0 ? result : (long)messages[0].msg_len + messages[1].msg_len;
    case SYS_sendfile: return CALL(number, near, source, &(off_t){0}, (long)SIZE);
    case SYS_copy_file_range: return CALL(number, source, &(off_t){0}, near, &(off_t){0}, (long)SIZE, 0);
    case SYS_getrandom: return CALL(number, bytes, (long)SIZE, 0);
    case SYS_splice: {
        int ends[2];
        if (pipe(ends) || fcntl(ends[0], F_SETPIPE_SZ, SIZE) < 0) exit(2);
        move_all(SYS_write, ends[1], bytes, 0, SIZE);
        result = CALL(number, ends[0], 0L, near, 0L, 2L * SIZE, 0); /* asks for more than there is */
        close(ends[0]), close(ends[1]);
        return result;
    }
    default: return CALL(number, near, bytes, (long)SIZE, (long)flags, 0L, 0L);
    }
}

static long await_events(long number) {
    struct io_event events[2];
    struct iocb request =
        {.aio_lio_opcode = IOCB_CMD_PREAD, .aio_fildes = source, .aio_buf = (long)got, .aio_nbytes = 1};
    if (has("one of two")) syscall(SYS_io_submit, aio, 1L, &(struct iocb *){&request});
    return CALL(number, aio, 2L, 2L, events, &timeout, 0L);
}

static long await_ring(void) {
    struct io_uring_getevents_arg argument = {.ts = (long)&timeout};
    if (has("one of two")) ++*(volatile unsigned *)kept;
    return CALL(CALL_IO_URING_ENTER, near, has("one of two"), 4096, IORING_ENTER_GETEVENTS | IORING_ENTER_EXT_ARG,
                &argument, sizeof argument);
}

static long make_call(void) {
    struct epoll_event event;
    struct timespec left = timeout;
    uint64_t signals = 1ull << (SIGUSR1 - 1);
    if (IS(call, "ppoll")) return CALL(SYS_ppoll, 0L, 0L, &left, 0L, 8L);
    if (IS(call, "pselect6")) return CALL(SYS_pselect6, 0, 0L, 0L, 0L, &left, 0L);
    if (IS(call, "poll")) return result_of(poll(NULL, 0, wait_ms));
    if (IS(call, "nanosleep")) return CALL(SYS_nanosleep, &timeout, 0L);
    if (IS(call, "futex")) return CALL(SYS_futex, &(int){0}, FUTEX_WAIT_PRIVATE, 0, &timeout);
    if (IS(call, "epoll_wait")) return result_of(epoll_wait(near, &event, 1, wait_ms));
    const struct call_rule *rule = rules;
    while (!IS(rule->name, call)) rule++;
    switch (rule->number) {
    case SYS_epoll_pwait: return CALL(rule->number, near, &event, 1, wait_ms, 0L, 8L);
    case CALL_EPOLL_PWAIT2: return CALL(rule->number, near, &event, 1, &timeout, 0L, 8L);
    case SYS_rt_sigtimedwait: return CALL(rule->number, &signals, 0L, &timeout, 8L);
    case SYS_semop: case SYS_semtimedop: return CALL(rule->number, near, &(struct sembuf){0, -1, 0}, 1L, &timeout);
    case SYS_accept: case SYS_accept4: return CALL(rule->number, near, 0L, 0L, 0);
    case SYS_connect: return try_connect(0, false);
    case CALL_IO_URING_ENTER: return await_ring();
    }
    if (strstr(call, "getevents")) return await_events(rule->number);
    return transfer(rule->number, has("out") && rule->is_output ? sent : got, has("all") ? MSG_WAITALL : 0);
}

/* The other end. It also gives an attach a thread to use. */
static void *be_peer(void *unused) {
    while (!sem_wait(&round_began)) {
        if (has("in all")) move_all(SYS_write, far, sent, 0, 10);
        if (has("datagrams")) send(far, sent, 10, 0);
        if (IS(mode, "exiting")) sem_wait(&exit_is_last);
        else nap(wait_ms);
        if (has("in all")) move_all(SYS_write, far, sent, 10, SIZE);
        if (has("datagram") && !has("timeout")) send(far, sent, 90, 0);
        if (has("out to")) move_all(SYS_read, far, got, 0, SIZE);
        if (IS(call, "semop")) semop(semaphores, &(struct sembuf){0, 1, 0}, 1);
        sem_post(&round_ended);
    }
    return unused;
}

static void *send_ignored_signals(void *thread) {
    for (;; nap(wait_ms / 5 + 1)) pthread_kill((pthread_t)thread, SIGWINCH);
    return NULL;
}

static void *run_rounds(void *unused) {
    long first = 0, other = 0, rounds = 0;
    uint64_t least_ns = UINT64_MAX, most_ns = 0;
    do {
        uint64_t until_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID) + rand() % 400 * US;
        while (IS(mode, "racing") && clock_ns(CLOCK_THREAD_CPUTIME_ID) < until_ns)
            for (volatile int i = 0; i < 2000; i++) {}
        if (has("part")) move_all(SYS_write, far, sent, 0, 10);
        sem_post(&round_began);
        uint64_t began_ns = now_ns();
        long result = make_call();
        uint64_t took_ns = now_ns() - began_ns;
        if (has("out to")) move_all(SYS_write, near, sent, MAX(result, 0), SIZE);
        if (has("in all")) move_all(SYS_read, near, got, MAX(result, 0), SIZE);
        sem_wait(&round_ended);
        if (has("out to") || has("in all")) is_garbled |= memcmp(sent, got, SIZE) != 0, memset(got, 0, SIZE);
        if (!rounds++) first = other = result;
        if (result != first) other = result;
        least_ns = MIN(least_ns, took_ns), most_ns = MAX(most_ns, took_ns);
    } while (!IS(mode, "exiting") && !poll(&(struct pollfd){0, POLLIN, 0}, 1, 0));
    char line[256]; /* exit() holds the lock that dprintf takes */
    int size = sprintf(line, "{\"case\": \"%s %s\", \"results\": [%ld, %ld], \"garbled\": %d, \"ms\": [%.1f, %.1f]}\n",
                       call, how, first, other, is_garbled, least_ns / 1e6, most_ns / 1e6);
    move_all(SYS_write, 1, (uint8_t *)line, 0, size);
    if (semaphores >= 0) semctl(semaphores, 0, IPC_RMID);
    sem_post(&all_over);
    return unused;
}

/* exit() flushes streams last of all. */
static ssize_t hold_up_exit(void *cookie, const char *bytes, size_t size) {
    sem_post(&exit_is_last);
    sem_wait(&all_over);
    return size;
}

static void *allocate(void *unused) {
    static void *volatile blocks[100];
    for (int i = 0;; i++, nap(50)) free(blocks[i % 100]), blocks[i % 100] = malloc(100); /* for a leak scan to seek */
    return unused;
}

static void run_case(char *words, int number) {
    pthread_t thread;
    call = strsep(&words, " ");
    how = words;
    srand(number);
    alarm(100);
    prepare();
    if (near < 0) dprintf(1, "{\"case\": \"%s %s\", \"absent\": true}\n", call, how), exit(0);
    close(barrier[1]); /* no call is timed while the others are still starting up */
    (void)!read(barrier[0], got, 1);
    pthread_create(&thread, NULL, be_peer, NULL);
    if (IS(mode, "asleep")) pthread_create(&thread, NULL, allocate, NULL);
    if (IS(mode, "signalled")) pthread_create(&thread, NULL, send_ignored_signals, (void *)pthread_self());
    if (!IS(mode, "exiting")) nap(rand() % wait_ms), run_rounds(NULL), _exit(0);
    pthread_create(&thread, NULL, run_rounds, NULL);
    fputs("x", fopencookie(NULL, "w", (cookie_io_functions_t){.write = hold_up_exit}));
    nap(wait_ms / 3);
    exit(0);
}

int main(int count, char **words) {
    int status, failures = 0;
    if (IS(mode = words[1], "table")) {
        for (size_t i = 0; call_rule_at(i); i++) puts(call_rule_at(i)->name);
        return 0;
    }
    timeout = to_timespec((wait_ms = atoi(words[2])) * MS);
    for (int i = 0; i < SIZE; i++) sent[i] = rand();
    dprintf(1, "%d\n", getpid());
    if (pipe(barrier)) return 2;
    for (int i = 3; i < count; i++)
        if (!fork()) run_case(words[i], i);
    close(barrier[1]);
    while (wait(&status) > 0) failures += status != 0;
    return failures;
}
