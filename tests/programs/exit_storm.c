/* exit_storm COUNT: on each of two CPUs, a child starts and ends so many threads.
 * Last, a child on each CPU runs /bin/true. It prints their pids. */
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static int cpus[2];

static void move_to(int cpu) {
    cpu_set_t set = {0};
    CPU_SET(cpu, &set);
    sched_setaffinity(0, sizeof set, &set);
}

static void *nothing(void *unused) { return NULL; }

int main(int count, char **arguments) {
    cpu_set_t allowed;
    sched_getaffinity(0, sizeof allowed, &allowed);
    for (int cpu = 0, found = 0; cpu < CPU_SETSIZE && found < 2; cpu++)
        if (CPU_ISSET(cpu, &allowed)) cpus[found++] = cpu;
    for (int side = 0; side < 2; side++) {
        if (fork()) continue;
        move_to(cpus[side]);
        for (int left = atoi(arguments[1]); left > 0; left--) {
            pthread_t thread;
            pthread_create(&thread, NULL, nothing, NULL);
            pthread_join(thread, NULL);
        }
        _exit(0);
    }
    while (wait(NULL) > 0) {}
    for (int side = 0; side < 2; side++) {
        move_to(cpus[side]);
        usleep(100000);
        pid_t pid = fork();
        if (!pid) execl("/bin/true", "true", NULL);
        printf("%d\n", pid);
        wait(NULL);
    }
}
