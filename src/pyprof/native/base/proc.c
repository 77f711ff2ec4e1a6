/* Keeps no state and takes no lock. */
#include "base/proc.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#define STAT_TICK_NS (10 * MS)

int proc_open(pid_t id, const char *name) {
    char path[128];
    snprintf(path, sizeof path, "/proc/%d/%s", id, name);
    return open(path, O_RDONLY | O_CLOEXEC);
}

int thread_open(pid_t pid, pid_t tid, const char *name) {
    char path[64];
    snprintf(path, sizeof path, "task/%d/%s", tid, name);
    return proc_open(pid, path);
}

bool schedule_read(int file, struct schedule *schedule) {
    char text[96] = {0};
    return pread(file, text, sizeof text - 1, 0) > 0 &&
           sscanf(text, "%" SCNu64 " %" SCNu64 " %" SCNu64, &schedule->ran_ns, &schedule->delayed_ns,
                  &schedule->arrivals) == 3;
}

bool schedule_read_roughly(int file, struct schedule *schedule) {
    char text[512] = {0};
    uint64_t user, system;
    const char *rest = pread(file, text, sizeof text - 1, 0) > 0 ? strrchr(text, ')') : NULL;
    if (!rest ||
        sscanf(rest, ") %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %" SCNu64 " %" SCNu64, &user, &system) != 2)
        return false;
    *schedule = (struct schedule){.ran_ns = (user + system) * STAT_TICK_NS, .arrivals = user + system + 1};
    return true;
}

size_t proc_read(pid_t id, const char *name, char *text, size_t capacity) {
    int file = proc_open(id, name);
    ssize_t size = file < 0 ? 0 : read(file, text, capacity - 1);
    if (file >= 0) close(file);
    text[MAX(size, 0)] = 0;
    return MAX(size, 0);
}

/* The auxiliary vector holds addresses of the program, its loader and its stack. */
uint64_t proc_program(pid_t id) {
    char vector[1024];
    size_t size = proc_read(id, "auxv", vector, sizeof vector);
    return size > 16 ? hash_bytes(1, vector, size) : 0;
}

int64_t proc_field(const char *status, const char *key) {
    char label[64];
    int length = snprintf(label, sizeof label, "\n%s:", key);
    const char *at = strstr(status, label);
    if (!at) return -1;
    int64_t value = -1;
    for (at += length;;) {
        at += strspn(at, " \t");
        if (*at < '0' || *at > '9') return value;
        value = strtoll(at, (char **)&at, 10);
    }
}

void proc_list(const char *directory, void (*visit)(void *context, pid_t id), void *context) {
    DIR *listing = opendir(directory);
    if (!listing) return;
    for (struct dirent *entry; (entry = readdir(listing));)
        if (atoi(entry->d_name) > 0) visit(context, atoi(entry->d_name));
    closedir(listing);
}
