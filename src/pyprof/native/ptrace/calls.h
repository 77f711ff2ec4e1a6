/* What stopping a thread does to the system call that it is in. Pure: the agent uses it in a signal handler.
 *
 * To the kernel a stop is like a signal with no handler. Most calls are then restarted with nothing lost, as
 * poll, select, nanosleep, futex and wait4 are. The table has the others: those that fail with EINTR, those
 * whose timeout would begin again, and those that return with part of their work done. */
#pragma once

#include "base/base.h"

/* Calls that are newer than some C libraries' headers. They have one number on both architectures. */
enum {
    CALL_IO_URING_SETUP = 425, CALL_IO_URING_ENTER = 426, CALL_PIDFD_OPEN = 434, CALL_CLONE3 = 435,
    CALL_PIDFD_GETFD = 438, CALL_EPOLL_PWAIT2 = 441,
};
/* The kernel's own results, from linux/errno.h. It restarts a call that has one, and no program sees them. */
enum { ERESTARTSYS = 512, ERESTARTNOINTR = 513, ERESTARTNOHAND = 514, ERESTART_RESTARTBLOCK = 516 };

#define MOST_BYTES_A_CALL 0x7ffff000u

struct system_call {
    long number; /* -1 for none */
    uint64_t arguments[6], sp, pc;
    long result;
};

enum timeout_form {
    TIMEOUT_NONE,
    TIMEOUT_MILLISECONDS,
    TIMEOUT_TIMESPEC,
    TIMEOUT_RECEIVE, /* the socket's SO_RCVTIMEO */
    TIMEOUT_SEND,    /* its SO_SNDTIMEO */
    TIMEOUT_SPLICE,  /* either, by which end is a socket */
    TIMEOUT_RING,    /* in a struct io_uring_getevents_arg */
};

/* What a result counts, in a call that a stop can make return early. */
enum progress {
    PROGRESS_NONE,
    PROGRESS_BUFFER,   /* bytes of (file, buffer, size) */
    PROGRESS_IOVEC,    /* bytes of (file, parts, count) */
    PROGRESS_MESSAGE,  /* bytes of (socket, message) */
    PROGRESS_MESSAGES, /* messages of (socket, messages, count) */
    PROGRESS_RANDOM,   /* bytes of (buffer, size) */
    PROGRESS_SENDFILE, /* bytes of (to, from, offset, size) */
    PROGRESS_SPLICE,   /* bytes of (from, offset, to, offset, size) */
    PROGRESS_EVENTS,   /* events of (context, least, most, events) */
    PROGRESS_RING,     /* submissions of (ring, submissions, completions to wait for, flags) */
};

struct call_rule {
    const char *name;
    long number;
    enum timeout_form timeout;
    int timeout_argument;
    long result_at_timeout;
    enum progress progress;
    bool is_output;
    int flags_argument; /* that holds MSG_ flags, or 0 */
};

/* NULL for a call that loses nothing by a stop. */
const struct call_rule *call_rule(long number);
/* The table's rows in turn, and then NULL. */
const struct call_rule *call_rule_at(size_t index);
uint64_t call_message_flags(const struct system_call *call);
/* Whether a thread that sleeps in the call may have done part of its work, which a stop would make it return. */
bool call_may_be_part_done(const struct system_call *call);
/* From the text of /proc/TID/syscall. The number is -1 if the thread is running, or sleeps outside any call. */
struct system_call call_parse(const char *text);

static inline bool is_restart_result(long result) {
    return result <= -ERESTARTSYS && result >= -ERESTART_RESTARTBLOCK;
}
