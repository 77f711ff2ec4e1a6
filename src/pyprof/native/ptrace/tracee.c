/* The threads that a tracer task has, and their stops, by the rules of ptrace(2).
 *
 * PTRACE_SEIZE and PTRACE_INTERRUPT send no signal, and a process that someone's SIGSTOP has stopped stays so after
 * a detach. WNOWAIT leaves a signal on its way in with its thread, so it is not lost however the tracer ends. */
#include <elf.h>
#include <errno.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/proc.h"
#include "ptrace/internal.h"

#define BUCKETS 256
#define SLAB_TRACEES 64
/* The steps of followed calls may have no end, and the caller must have its turn. */
#define MOST_STOPS_PASSED 1024
#define STOPS_BEFORE_ROUND 32
#define WAIT_FLAGS (__WALL | __WNOTHREAD)
/* Not a signal's number, so the kernel sends none if the tracer ends during such a stop. */
#define SYSTEM_CALL_STOP (SIGTRAP | 0x80)
#define BRIEF_OPTIONS (PTRACE_O_TRACESYSGOOD | PTRACE_O_TRACEEXEC)
#define LASTING_OPTIONS \
    (BRIEF_OPTIONS | PTRACE_O_TRACECLONE | PTRACE_O_TRACEFORK | PTRACE_O_TRACEVFORK | PTRACE_O_TRACEEXIT)

struct slab {
    struct slab *next;
    struct tracee tracees[SLAB_TRACEES];
};

static PER_TASK struct {
    struct tracee **buckets, *spare; /* a spare one has no tid */
    struct slab *slabs;
    size_t count, stops_since_round;
    struct slab *round_slab; /* with round_index, how far a round of all the tracees has got; NULL between rounds */
    size_t round_index;
    uint64_t round_ns;
    bool stays;
    volatile bool is_seizing;
} own;

#define EACH_TRACEE(tracee)                                                                       \
    for (struct slab *slab = own.slabs; slab; slab = slab->next)                                  \
        for (struct tracee *tracee = slab->tracees; tracee < slab->tracees + SLAB_TRACEES; tracee++) \
            if (tracee->tid)

static struct tracee **link_to(pid_t tid) {
    struct tracee **link = &own.buckets[tid % BUCKETS];
    while (*link && (*link)->tid != tid) link = &(*link)->next;
    return link;
}

struct tracee *tracee_find(pid_t tid) { return own.count ? *link_to(tid) : NULL; }

size_t tracees_count(void) { return own.count; }

static void forget(pid_t tid) {
    struct tracee **link = link_to(tid), *tracee = *link;
    if (!tracee) return;
    *link = tracee->next;
    own.count--;
    tracee->tid = 0;
    tracee->next = own.spare;
    own.spare = tracee;
}

static struct tracee *add(pid_t tid) {
    forget(tid);
    if (!own.spare) {
        struct slab *slab = mmap(NULL, sizeof *slab, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (slab == MAP_FAILED) abort();
        slab->next = own.slabs;
        own.slabs = slab;
        for (size_t i = SLAB_TRACEES; i--;) slab->tracees[i].next = own.spare, own.spare = &slab->tracees[i];
    }
    struct tracee *tracee = own.spare;
    own.spare = tracee->next;
    own.count++;
    *tracee = (struct tracee){tid, .asleep_in.number = -1};
    return *link_to(tid) = tracee;
}

void tracees_new(void) { own.buckets = must(calloc(BUCKETS, sizeof *own.buckets)); }

void tracees_free(void) {
    free(own.buckets);
    for (struct slab *slab; (slab = own.slabs); munmap(slab, sizeof *slab)) own.slabs = slab->next;
}

void tracee_interrupt(struct tracee *tracee) {
    tracee->is_interrupted = true;
    ptrace(PTRACE_INTERRUPT, tracee->tid, 0, 0);
}

bool tracee_end_wait(const struct missed_signal *missed) {
    struct tracee *tracee = tracee_find(missed->tid);
    if (!tracee || !tracee->in_call || !signal_is_missed(missed)) return false;
    tracee->missed = *missed;
    tracee_interrupt(tracee);
    return true;
}

int tracee_seize(pid_t tid, const struct sleeper *sleeper, bool stays) {
    task_enter();
    own.stays = stays;
    own.is_seizing = true;
    int error = ptrace(PTRACE_SEIZE, tid, 0, stays ? LASTING_OPTIONS : BRIEF_OPTIONS) ? errno : 0;
    own.is_seizing = false;
    if (!error) {
        struct tracee *tracee = add(tid);
        tracee->is_new = true;
        if (sleeper) tracee->asleep_in = sleeper->call, tracee->began_ns = sleeper->began_ns;
        tracee->is_shortened = tracee->began_ns && !sleeper_has_run(sleeper, tid);
        tracee_interrupt(tracee);
    }
    task_leave();
    return error;
}

bool tracee_store(struct tracee *tracee) {
    tracee->is_shortened = false;
    return !ptrace(PTRACE_SETREGSET, tracee->tid, NT_PRSTATUS,
                   &(struct iovec){&tracee->registers, sizeof tracee->registers});
}

/* A thread that calls exec takes its process's id. Its former one may have been given up for gone by now. */
static struct tracee *take_exec(pid_t tid) {
    unsigned long former = tid;
    waitid(P_PID, tid, &(siginfo_t){0}, WSTOPPED | WNOHANG | WAIT_FLAGS); /* until then, the new id is refused */
    ptrace(PTRACE_GETEVENTMSG, tid, 0, &former);
    forget(former);
    struct tracee *tracee = add(tid);
    tracee->in_call = own.stays;
    tracee->has_just_execed = !own.stays;
    tracee->call.number = SYS_execve;
    return tracee;
}

static enum stop_kind kind_of(const struct tracee *tracee, int status) {
    if (status == SYSTEM_CALL_STOP) return tracee->in_call ? STOP_EXIT : STOP_ENTRY;
    if (status >> 8 == PTRACE_EVENT_STOP) return (status & 0xff) == SIGTRAP ? STOP_INTERRUPT : STOP_GROUP;
    return status >> 8 ? STOP_EVENT : STOP_SIGNAL;
}

static void read_registers(struct tracee *tracee) {
    struct iovec room = {&tracee->registers, sizeof tracee->registers};
    tracee->has_registers =
        !ptrace(PTRACE_GETREGSET, tracee->tid, NT_PRSTATUS, &room) && room.iov_len == sizeof tracee->registers;
    struct system_call call =
        tracee->has_registers ? arch_call(&tracee->registers) : (struct system_call){.number = -1};
    if (tracee->kind == STOP_EXIT && !arch_keeps_first_argument) {
        call.number = tracee->call.number; /* after rt_sigreturn, the registers show the call that the signal ended */
        call.arguments[0] = tracee->call.arguments[0];
    }
    if (tracee->kind != STOP_EVENT) tracee->call = call;
}

static void go_on(struct tracee *tracee, int request) {
    tracee->is_stopped = false;
    ptrace(request, tracee->tid, 0, (long)tracee->signal);
}

/* NULL if the stop is of no interest to the caller, and has been answered. */
static struct tracee *take_stop(pid_t tid, int status) {
    struct tracee *tracee = status >> 8 == PTRACE_EVENT_EXEC ? take_exec(tid) : tracee_find(tid);
    if (!tracee) tracee = add(tid); /* the kernel has attached a new thread */
    if (tracee->is_stopped) return tracee;
    bool was_interrupted = tracee->is_interrupted, was_new = tracee->is_new;
    enum stop_kind kind = tracee->kind = kind_of(tracee, status);
    tracee->event = status >> 8;
    tracee->signal = kind == STOP_SIGNAL ? status : 0;
    tracee->is_stopped = true;
    tracee->is_new = tracee->was_followed = false;
    tracee->harm = 0;
    /* An interrupt that a call's entry has answered still cuts that call. */
    tracee->is_interrupted &= kind == STOP_ENTRY;
    if (kind == STOP_ENTRY || kind == STOP_EXIT) tracee->in_call = kind == STOP_ENTRY;
    if (tracee->follow) {
        if (restart_follow(tracee, was_interrupted)) return tracee;
        restart_prepare(tracee);
        return go_on(tracee, PTRACE_SYSCALL), NULL;
    }
    /* Without this stop a whole exec could pass unseen. Its result is not in the registers yet. */
    if (kind == STOP_EVENT && tracee->has_just_execed) {
        tracee_interrupt(tracee);
        return go_on(tracee, PTRACE_CONT), NULL;
    }
    read_registers(tracee);
    if (kind == STOP_ENTRY) tracee->began_ns = now_ns();
    if (restart_forgo(tracee)) return tracee;
    if (tracee->has_just_execed && tracee->has_registers) exec_mend(tracee);
    else if (kind == STOP_EXIT || (was_new && kind != STOP_EVENT)) restart_examine(tracee, was_interrupted);
    return tracee;
}

/* The kernel gives the stop of the newest tracee first, so busy ones could keep an old one waiting for good. While
 * stops come thick and fast, each tracee is therefore asked in turn once a tick. */
static bool next_in_round(siginfo_t *stop) {
    if (++own.stops_since_round > STOPS_BEFORE_ROUND && !own.round_slab && now_ns() - own.round_ns > TRACER_TICK_NS)
        own.round_slab = own.slabs;
    for (; own.round_slab; own.round_slab = own.round_slab->next, own.round_index = 0) {
        while (own.round_index < SLAB_TRACEES) {
            pid_t tid = own.round_slab->tracees[own.round_index++].tid;
            if (tid && !waitid(P_PID, tid, stop, WSTOPPED | WNOWAIT | WNOHANG | WAIT_FLAGS) && stop->si_pid)
                return true;
        }
        own.stops_since_round = 0;
        own.round_ns = now_ns();
    }
    return false;
}

struct tracee *tracee_next(pid_t tid, bool wait) {
    struct tracee *tracee = NULL;
    for (int passed = 0; !tracee && passed < MOST_STOPS_PASSED; passed++, wait = false) {
        siginfo_t stop = {0};
        int flags = WSTOPPED | WNOWAIT | WAIT_FLAGS | (wait ? 0 : WNOHANG);
        bool failed = (tid || !next_in_round(&stop)) && waitid(tid ? P_PID : P_ALL, tid, &stop, flags);
        if (failed && errno == ECHILD && wait) pause();
        if (!stop.si_pid) break;
        task_enter();
        tracee = take_stop(stop.si_pid, stop.si_status);
        task_leave();
    }
    return tracee;
}

void tracee_hold(struct tracee *tracee) {
    waitid(P_PID, tracee->tid, &(siginfo_t){0}, WSTOPPED | WNOHANG | WAIT_FLAGS);
}

void tracee_resume(struct tracee *tracee) {
    task_enter();
    restart_prepare(tracee);
    go_on(tracee, tracee->kind == STOP_GROUP && !tracee->follow ? PTRACE_LISTEN : PTRACE_SYSCALL);
    task_leave();
}

void tracee_release(struct tracee *tracee) {
    task_enter();
    restart_prepare(tracee);
    /* A detach wakes a thread as a signal does, so at a call's entry it would cut that call. */
    bool is_entering = tracee->kind == STOP_ENTRY && tracee->call.number != SYS_execve;
    if (is_entering || tracee->follow) go_on(tracee, PTRACE_SYSCALL);
    else if (!ptrace(PTRACE_DETACH, tracee->tid, 0, (long)tracee->signal)) forget(tracee->tid);
    else tracee->is_stopped = false, tracee->is_interrupted = true; /* it is being killed, and is to be reaped */
    task_leave();
}

/* A dead tracee's parent hears of it once the tracer has reaped it. If they are one, that would take its status.
 * Takes any tracee for 0. False if it reaped none: the kernel may show one that is only stopped. */
static bool reap(pid_t tid) {
    char status[STATUS_BYTES];
    siginfo_t end = {0};
    waitid(tid ? P_PID : P_ALL, tid, &end, WEXITED | WNOHANG | WNOWAIT | WAIT_FLAGS);
    if (!(tid = end.si_pid)) return false;
    if (end.si_code == CLD_TRAPPED) {
        bool blocks_exec = own.is_seizing && end.si_status >> 8 == PTRACE_EVENT_EXIT;
        if (blocks_exec && !ptrace(PTRACE_DETACH, tid, 0, 0)) return forget(tid), true;
        return false;
    }
    forget(tid);
    proc_read(tid, "status", status, sizeof status);
    if (proc_field(status, "PPid") == getpid() && proc_field(status, "Tgid") == tid) return false;
    return !waitid(P_PID, tid, &end, WEXITED | WNOHANG | WAIT_FLAGS);
}

/* An exec waits until the process's other threads are reaped, and PTRACE_SEIZE waits for an exec. So with one
 * thread seized, seizing a second would hang both the tracer and the target. */
void tracees_unblock_seize(void) {
    if (!own.is_seizing) return;
    EACH_TRACEE(tracee) reap(tracee->tid);
    while (reap(0)) {}
}

static bool is_awaited(const struct tracee *tracee) {
    return tracee->is_interrupted || tracee->follow == FOLLOW_ARMED || (tracee->follow && restart_needs_tracer(tracee));
}

void tracees_tend(void) {
    task_enter();
    while (reap(0)) {}
    EACH_TRACEE(tracee) {
        if (!is_awaited(tracee) || tracee->is_stopped) continue;
        reap(tracee->tid);
        if (!tracee->tid) continue;
        /* Another thread's exec takes a first thread away with no word to its tracer. */
        if (waitid(P_PID, tracee->tid, &(siginfo_t){0}, WEXITED | WSTOPPED | WNOHANG | WNOWAIT | WAIT_FLAGS))
            forget(tracee->tid);
        else if (tracee->follow && tracee->deadline_ns && now_ns() >= tracee->deadline_ns && !tracee->is_interrupted)
            tracee_interrupt(tracee);
    }
    task_leave();
}

pid_t tracees_give_up_one(void) {
    EACH_TRACEE(tracee) {
        if (!tracee->follow || tracee->call.result < 0 || tracee->timeout_ns == 1) continue;
        tracee->timeout_ns = tracee->deadline_ns = 1;
        return tracee->tid;
    }
    return 0;
}

/* A thread inside a call is left there: its next stop is that call's exit, from which the kernel can let it go. */
bool tracees_wind_down(void) {
    bool must_stay = false;
    EACH_TRACEE(tracee) {
        if (tracee->is_stopped) tracee_release(tracee);
        else if (!tracee->in_call && !tracee->follow && !tracee->is_interrupted) tracee_interrupt(tracee);
    }
    for (struct tracee *tracee; (tracee = tracee_next(0, false));) tracee_release(tracee);
    tracees_tend();
    EACH_TRACEE(tracee) must_stay |= is_awaited(tracee) || !tracee->in_call;
    return must_stay;
}
