/* steady.py, in C. */
#include <assert.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define BLOCK_BYTES (1 << 20)

static volatile sig_atomic_t signals;

static void count_signal(int number) { signals++; }

__attribute__((noinline)) void step(void) {
    char *volatile block = malloc(BLOCK_BYTES);
    double sum = 0;
    memset(block, 3, BLOCK_BYTES);
    for (int i = 0; i < BLOCK_BYTES; i += 32) sum += block[i];
    assert(sum == 3 * BLOCK_BYTES / 32);
    free(block);
    getppid();
}

static void run_child(void) {
    int status;
    pid_t pid = fork();
    if (!pid) _exit(execl("/bin/sh", "sh", "-c", "exit 7", NULL));
    assert(waitpid(pid, &status, 0) == pid && status == 7 << 8);
}

static void *allocate(void *unused) { return strdup("thread"); }

static void run_thread(void) {
    pthread_t thread;
    void *text;
    assert(!pthread_create(&thread, NULL, allocate, NULL) && !pthread_join(thread, &text) && !strcmp(text, "thread"));
    free(text);
}

int main(int count, char **arguments) {
    int log = open(arguments[1], O_WRONLY | O_APPEND), poll = epoll_create1(0);
    struct epoll_event event = {EPOLLIN};
    signal(SIGUSR1, count_signal);
    epoll_ctl(poll, EPOLL_CTL_ADD, 0, &event);
    printf("%d\n", getpid());
    fflush(stdout);
    for (int rounds = 1, ready = 0; ready <= 0; rounds++) {
        struct timespec now;
        step();
        clock_gettime(CLOCK_MONOTONIC, &now);
        assert(write(log, &(int64_t){now.tv_sec * 1000000000L + now.tv_nsec}, 8) == 8);
        raise(SIGUSR1);
        assert(signals == rounds);
        if (rounds % 20 == 0) (rounds % 40 ? run_child : run_thread)();
        if ((ready = epoll_wait(poll, &event, 1, 15)) < 0) perror("epoll_wait");
    }
    run_thread();
    run_child();
    puts("ok");
}
