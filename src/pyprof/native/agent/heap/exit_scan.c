/* The scan for lost blocks at exit, by the thread that exits. It needs neither the recorder nor ptrace.
 *
 * The other threads wait in a signal handler meanwhile. The signal is the one with which glibc's setuid reaches
 * every thread, and which it lets no program block. They may hold any lock, so nothing here takes one then.
 * A thread whose call may have done part of its work is left asleep, since the signal would make that call return. */
#include <linux/futex.h>
#include <pthread.h>
#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "agent/heap/heap.h"
#include "scan/scan.h"

#define SIGSETXID 33
#define PATIENCE_NS (5 * SECOND)
#define EXIT_BYTES 64
#define EXIT_FRAMES_WORDS 512
#define SPARE_THREADS 1024
#define ATTEMPTS 4

struct kernel_sigaction {
    void (*handler)(int, siginfo_t *, void *);
    unsigned long flags;
    void *restorer;
    uint64_t mask;
};

static struct scan scan;
static struct kernel_sigaction glibc_action;
static _Atomic uint32_t is_over;

static void stand_still(int number, siginfo_t *about, void *context) {
    if (about->si_code != SI_QUEUE) return glibc_action.handler(number, about, context);
    int error = errno;
    struct scanned_thread *thread = about->si_value.sival_ptr;
    thread_from_signal(thread, context);
    thread->tp = (uint64_t)pthread_self();
    __atomic_store_n(&thread->is_stopped, true, __ATOMIC_RELEASE);
    while (!is_over) syscall(SYS_futex, &is_over, FUTEX_WAIT_PRIVATE, 0, NULL);
    /* It was asleep, and must not see EINTR in the time that is left: exit has yet to write the last output. The
     * kernel forgets what a call was once it has resumed it after a stop, and then the thread can only be kept here. */
    bool was_resumed = thread->call.number == SYS_restart_syscall;
    if (signal_cut_call(context) && (was_resumed || !signal_repeat_call(context, &thread->call)))
        syscall(SYS_nanosleep, &(struct timespec){1, 0}, NULL);
    errno = error;
}

static bool take_over_signal(void) {
    struct kernel_sigaction ours;
    if (glibc_action.handler) return true;
    if (syscall(SYS_rt_sigaction, SIGSETXID, NULL, &ours, sizeof ours.mask) || !(ours.flags & SA_SIGINFO)) return false;
    glibc_action = ours;
    ours.handler = stand_still;
    ours.mask = UINT64_MAX;
    return !syscall(SYS_rt_sigaction, SIGSETXID, &ours, NULL, sizeof ours.mask);
}

static uint64_t arrivals_of(const struct scanned_thread *thread) {
    char text[96];
    const char *last = scan_read_of(&scan, thread->tid, "schedstat", text, sizeof text) ? strrchr(text, ' ') : NULL;
    return last ? strtoull(last, NULL, 10) : 0;
}

static bool has_woken(const struct scanned_thread *thread) {
    return thread->arrivals && arrivals_of(thread) != thread->arrivals;
}

static bool ask_to_stop(struct scanned_thread *thread) {
    siginfo_t about = {.si_signo = SIGSETXID, .si_code = SI_QUEUE};
    about.si_value.sival_ptr = thread;
    thread->arrivals = arrivals_of(thread);
    scan_read_call(&scan, thread);
    if (thread->arrivals && call_may_be_part_done(&thread->call)) return scan_leave_asleep(thread), true;
    thread->arrivals = 0;
    return take_over_signal() && (!syscall(SYS_rt_tgsigqueueinfo, getpid(), thread->tid, SIGSETXID, &about) || errno == ESRCH);
}

/* The list must not move once a thread has been told its place in it, so it has room for `most`. */
static enum scan_result stop_others(size_t most) {
    struct scanned_thread *threads = scan.threads.items;
    for (uint64_t deadline_ns = now_ns() + PATIENCE_NS; now_ns() < deadline_ns;) {
        bool all_stand = true;
        size_t asked = scan.threads.count;
        for (struct scanned_thread *thread = threads + 1; thread < threads + asked; thread++) {
            bool must_ask = !thread->was_asked || has_woken(thread);
            thread->was_asked = true;
            if (must_ask && !ask_to_stop(thread)) return SCAN_BUSY;
            all_stand = all_stand && (thread->arrivals || __atomic_load_n(&thread->is_stopped, __ATOMIC_ACQUIRE) ||
                                      !scan_is_live(&scan, thread->tid));
        }
        if (!scan_list_threads(&scan, most)) return SCAN_BUSY;
        if (all_stand && asked == scan.threads.count) return SCAN_DONE;
        syscall(SYS_nanosleep, &(struct timespec){0, 100 * US}, NULL);
    }
    return SCAN_BUSY;
}

static enum scan_result copy_while_still(void) {
    if (!scan_list_threads(&scan, SIZE_MAX)) return SCAN_UNREADABLE;
    size_t most = scan.threads.count + (scan.threads.count > 1 ? SPARE_THREADS : 0);
    if (!mapped_array_reserve(&scan.threads, most - scan.threads.count, sizeof(struct scanned_thread)))
        return SCAN_NO_MEMORY;
    const struct scanned_thread *threads = scan.threads.items;
    for (int tried = 0; tried < ATTEMPTS; tried++) {
        enum scan_result result = stop_others(most);
        if (result == SCAN_DONE) result = scan_copy(&scan, (uint64_t)site_totals);
        bool slept_on = true;
        site_totals->scan.unread_threads = 0;
        for (size_t i = 0; i < scan.threads.count; i++) {
            site_totals->scan.unread_threads += threads[i].arrivals != 0;
            slept_on &= !has_woken(&threads[i]);
        }
        if (result != SCAN_DONE || slept_on) return result;
        scan_discard_copy(&scan);
    }
    return SCAN_BUSY;
}

/* The frames between here and exit() lie over dead ones, whose words show through their gaps. */
static __attribute__((noipa, no_sanitize_address)) uint64_t first_live_word(const uint64_t *here) {
    uint64_t exit_start = (uint64_t)library_symbol(NULL, "exit");
    for (const uint64_t *word = here; exit_start && word < here + EXIT_FRAMES_WORDS; word++) {
        if ((uint64_t)word % 4096 == 0 && syscall(SYS_madvise, (uint64_t)word & -(uint64_t)getpagesize(), 1, 0)) break;
        if (untagged(*word) - exit_start - 1 < EXIT_BYTES) return (uint64_t)(word - words_saved_below_return);
    }
    return (uint64_t)here;
}

static enum scan_result copy_and_search(uint64_t sp) {
    struct scanned_thread *own = mapped_array_reserve(&scan.threads, 1, sizeof *own);
    if (!own) return SCAN_NO_MEMORY;
    scan.threads.count = 1;
    own->tid = scan.tid = agent_tid();
    own->sp = sp;
    own->tp = (uint64_t)pthread_self();
    strcpy(scan.proc, "/proc/self");
    char text[8]; /* a /proc of another PID namespace has other numbers for the threads */
    if (!scan_read_of(&scan, scan.tid, "stat", text, sizeof text)) return SCAN_UNREADABLE;
    struct lost *lost = piece_open(KIND_LOST, site_totals->site_count * sizeof *lost);
    enum scan_result result = lost ? copy_while_still() : SCAN_NO_MEMORY;
    return result == SCAN_DONE ? scan_search(&scan, lost) : result;
}

void heap_scan_at_exit(bool ran_handlers) {
    bool was_inside;
    scan.follows_python = ran_handlers;
    if (!heap.finds_leaks || !site_totals || site_totals->flags & OWN_MALLOC) return;
    agent_check();
    __builtin_unwind_init(); /* puts the registers that the callers still need on the stack */
    uint64_t here = 0, sp = first_live_word(&here), began_ns = now_ns();
    if (!site_totals_enter(&was_inside)) return;
    enum scan_result result = copy_and_search(sp);
    site_totals->scan.pause_ns = now_ns() - began_ns;
    __atomic_store_n(&site_totals->scan.result, result, __ATOMIC_RELEASE);
    site_totals_leave(was_inside);
    is_over = true;
    syscall(SYS_futex, &is_over, FUTEX_WAKE_PRIVATE, INT32_MAX);
}
