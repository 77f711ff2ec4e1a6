/* Prints all that a program inherits and that is the same from one run to the next. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/personality.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

extern char **environ;

static void print_lines(const char *path, const char *wanted) {
    char line[4096];
    FILE *file = fopen(path, "r");
    while (fgets(line, sizeof line, file))
        if (!strncmp(line, wanted, strlen(wanted))) fputs(line, stdout);
    fclose(file);
}

int main(int count, char **arguments) {
    for (int i = 0; i < count; i++) printf("argument %s\n", arguments[i]);
    for (char **entry = environ; *entry; entry++) printf("variable %s\n", *entry);
    for (int file = 0; file < 1024; file++)
        if (fcntl(file, F_GETFD) >= 0) printf("descriptor %d %x\n", file, fcntl(file, F_GETFL));
    const char *fields[] = {"SigBlk", "SigIgn", "SigPnd", "ShdPnd", "Umask", "Cpus_allowed:", "NoNewPrivs", "CapEff"};
    for (size_t i = 0; i < sizeof fields / sizeof *fields; i++) print_lines("/proc/self/status", fields[i]);
    print_lines("/proc/self/limits", "");
    print_lines("/proc/self/timerslack_ns", "");
    int reaper, death_signal;
    prctl(PR_GET_CHILD_SUBREAPER, &reaper);
    prctl(PR_GET_PDEATHSIG, &death_signal);
    printf("group %d session %d nice %d\n", getpgrp(), getsid(0), getpriority(PRIO_PROCESS, 0));
    printf("reaper %d death signal %d personality %x\n", reaper, death_signal, personality(0xffffffff));
    return 0;
}
