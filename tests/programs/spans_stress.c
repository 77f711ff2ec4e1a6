/* Spans from threads that come and go, from a signal handler and across forks, in a ring that is far too small,
 * while snapshots are taken. In the end every event must be either in the snapshot or counted in a gap. */
#include <pyprof.h>

#include <assert.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/time.h>
#include <sys/wait.h>

enum { THREADS = 6, ROUNDS = 12, SPANS = 4000 };

static atomic_ulong made, running;
static volatile sig_atomic_t is_child;

static void reap(pid_t child) {
    int status;
    while (waitpid(child, &status, 0) < 0) assert(errno == EINTR);
    assert(status == 0);
}

static void on_timer(int number) {
    static atomic_int turn;
    int error = errno;
    {
        PYPROF_SCOPE("handler", PYPROF_INT("signal", number));
        made++;
    }
    if (turn++ % 16 == 0 && turn < 200) {
        pid_t child = fork();
        if (child) reap(child);
        else is_child = 1;
    }
    errno = error;
}

static void allow_timer(int how) {
    sigset_t timer;
    sigemptyset(&timer);
    sigaddset(&timer, SIGPROF);
    pthread_sigmask(how, &timer, NULL);
}

static void *work(void *id) {
    PYPROF_START("left open");
    allow_timer(SIG_UNBLOCK);
    for (int turn = 0; turn < SPANS; turn++) {
        errno = EDOM;
        PYPROF_SCOPE("outer");
        PYPROF_ASYNC_START("request", PYPROF_ID((uintptr_t)id));
        PYPROF_START("inner");
        PYPROF_STOP();
        PYPROF_ASYNC_STOP("request", PYPROF_ID((uintptr_t)id));
        assert(errno == EDOM);
    }
    allow_timer(SIG_BLOCK);
    if (is_child) _exit(0);
    made += 3 * SPANS + 1;
    running--;
    return NULL;
}

static uint64_t checked_events(void) {
    const pyprof_snapshot *snapshot = PYPROF_SNAPSHOT();
    uint64_t events = snapshot->event_count;
    for (const pyprof_event *event = snapshot->events; event < snapshot->events + events; event++) {
        assert(*event->name && strstr("left open, outer, request, inner, handler, child", event->name));
        assert(event->start_ns > 0 && event->start_ns <= event->end_ns && event->tid > 0);
    }
    for (size_t index = 0; index < snapshot->gap_count; index++) events += snapshot->gaps[index].events;
    assert(!snapshot->unmatched_stops);
    PYPROF_FREE_SNAPSHOT(snapshot);
    return events;
}

int main(void) {
    PYPROF_SET_MEMORY_LIMIT(1 << 16);
    signal(SIGPROF, on_timer);
    allow_timer(SIG_BLOCK);
    setitimer(ITIMER_PROF, &(struct itimerval){{0, 200}, {0, 200}}, NULL);
    for (int round = 0; round < ROUNDS; round++) {
        pthread_t threads[THREADS];
        running = THREADS;
        for (uintptr_t id = 0; id < THREADS; id++) pthread_create(&threads[id], NULL, work, (void *)id);
        pid_t child = fork();
        if (!child) {
            PYPROF_INSTANT("child");
            _exit(0);
        }
        reap(child);
        while (running) checked_events();
        for (int id = 0; id < THREADS; id++) pthread_join(threads[id], NULL);
    }
    printf("%lu %lu\n", made, checked_events());
    return 0;
}
