/* What the tracer does with one stopped thread. */
#include <elf.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <sys/ptrace.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "base/own_call.h"
#include "sampler/tracer.h"

#define FIRST_STACK_BYTES (32u << 10)
#define EPOLL_TIMEOUT_ARGUMENT 3

static bool move_registers(const struct tracee *tracee, int request, struct user_regs_struct *saved) {
    return !ptrace(request, tracee->tid, NT_PRSTATUS, &(struct iovec){saved, sizeof *saved});
}

static void post(struct tracer *tracer, const struct tracee *tracee, struct event event) {
    event.time_ns = event.time_ns ? event.time_ns : now_ns();
    event.pid = tracee->pid;
    event.tid = tracee->tid;
    if (tracee->tid != tracer->held) inbox_post_one(&tracer->sampler->inbox, event);
}

void tracee_sample(struct tracer *tracer, struct tracee *tracee, bool for_call) {
    struct user_regs_struct saved;
    if (tracee->tid == tracer->held || !move_registers(tracee, PTRACE_GETREGSET, &saved)) return;
    struct subject subject = roster_get(&tracer->sampler->roster, tracee->pid);
    struct sample *sample = NEW(struct sample);
    *sample = (struct sample){for_call ? tracee->entered_ns : now_ns(), .weight = tracee->samples,
                              .has_registers = true, .reading = READ_STOPPED, .for_call = for_call};
    tracee->samples = 0;
    arch_from_ptrace(&sample->registers, &saved);
    capture_stack(tracer->walker, tracee->tid, sample, MAX(subject.stack_bytes, FIRST_STACK_BYTES));
    if (subject.python.count) capture(tracer->walker, &subject, tracee->tid, sample);
    if (for_call) sample->file = file_of_call(tracee->tid, tracee->number, tracee->arguments);
    post(tracer, tracee, (struct event){.type = EVENT_SAMPLE, .sample = sample});
}

/* A traced thread is woken even by signals that it ignores. If a handler does run, EINTR stands. */
static bool restart(const struct tracee *tracee, long number) {
    struct user_regs_struct saved;
    return fails_when_stopped(number) && move_registers(tracee, PTRACE_GETREGSET, &saved) &&
           arch_restart_call(&saved) && move_registers(tracee, PTRACE_SETREGSET, &saved);
}

void tracee_interrupted(struct tracee *tracee) {
    struct user_regs_struct saved;
    struct registers registers = {0};
    uint32_t code = 0;
    if (!move_registers(tracee, PTRACE_GETREGSET, &saved)) return;
    arch_from_ptrace(&registers, &saved);
    remote_read(tracee->tid, registers.pc - sizeof code, &code, sizeof code);
    struct system_call call = arch_system_call(&saved, code);
    if (call.result == -EINTR) restart(tracee, call.number);
}

static void set_timeout(struct tracee *tracee, uint64_t timeout_ms, bool shortened) {
    struct user_regs_struct saved;
    tracee->shortened = shortened;
    if (!move_registers(tracee, PTRACE_GETREGSET, &saved)) return;
    arch_set_fourth_argument(&saved, timeout_ms);
    move_registers(tracee, PTRACE_SETREGSET, &saved);
}

static void go_on_waiting(struct tracee *tracee) {
    int timeout_ms = (int)tracee->arguments[EPOLL_TIMEOUT_ARGUMENT];
    bool is_epoll = tracee->number == SYS_epoll_pwait;
#ifdef SYS_epoll_wait
    is_epoll |= tracee->number == SYS_epoll_wait;
#endif
    if (is_epoll && timeout_ms > 0)
        set_timeout(tracee, timeout_ms - MIN((uint64_t)timeout_ms, (now_ns() - tracee->entered_ns) / MS), true);
}

/* The kernel withholds a program's privileges from a process whose tracer lacks them. */
static bool would_lose_privileges(const struct tracee *tracee) {
    char path[PATH_MAX] = {0}, seen_from_here[PATH_MAX + 64];
    struct stat status;
    if (tracee->number != SYS_execve || !geteuid()) return false;
    remote_read_some(tracee->tid, tracee->arguments[0], path, sizeof path - 1);
    snprintf(seen_from_here, sizeof seen_from_here, "/proc/%d/%s/%s", tracee->tid, path[0] == '/' ? "root" : "cwd",
             path);
    return !stat(seen_from_here, &status) &&
           (status.st_mode & (S_ISUID | S_ISGID) || getxattr(seen_from_here, "security.capability", NULL, 0) > 0);
}

static void leave(struct tracer *tracer, struct tracee *tracee, int64_t result) {
    post(tracer, tracee, (struct event){.type = EVENT_LEAVE, .traced = {.number = tracee->number, .values = {result}}});
}

static bool enter(struct tracer *tracer, struct tracee *tracee, const struct __ptrace_syscall_info *info) {
    bool was_restarting = tracee->restarting;
    tracee->in_call = true;
    tracee->restarting = false;
    if (was_restarting && (long)info->entry.nr == tracee->number && info->stack_pointer == tracee->stack_pointer)
        return go_on_waiting(tracee), true;
    if (was_restarting) leave(tracer, tracee, -EINTR);
    tracee->number = info->entry.nr;
    tracee->stack_pointer = info->stack_pointer;
    tracee->entered_ns = now_ns();
    memcpy(tracee->arguments, info->entry.args, sizeof tracee->arguments);
    if (is_own_call(tracee->number, tracee->arguments)) return true;
    post(tracer, tracee,
         (struct event){tracee->entered_ns, .type = EVENT_ENTER,
                        .traced = {.number = tracee->number, .values = {info->entry.args[0], info->entry.args[1]}}});
    if (!would_lose_privileges(tracee)) return true;
    announce(tracer->sampler,
             (struct event){now_ns(), .type = EVENT_TROUBLE, .pid = tracee->pid, .trouble = {TROUBLE_LET_GO, 0}});
    return false;
}

bool tracee_call(struct tracer *tracer, struct tracee *tracee) {
    struct __ptrace_syscall_info info;
    if (ptrace(PTRACE_GET_SYSCALL_INFO, tracee->tid, sizeof info, &info) <= 0) return true;
    if (info.op == PTRACE_SYSCALL_INFO_ENTRY) return enter(tracer, tracee, &info);
    tracee->in_call = false;
    if (tracee->shortened) set_timeout(tracee, tracee->arguments[EPOLL_TIMEOUT_ARGUMENT], false);
    if (info.exit.rval == -EINTR && (tracee->restarting = restart(tracee, tracee->number))) return true;
    if (now_ns() - tracee->entered_ns >= SLOW_CALL_NS && tracee->number != SYS_execve)
        tracee_sample(tracer, tracee, true);
    leave(tracer, tracee, info.exit.rval);
    return true;
}

void tracee_totals(struct tracer *tracer, struct tracee *tracee, bool quietly) {
    char name[64], text[1024];
    unsigned long minor, major, delayed_ns;
    if (!tracee->has_run && tracee->in_call) return;
    tracee->has_run = false;
    snprintf(name, sizeof name, "task/%d/stat", tracee->tid);
    const char *rest = proc_read(tracee->pid, name, text, sizeof text) ? strrchr(text, ')') : NULL;
    if (!rest || sscanf(rest, ") %*c %*d %*d %*d %*d %*d %*u %lu %*u %lu", &minor, &major) != 2) return;
    if (!proc_read(tracee->tid, "schedstat", text, sizeof text) || sscanf(text, "%*u %lu", &delayed_ns) != 1) return;
    struct event news[] = {{.tally = {TALLY_MINOR_FAULT, minor - MIN(tracee->minor_faults, minor), 0}},
                           {.tally = {TALLY_MAJOR_FAULT, major - MIN(tracee->major_faults, major), 0}},
                           {.tally = {TALLY_RUNNABLE, 0, delayed_ns - MIN(tracee->delayed_ns, delayed_ns)}}};
    for (struct event *event = news; !quietly && event < news + COUNT_OF(news); event++) {
        event->type = EVENT_TALLY;
        if (event->tally.count || event->tally.time_ns) post(tracer, tracee, *event);
    }
    tracee->minor_faults = minor;
    tracee->major_faults = major;
    tracee->delayed_ns = delayed_ns;
}
