/* A thread's signals, from its status file. Keeps no state and allocates nothing.
 *
 * The kernel drops a signal that is ignored, unless its thread is traced. Then it wakes the thread like any other. */
#include <signal.h>

#include "base/proc.h"
#include "ptrace/internal.h"
#include "walk/memory.h"

#define BIT(signal) (1ull << ((signal) - 1))
#define IGNORED_BY_DEFAULT (BIT(SIGCHLD) | BIT(SIGCONT) | BIT(SIGURG) | BIT(SIGWINCH))

struct signals {
    uint64_t pending, ignored, handled;
};

static uint64_t signal_set(const char *status, const char *label) {
    const char *at = strstr(status, label);
    return at ? strtoull(at + strlen(label), NULL, 16) : 0;
}

static struct signals signals_of(pid_t tid) {
    char status[STATUS_BYTES];
    proc_read(tid, "status", status, sizeof status);
    uint64_t blocked = signal_set(status, "\nSigBlk:"), caught = signal_set(status, "\nSigCgt:");
    return (struct signals){(signal_set(status, "\nSigPnd:") | signal_set(status, "\nShdPnd:")) & ~blocked,
                            signal_set(status, "\nSigIgn:") | (IGNORED_BY_DEFAULT & ~caught), caught & ~blocked};
}

uint64_t signals_handled(pid_t tid) { return signals_of(tid).handled; }

bool is_ignored(pid_t tid, int signal) { return signals_of(tid).ignored & BIT(signal); }

bool is_signalled(pid_t tid) {
    struct signals signals = signals_of(tid);
    return signals.pending & ~signals.ignored;
}

bool signal_is_missed(const struct missed_signal *missed) {
    uint8_t byte;
    return missed->flag && remote_read(missed->tid, missed->flag, &byte, 1) && byte & missed->flag_bit;
}

bool has_ignored_signal_pending(pid_t tid) {
    struct signals signals = signals_of(tid);
    return signals.pending & signals.ignored;
}
