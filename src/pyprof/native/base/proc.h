/* Reading small files under /proc. Any thread may call these. */
#pragma once

#include "base/base.h"

/* Opens /proc/ID/NAME for reading. ID may be any thread's. */
int proc_open(pid_t id, const char *name);
/* Reads /proc/ID/NAME and ends it with a zero byte. Returns its length; 0 if it cannot be read. */
size_t proc_read(pid_t id, const char *name, char *text, size_t capacity);
/* The number after "\nKEY:" in a status file, or -1. With several on the line, the last. */
int64_t proc_field(const char *status, const char *key);
/* A number that differs after each exec; 0 if that cannot be told. */
uint64_t proc_program(pid_t id);
/* Calls `visit` for each numbered entry of a directory. */
void proc_list(const char *directory, void (*visit)(void *context, pid_t id), void *context);

/* The same for a file of one thread, in its process's task directory. */
int thread_open(pid_t pid, pid_t tid, const char *name);

/* A thread's schedstat file. */
struct schedule {
    uint64_t ran_ns, delayed_ns, arrivals;
};

bool schedule_read(int file, struct schedule *schedule);
/* From its stat file, for a kernel without the other, such as gVisor.
 * Each tick of CPU time counts as an arrival, so that a thread is seen to have run. */
bool schedule_read_roughly(int file, struct schedule *schedule);

#define STATUS_BYTES 8192
