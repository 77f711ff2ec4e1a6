/* Ranks spin while they wait. With more ranks than cores, that costs a whole time slice for each message. */
#include <errno.h>
#include <signal.h>
#include <time.h>

static timer_t polite_timer;

static void polite_pause(int number) {
    int kept = errno;
    nanosleep(&(struct timespec){0, 200000}, NULL);
    timer_settime(polite_timer, 0, &(struct itimerspec){.it_value = {0, 100000}}, NULL);
    errno = kept;
}

/* From now on the process sleeps for a moment after each 0.1 ms. */
static void be_polite(void) {
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = polite_pause, .sa_flags = SA_RESTART}, NULL);
    timer_create(CLOCK_MONOTONIC, NULL, &polite_timer);
    polite_pause(0);
}
