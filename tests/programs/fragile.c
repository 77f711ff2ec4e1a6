/* Programs that are right only so long as nothing interrupts them. Each prints what it saw as JSON. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <termios.h>
#include <time.h>
#include <unistd.h>

#define BLOCK (1 << 20)
#define IS(word, text) (!strcmp(word, text))

static long microseconds(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

static long cpu_us(void) { return microseconds(CLOCK_THREAD_CPUTIME_ID); }

__attribute__((noinline)) static void work(long length_us) {
    for (long end = cpu_us() + length_us; cpu_us() < end;)
        for (volatile int i = 0; i < 5000; i++) {}
}

static pid_t send_ignored_signals(void) {
    pid_t parent = getpid(), child = fork();
    while (!child) {
        if (kill(parent, SIGWINCH) || kill(parent, SIGUSR2)) _exit(0);
        usleep(100);
    }
    return child;
}

static void alternate(int with_signals) {
    signal(SIGUSR2, SIG_IGN);
    pid_t sender = with_signals ? send_ignored_signals() : 0;
    int poll = epoll_create1(0), failed = 0, early = 0;
    long slept_us = 0, rounds = 1200;
    struct epoll_event event;
    for (int i = 0; i < rounds; i++) {
        work(rand() % 600);
        long before = microseconds(CLOCK_MONOTONIC);
        failed += epoll_wait(poll, &event, 1, 1) < 0;
        slept_us += before = microseconds(CLOCK_MONOTONIC) - before;
        early += before < 1000;
    }
    /* A timeout that began again at each stop or signal would never end. */
    work(5000);
    long before = microseconds(CLOCK_MONOTONIC);
    failed += epoll_wait(poll, &event, 1, 500) < 0;
    printf("{\"failed\": %d, \"early\": %d, \"long_ms\": %ld}\n", failed, early,
           (microseconds(CLOCK_MONOTONIC) - before) / 1000);
    if (sender) kill(sender, SIGKILL);
}

static volatile int received, disordered;

static void receive(int number, siginfo_t *info, void *context) {
    disordered += info->si_value.sival_int != received++;
}

static void count_signals(int many) {
    sigaction(SIGRTMIN, &(struct sigaction){.sa_sigaction = receive, .sa_flags = SA_SIGINFO}, NULL);
    pid_t parent = getpid();
    printf("%d\n", parent);
    fflush(stdout);
    if (!fork()) {
        for (int i = 0; i < many; i++) {
            while (sigqueue(parent, SIGRTMIN, (union sigval){i}) && errno == EAGAIN) {}
            work(20);
        }
        _exit(0);
    }
    while (!waitpid(-1, NULL, WNOHANG)) work(100);
    printf("{\"received\": %d, \"disordered\": %d}\n", received, disordered);
}

static void connect_ends(const char *kind, int *ends) {
    if (IS(kind, "pipe") && !pipe(ends)) return;
    if (IS(kind, "socket") && !socketpair(AF_UNIX, SOCK_STREAM, 0, ends)) return;
    struct termios raw;
    unlockpt(ends[0] = posix_openpt(O_RDWR | O_NOCTTY));
    tcgetattr(ends[1] = open(ptsname(ends[0]), O_RDWR | O_NOCTTY), &raw);
    cfmakeraw(&raw);
    tcsetattr(ends[1], TCSANOW, &raw);
}

static uint8_t block[BLOCK];

static ssize_t write_by(const char *call, int file, size_t from) {
    size_t size = BLOCK - from;
    struct iovec parts[] = {{block + from, size / 3}, {block, 0}, {block + from + size / 3, size - size / 3}};
    if (IS(call, "writev")) return writev(file, parts, 3);
    if (IS(call, "sendmsg")) return sendmsg(file, &(struct msghdr){.msg_iov = parts, .msg_iovlen = 3}, 0);
    return IS(call, "send") ? send(file, block + from, size, 0) : write(file, block + from, size);
}

/* The reader checks every byte. Short counts are made up for, so that the stream is right either way. */
static void write_blocks(const char *kind, const char *call) {
    int ends[2], status, cut = 0, blocks = 0;
    connect_ends(kind, ends);
    for (int i = 0; i < BLOCK; i++) block[i] = rand();
    if (!fork()) {
        static uint8_t got[BLOCK];
        close(ends[1]);
        for (ssize_t size, at = 0;; at = (at + size) % BLOCK) {
            if ((size = read(ends[0], got, BLOCK - at)) <= 0) _exit(at != 0);
            if (memcmp(got, block + at, size)) _exit(1);
        }
    }
    close(ends[0]);
    for (long end = cpu_us() + 250000; cpu_us() < end && blocks < 1000; blocks++) {
        work(200);
        for (ssize_t done = 0; (done += write_by(call, ends[1], done)) < BLOCK;) cut++;
    }
    close(ends[1]);
    wait(&status);
    printf("{\"cut\": %d, \"reader\": %d}\n", cut, status);
}

static void read_endless(void) {
    static char bytes[16 * BLOCK];
    int zero = open("/dev/zero", O_RDONLY), random = open("/dev/urandom", O_RDONLY), cut = 0;
    for (int i = 0; i < 20; i++) {
        cut += read(zero, bytes, sizeof bytes) != sizeof bytes;
        cut += read(random, bytes, BLOCK) != BLOCK;
        cut += getrandom(bytes, BLOCK, 0) != BLOCK;
    }
    printf("{\"cut\": %d}\n", cut);
}

static char **arguments;

static void *work_on(void *length_us) {
    work((long)length_us);
    return NULL;
}

static void *exec_again(void *unused) {
    char left[16];
    work(2000 + cpu_us() * 37 % 2000);
    sprintf(left, "%d", atoi(arguments[2]) - 1);
    execl(arguments[0], arguments[0], "exec", left, NULL);
    abort();
}

/* A thread that is not the first calls exec while the others run. */
static int exec_from_thread(int left) {
    pthread_t thread;
    if (!left) return work(200000), 7;
    for (int i = 0; i < 2; i++) pthread_create(&thread, NULL, work_on, (void *)10000000);
    pthread_create(&thread, NULL, exec_again, NULL);
    if (left % 2) pthread_exit(NULL);
    work(10000000);
    return 1;
}

/* Children end, by exit or by a signal, while their threads run and exit. */
static void end_children(void) {
    int wrong = 0, status;
    for (int i = 0; i < 100; i++) {
        pthread_t thread;
        if (!fork()) {
            for (long us = 1500; us < 5000; us *= 3) pthread_create(&thread, NULL, work_on, (void *)us);
            work(1500 + 20 * i);
            if (i % 2) raise(SIGKILL);
            _exit(i);
        }
        wait(&status);
        wrong += status != (i % 2 ? SIGKILL : i << 8);
    }
    printf("{\"wrong\": %d}\n", wrong);
}

/* Children work, and then exec a setuid copy of this program. Their long argument makes the exec slow. */
static void exec_privileged(const char *program) {
    static char ballast[100000];
    int denied = 0, status;
    memset(ballast, 'x', sizeof ballast - 1);
    setenv("KEPT", "1", 1);
    for (int i = 0; i < 100; i++) {
        if (!fork()) {
            work(2000 + 10 * i);
            _exit(execl(program, program, "privileged?", ballast, ballast, ballast, ballast, NULL));
        }
        wait(&status);
        denied += status != 0;
    }
    printf("{\"denied\": %d}\n", denied);
}

int main(int count, char **words) {
    arguments = words;
    if (IS(words[1], "epoll")) alternate(count > 2);
    if (IS(words[1], "signals")) count_signals(atoi(words[2]));
    if (IS(words[1], "write")) write_blocks(words[2], words[3]);
    if (IS(words[1], "endless")) read_endless();
    if (IS(words[1], "children")) end_children();
    if (IS(words[1], "setuid")) exec_privileged(words[2]);
    if (IS(words[1], "privileged?")) return geteuid() == getuid() || count != 6 || !getenv("KEPT");
    return IS(words[1], "exec") ? exec_from_thread(atoi(words[2])) : 0;
}
