/* Undoes what a stop has done to a system call. In a tracer task, while the thread is stopped.
 *
 * While a call is followed, the tracee's `registers` are those that the call first returned with, `call.result`
 * is how far it has got, and `step` is the call that the thread makes for the rest. A timeout is never changed
 * for that: when its time is up the step is interrupted, and the call gets the result that it would have had. */
#include <elf.h>
#include <errno.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>

#include "ptrace/internal.h"
#include "walk/memory.h"

/* Another thread may take the signal that cut a step. But one that fails with EINTR at once, so many times in a
 * row and with no signal to be seen, has some other cause. */
#define MOST_FRUITLESS_STEPS 1000
#define AT_ONCE_NS MS

static bool is_after_call_instruction(const struct tracee *tracee) {
    uint8_t code[4];
    size_t size = arch_call_instruction_bytes;
    return remote_read(tracee->tid, tracee->call.pc - size, code, size) && !memcmp(code, arch_call_instruction, size);
}

bool tracee_is_at_call(const struct tracee *tracee) {
    if (tracee->call.number < 0 || arch_keeps_first_argument) return tracee->call.number >= 0;
    uint8_t code[8]; /* before the pc and, for a call that the kernel will make again, at it */
    size_t size = arch_call_instruction_bytes;
    return remote_read(tracee->tid, tracee->call.pc - size, code, 2 * size) &&
           (!memcmp(code, arch_call_instruction, size) || !memcmp(code + size, arch_call_instruction, size));
}

static bool is_call_it_slept_in(const struct tracee *tracee) {
    const struct system_call *now = &tracee->call, *before = &tracee->asleep_in;
    return now->number == before->number && now->sp == before->sp && now->pc == before->pc &&
           !memcmp(now->arguments + 1, before->arguments + 1, sizeof now->arguments - sizeof *now->arguments);
}

static bool is_overdue(const struct tracee *tracee) { return tracee->deadline_ns && now_ns() >= tracee->deadline_ns; }

static void set_deadline(struct tracee *tracee, uint64_t began_ns) {
    bool is_timed = tracee->timeout_ns && tracee->timeout_ns != TIMEOUT_UNKNOWN;
    tracee->deadline_ns = is_timed ? began_ns + tracee->timeout_ns : 0;
}

/* Whether a short count is a stop's doing. An ignored signal may have been taken by another thread by now, so
 * a call that waits for all its work and cannot have timed out counts as cut even with none in sight. */
static bool was_cut(const struct tracee *tracee, bool was_interrupted) {
    if (is_overdue(tracee)) return false;
    if (was_interrupted || has_ignored_signal_pending(tracee->tid)) return true;
    return !tracee->timeout_ns && call_rule(tracee->call.number)->progress != PROGRESS_RING;
}

static void restart_in_place(struct tracee *tracee) {
    struct system_call again = tracee->call;
    if (tracee->is_shortened) {
        uint64_t *timeout_ms = &again.arguments[call_rule(again.number)->timeout_argument];
        *timeout_ms = (uint32_t)*timeout_ms - MIN((uint32_t)*timeout_ms, (now_ns() - tracee->began_ns) / MS);
    }
    bool is_shortened = tracee->is_shortened;
    arch_restart_call(&tracee->registers, &again);
    tracee_store(tracee);
    tracee->is_shortened = is_shortened;
}

/* A driver or a file system can fail any call with EINTR: tcdrain, fallocate on tmpfs, most on FUSE. Such a call has
 * done nothing, except for close, which has given up its descriptor. */
static bool is_worth_repeating(const struct tracee *tracee, bool was_interrupted) {
    long number = tracee->call.number;
    if (tracee->call.result != -EINTR || number < 0 || number == SYS_close || number == SYS_rt_sigreturn) return false;
    if (number == SYS_execve || number == SYS_execveat) return false; /* it would be traced, and lose privileges */
    return was_interrupted || has_ignored_signal_pending(tracee->tid);
}

/* False if the call is to be left as it is. */
static bool restore_first_argument(struct tracee *tracee, bool failed) {
    if (is_call_it_slept_in(tracee)) return tracee->call.arguments[0] = tracee->asleep_in.arguments[0], true;
    if (!is_after_call_instruction(tracee)) return false;
    enum recovered recovered = first_argument_recover(tracee);
    if (recovered == ARGUMENT_KNOWN) return true;
    if (recovered == ARGUMENT_NOT_NEEDED || is_signalled(tracee->tid)) return false;
    if (failed) tracee->harm = EINTR;
    else if (recovered == ARGUMENT_IN_DOUBT && remainder_of(tracee->tid, &tracee->call, &tracee->step)) tracee->harm = EAGAIN;
    return false;
}

void restart_examine(struct tracee *tracee, bool was_interrupted) {
    struct system_call *call = &tracee->call;
    const struct call_rule *rule = call_rule(call->number);
    bool at_exit = tracee->kind == STOP_EXIT, is_same = !at_exit && is_call_it_slept_in(tracee);
    bool failed = call->result == -EINTR || (at_exit && call->result == -ERESTARTNOHAND);
    /* The call would have ended so without pyprof, and a step must not be armed under the signal's handler. */
    bool is_for_program =
        tracee->kind == STOP_GROUP || (tracee->kind == STOP_SIGNAL && !is_ignored(tracee->tid, tracee->signal));
    tracee->is_shortened &= is_same && failed && !is_for_program;
    if (is_for_program) return;
    if (rule ? !failed && (call->result < 0 || !rule->progress) : !is_worth_repeating(tracee, was_interrupted)) return;
    if (!call->result && rule->progress != PROGRESS_RING) return;
    if (!arch_keeps_first_argument && !at_exit && !restore_first_argument(tracee, failed)) return;
    enum remainder remainder = failed ? REMAINDER_STEP : remainder_of(tracee->tid, call, &tracee->step);
    if (!remainder || !is_after_call_instruction(tracee)) return;
    /* It had only just begun, or it has no timeout, or that is shortened. connect's result may need mending. A
     * call outside the table may need longer than the time between two samples, and has none while it is followed. */
    if (failed && rule && !at_exit && call->number != SYS_connect) return restart_in_place(tracee);

    tracee->timeout_ns = call_timeout_ns(tracee->tid, call);
    set_deadline(tracee, at_exit ? tracee->began_ns : now_ns());
    if (failed) {
        call->result = -EINTR;
        tracee->step = *call;
    } else if (!was_cut(tracee, was_interrupted)) {
        return;
    }
    tracee->fruitless_steps = 0;
    tracee->is_unfinished = remainder == REMAINDER_STEP;
    bool is_disturbed = was_interrupted || (remainder == REMAINDER_LOST && has_ignored_signal_pending(tracee->tid));
    if (remainder == REMAINDER_LOST && is_disturbed && !is_signalled(tracee->tid)) tracee->harm = EAGAIN;
}

static bool is_cut_result(long result) { return result == -EINTR || is_restart_result(result); }

/* Whether the thread's call, which ends at `pc`, is one that a signal should have ended. It can be asked once. */
static bool take_missed_signal(struct tracee *tracee, uint64_t pc) {
    struct missed_signal missed = tracee->missed;
    tracee->missed.flag = 0;
    return tracee->call.sp == missed.sp && pc == missed.pc && signal_is_missed(&missed);
}

bool restart_forgo(struct tracee *tracee) {
    struct system_call *call = &tracee->call;
    if (!tracee->missed.flag) return false;
    uint64_t pc = tracee->missed.pc;
    bool is_cut = call->number >= 0 && call->pc == pc && is_cut_result(call->result);
    /* aarch64 has by now set the thread to make the call again. */
    bool is_wound_back = !arch_keeps_first_argument && call->pc + arch_call_instruction_bytes == pc;
    bool is_ours = tracee->has_registers && (tracee->kind == STOP_INTERRUPT || tracee->kind == STOP_EXIT);
    if (!take_missed_signal(tracee, pc) || !is_ours || !(is_cut || is_wound_back)) return false;
    arch_interrupt_call(&tracee->registers, pc);
    call->pc = pc;
    call->result = -EINTR;
    return tracee_store(tracee);
}

bool restart_needs_tracer(const struct tracee *tracee) {
    return tracee->call.result >= 0 || tracee->deadline_ns || tracee->call.number == SYS_connect;
}

void restart_prepare(struct tracee *tracee) {
    if (tracee->is_shortened) restart_in_place(tracee); /* again, for the time that it has been held */
    tracee->is_shortened = false;
    if (!tracee->is_unfinished) return;
    struct user_regs_struct armed = tracee->registers;
    arch_set_call(&armed, &tracee->step);
    ptrace(PTRACE_SETREGSET, tracee->tid, NT_PRSTATUS, &(struct iovec){&armed, sizeof armed});
    tracee->follow = FOLLOW_ARMED;
    tracee->is_unfinished = false;
}

static bool finish(struct tracee *tracee) {
    struct user_regs_struct now;
    if (!ptrace(PTRACE_GETREGSET, tracee->tid, NT_PRSTATUS, &(struct iovec){&now, sizeof now}))
        arch_keep_hidden_registers(&tracee->registers, &now);
    arch_set_result(&tracee->registers, tracee->call.result);
    tracee_store(tracee);
    tracee->follow = FOLLOW_NONE;
    tracee->deadline_ns = 0;
    tracee->was_followed = true;
    return true;
}

static long result_at_timeout(const struct tracee *tracee) {
    const struct system_call *call = &tracee->call;
    if (call->number == SYS_connect && open_file_of(tracee->tid, call->arguments[0]).is_unix) return -EAGAIN;
    return call_rule(call->number)->result_at_timeout;
}

/* True if there is another step to make. */
static bool take_result(struct tracee *tracee, long result, bool was_interrupted) {
    struct system_call *call = &tracee->call, *step = &tracee->step, unused;
    const struct call_rule *rule = call_rule(call->number);
    if (is_cut_result(result)) {
        if (call->result == -EINTR && take_missed_signal(tracee, call->pc)) return false;
        if (now_ns() - tracee->began_ns > AT_ONCE_NS) tracee->fruitless_steps = 0;
        if (is_overdue(tracee) && call->result < 0) call->result = result_at_timeout(tracee);
        else if (!is_overdue(tracee)) return was_interrupted || ++tracee->fruitless_steps < MOST_FRUITLESS_STEPS;
        return false;
    }
    step->result = result;
    tracee->fruitless_steps = 0;
    if (call->result < 0) call->result = call->number == SYS_connect && result == -EALREADY ? -EINPROGRESS : result;
    else if (result > 0) remainder_add(tracee->tid, call, step);
    if (!rule || result < 0 || (!result && rule->progress != PROGRESS_RING)) return false;
    if (remainder_of(tracee->tid, step, &unused) && !was_cut(tracee, was_interrupted)) return false;
    /* These have their whole timeout for each part that they wait for. */
    if (rule->is_output || rule->progress == PROGRESS_MESSAGES) set_deadline(tracee, now_ns());
    enum remainder remainder = is_overdue(tracee) ? REMAINDER_NONE : remainder_of(tracee->tid, call, step);
    if (remainder == REMAINDER_LOST) tracee->harm = EAGAIN;
    return remainder == REMAINDER_STEP;
}

bool restart_follow(struct tracee *tracee, bool was_interrupted) {
    struct user_regs_struct now;
    switch (tracee->kind) {
    case STOP_ENTRY:
        tracee->follow = FOLLOW_ENTERED;
        tracee->began_ns = now_ns();
        return false;
    case STOP_INTERRUPT: return false;
    case STOP_SIGNAL: /* one that the program hears of would have ended the call as it stands */
        tracee->fruitless_steps = 0;
        return !is_ignored(tracee->tid, tracee->signal) && finish(tracee);
    case STOP_GROUP: case STOP_EVENT: return finish(tracee);
    case STOP_EXIT: break;
    }
    if (ptrace(PTRACE_GETREGSET, tracee->tid, NT_PRSTATUS, &(struct iovec){&now, sizeof now})) return finish(tracee);
    if (!take_result(tracee, arch_call(&now).result, was_interrupted)) return finish(tracee);
    tracee->is_unfinished = true;
    return false;
}
