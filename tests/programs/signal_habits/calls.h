/* System calls in which ticks fall, or which signals interrupt. */
#include "common.h"

static void *pause_for_ever(void *unused) {
    for (;;)
        pause();
    return unused;
}

/* glibc does both with signals of its own. */
static void changes_ids_and_cancels(void) {
    pthread_t sleeper;
    void *result;
    pthread_create(&sleeper, NULL, pause_for_ever, NULL);
    for (int round = 0; round < 20; round++)
        CHECK(!seteuid(geteuid())), burn(BURN_MS / 20);
    CHECK(!pthread_cancel(sleeper) && !pthread_join(sleeper, &result) && result == PTHREAD_CANCELED);
}

static void makes_long_calls(void) {
    static char buffer[1 << 20];
    static struct pollfd files[500];
    int zeros = open("/dev/zero", O_RDONLY), ends[2];
    CHECK(!pipe(ends));
    for (int i = 0; i < 500; i++)
        files[i] = (struct pollfd){ends[0], POLLIN, 0};
    FOR_MS(BURN_MS) CHECK(read(zeros, buffer, sizeof buffer) == sizeof buffer);
    FOR_MS(BURN_MS / 2) CHECK(!ppoll(files, 500, &(struct timespec){0, 1000}, NULL));
    burn(BURN_MS);
}

static _Atomic int rounds_begun;

static int is_first_thread_asleep(void) {
    char text[256] = "";
    int file = open("/proc/self/stat", O_RDONLY);
    CHECK(read(file, text, sizeof text - 1) > 0 && !close(file));
    return strstr(text, ") S ") != NULL;
}

static void *interrupt_each_round(void *unused) {
    for (int round = 1;; round++) {
        while (rounds_begun < round || !is_first_thread_asleep())
            usleep(100);
        kill(getpid(), SIGUSR1);
    }
    return unused;
}

/* Each call works in the kernel for long enough that ticks fall in it, and then sleeps until it is interrupted. */
static void is_interrupted_in_long_calls(void) {
    static struct pollfd files[1000];
    char path[4000] = "";
    for (int i = 0; i < 1900; i++)
        strcat(path, "./");
    unlink("fifo"), unlink("link");
    CHECK(!mkfifo("fifo", 0600) && !symlink(strcat(path, "fifo"), "link"));
    strcpy(path + 3800, "link");
    int ends[2];
    CHECK(!pipe(ends));
    for (int i = 0; i < 1000; i++)
        files[i] = (struct pollfd){ends[0], POLLIN, 0};
    pthread_t thread;
    sigset_t none = {0};
    handle(SIGUSR1, note, 0);
    sigprocmask(SIG_BLOCK, &every, NULL);
    pthread_create(&thread, NULL, interrupt_each_round, NULL);
    sigprocmask(SIG_SETMASK, &none, NULL);
    burn(BURN_MS);
    FOR_MS(60) {
        alarm(20);
        rounds_begun++;
        CHECK(open(path, O_RDONLY) < 0 && errno == EINTR && handled[SIGUSR1] == rounds_begun);
    }
    sigprocmask(SIG_BLOCK, &every, NULL);
    FOR_MS(60) {
        alarm(20);
        rounds_begun++;
        CHECK(ppoll(files, 1000, NULL, &none) < 0 && errno == EINTR && handled[SIGUSR1] == rounds_begun);
    }
}
