/* Which thread takes a signal. */
#include "common.h"

static _Atomic pid_t waiter;

static void *wait_for_events(void *unused) {
    struct epoll_event event;
    waiter = syscall(SYS_gettid);
    for (int file = epoll_create1(0);; interruptions++)
        epoll_wait(file, &event, 1, -1);
    return unused;
}

static char state_of(pid_t thread) {
    char path[64], state;
    snprintf(path, sizeof path, "/proc/self/task/%d/stat", thread);
    FILE *stat = fopen(path, "r");
    CHECK(stat && fscanf(stat, "%*d (%*[^)]) %c", &state) == 1);
    fclose(stat);
    return state;
}

/* It returns once the thread sleeps: Linux gives a timer's signal to whichever thread is running. */
static void start_waiter(void) {
    pthread_t thread;
    CHECK(!pthread_create(&thread, NULL, wait_for_events, NULL));
    for (int asleep = 0; asleep < 3; usleep(1000))
        asleep = waiter && state_of(waiter) == 'S' ? asleep + 1 : 0;
}

/* Linux prefers the first thread while that runs and does not block the signal. */
static void expect_signals_here(int number) {
    FOR_MS(3 * BURN_MS) {
        int before = handled;
        timer_t timer;
        CHECK(!timer_create(CLOCK_MONOTONIC, &(struct sigevent){.sigev_signo = number}, &timer));
        CHECK(!timer_settime(timer, 0, &(struct itimerspec){.it_value = {0, 50000}}, NULL));
        while (handled == before)
            burn(0);
        timer_delete(timer);
    }
    CHECK(!strays && !interruptions);
    burn(BURN_MS);
}

static void handles_in_its_first_thread(void) {
    handle(SIGUSR1, note, SA_NODEFER);
    start_waiter();
    expect_signals_here(SIGUSR1);
}

static void handles_by_the_older_call(void) {
    CHECK(signal(SIGUSR1, note) == SIG_DFL && signal(SIGUSR1, note) == note);
    start_waiter();
    expect_signals_here(SIGUSR1);
}

/* Linux prefers the thread whose id is given. */
static void kills_one_thread(void) {
    handle(SIGUSR1, note, 0);
    start_waiter();
    burn(BURN_MS);
    CHECK(!kill(waiter, SIGUSR1));
    while (!interruptions && !(handled && !strays))
        usleep(1000);
    CHECK(strays == 1);
}

static void *burn_under_own_timer(void *unused) {
    struct sigevent event = {.sigev_signo = SIGUSR1, .sigev_notify = SIGEV_THREAD_ID};
    event._sigev_un._tid = syscall(SYS_gettid);
    timer_t timer;
    CHECK(!timer_create(CLOCK_MONOTONIC, &event, &timer));
    CHECK(!timer_settime(timer, 0, &(struct itimerspec){{0, 100000}, {0, 100000}}, NULL));
    burn(BURN_MS);
    timer_delete(timer);
    return unused;
}

static void aims_a_timer_at_a_thread(void) {
    pthread_t thread;
    handle(SIGUSR1, note, 0);
    CHECK(!pthread_create(&thread, NULL, burn_under_own_timer, NULL) && !pthread_join(thread, NULL));
    CHECK(handled && strays == handled);
}

static void profiles_itself_beside_a_thread(void) {
    start_waiter();
    signal(SIGPROF, note);
    setitimer(ITIMER_PROF, &(struct itimerval){{0, 10000}, {0, 10000}}, NULL);
    burn(BURN_MS);
    CHECK(handled && !strays && !interruptions);
}

static void keeps_signals_from_its_threads(void) {
    sigset_t all, before;
    sigfillset(&all);
    handle(SIGCHLD, note, 0);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    start_waiter();
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    expect_signals_here(SIGCHLD);
}

/* The kernel drops an ignored signal only if the thread that it is meant for does not block it. */
static void ignores_signals_beside_a_thread(void) {
    start_waiter();
    pid_t parent = getpid(), child = fork();
    while (!child && !kill(parent, SIGWINCH))
        usleep(50);
    if (!child) _exit(0);
    burn(3 * BURN_MS);
    kill(child, SIGKILL);
    CHECK(!interruptions);
}
