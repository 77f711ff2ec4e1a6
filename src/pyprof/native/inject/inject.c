#include "inject/inject.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/proc.h"
#include "sampler/poller.h"

#define STOP_PATIENCE_NS (500 * MS)
#define PAUSE_NS (100 * US)
#define STUB_MARGIN_BYTES 16

static void add_region(void *context, const struct region *region) {
    struct injector *injector = context;
    if (!region->executable) return;
    struct mapping mapping = shelf_map(&injector->shelf, injector->pid, region);
    space_map(&injector->space, mapping);
    image_release(mapping.image);
}

static const struct mapping *exporter(const struct injector *injector, const char *name, const struct image *not,
                                      Elf64_Sym *symbol) {
    for (const struct mapping *each = injector->space.items; each < injector->space.items + injector->space.count; each++)
        if (each->image && each->image != not && elf_exported(&each->image->elf, name, symbol)) return each;
    return NULL;
}

void pyprof_injector_find(struct injector *injector, const char *name, struct definition *definition) {
    Elf64_Sym symbol;
    const struct mapping *found = exporter(injector, "gnu_get_libc_version", NULL, &symbol);
    if (found && !elf_exported(&found->image->elf, name, &symbol)) found = exporter(injector, name, NULL, &symbol);
    *definition = (struct definition){0};
    if (!found) return;
    const struct elf *elf = &found->image->elf;
    *definition = (struct definition){found->bias + symbol.st_value, found->bias + elf->header.e_entry, elf->build_id_size, {0}};
    memcpy(definition->build_id, elf->build_id, sizeof definition->build_id);
}

/* The last page of a file's code is mapped whole, and nothing refers to what follows the code in it. Writing
 * there gives the process a copy of its own, as a debugger's breakpoint does. */
static bool place_stub(struct injector *injector, bool in_libc) {
    struct stub stub = arch_stub();
    for (const struct mapping *each = injector->space.items; each < injector->space.items + injector->space.count; each++) {
        const struct elf *elf = each->image ? &each->image->elf : NULL;
        if (!elf || (each->image == injector->libc) != in_libc || *each->image->path != '/') continue;
        uint64_t at = (each->end - stub.size) & -16ull, used_end = 0;
        for (const Elf64_Phdr *segment = elf->segments; segment < elf->segments + elf->segment_count; segment++)
            if (segment->p_type == PT_LOAD && each->bias + segment->p_vaddr < each->end)
                used_end = MAX(used_end, each->bias + segment->p_vaddr + segment->p_memsz);
        if (used_end > each->start && used_end + STUB_MARGIN_BYTES <= at &&
            pwrite(injector->memory, stub.bytes, stub.size, (off_t)at) == (ssize_t)stub.size)
            return (injector->stub = at);
    }
    return false;
}

static int prepare(struct injector *injector) {
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/mem", injector->pid);
    if (!arch_stub().bytes) return ENOSYS;
    if ((injector->memory = open(path, O_RDWR | O_CLOEXEC)) < 0) return errno;
    regions_read(injector->pid, add_region, injector);
    Elf64_Sym symbol;
    const struct mapping *libc = exporter(injector, "gnu_get_libc_version", NULL, &symbol);
    if (!libc || !elf_exported(&libc->image->elf, "__errno_location", &symbol)) return ENOEXEC;
    injector->libc = libc->image;
    injector->errno_location = libc->bias + symbol.st_value;
    const struct mapping *allocator = exporter(injector, "posix_memalign", libc->image, &symbol);
    injector->allocator = allocator ? allocator->image : libc->image;
    return place_stub(injector, true) || place_stub(injector, false) ? 0 : ENOSPC;
}

struct injector *pyprof_injector_new(pid_t pid) {
    struct injector *injector = NEW(struct injector);
    *injector = (struct injector){.pid = pid, .memory = -1, .shelf.lock = PTHREAD_MUTEX_INITIALIZER};
    int error = prepare(injector);
    if (!error) return injector;
    pyprof_injector_free(injector);
    errno = error;
    return NULL;
}

void pyprof_injector_free(struct injector *injector) {
    if (injector->memory >= 0) close(injector->memory);
    space_clear(&injector->space);
    unwinder_free(&injector->unwinder);
    shelf_free(&injector->shelf);
    free(injector->threads.items);
    free(injector);
}

uint64_t pyprof_injector_job(const struct injector *injector) { return injector->stub + arch_stub().job_at; }

struct visit {
    struct injector *injector;
    pid_t tid;
    const struct call *call; /* NULL to read a filter */
    uint64_t filter_index, *filter;
    int error; /* EAGAIN: try another thread, or later */
    int filter_size;
};

static bool has_stub(const struct injector *injector) {
    struct stub stub = arch_stub();
    uint8_t there[512];
    return pread(injector->memory, there, stub.size, (off_t)injector->stub) == (ssize_t)stub.size &&
           !memcmp(there, stub.bytes, stub.size);
}

static uint64_t handled_signals(pid_t tid) {
    char status[STATUS_BYTES];
    proc_read(tid, "status", status, sizeof status);
    return signal_set(status, "\nSigCgt:") & ~signal_set(status, "\nSigBlk:");
}

static int while_stopped(struct visit *visit, bool is_for_signal) {
    struct injector *injector = visit->injector;
    struct user_regs_struct saved;
    struct iovec whole = {&saved, sizeof saved};
    if (ptrace(PTRACE_GETREGSET, visit->tid, NT_PRSTATUS, &whole) || whole.iov_len != sizeof saved) return EAGAIN;
    struct registers registers = {0};
    uint32_t code = 0;
    uint64_t arguments[3];
    arch_from_ptrace(&registers, &saved);
    arch_call_arguments(&saved, arguments);
    remote_read(visit->tid, registers.pc - sizeof code, &code, sizeof code);
    struct system_call call = arch_system_call(&saved, code);
    if (call.result == -EINTR && fails_when_stopped(call.number) && arch_restart_call(&saved))
        registers_store(visit->tid, &saved);
    if (is_for_signal) return EAGAIN;
    if (!visit->call) {
        visit->filter_size = (int)ptrace(PTRACE_SECCOMP_GET_FILTER, visit->tid, visit->filter_index, visit->filter);
        return visit->filter_size < 0 ? errno : 0;
    }
    if (!has_stub(injector)) return ESRCH;
    bool is_diverted = is_safe_point(injector, &saved, call, arguments) &&
                       arch_divert(injector, visit->call, handled_signals(visit->tid), &saved) &&
                       registers_store(visit->tid, &saved);
    return is_diverted ? 0 : EAGAIN;
}

/* On a thread of its own, since only the tracer's end lets go of a thread that never stops. */
static void *stop_and_visit(void *context) {
    struct visit *visit = context;
    if (ptrace(PTRACE_SEIZE, visit->tid, 0, 0)) return visit->error = errno == EPERM ? EPERM : EAGAIN, NULL;
    ptrace(PTRACE_INTERRUPT, visit->tid, 0, 0);
    siginfo_t stop = {0};
    for (uint64_t began_ns = now_ns(); now_ns() - began_ns < STOP_PATIENCE_NS; usleep(20))
        if (waitid(P_PID, visit->tid, &stop, WSTOPPED | WNOHANG | WNOWAIT | __WALL | __WNOTHREAD) || stop.si_pid) break;
    if (!stop.si_pid) return NULL;
    bool is_for_signal = !(stop.si_status >> 8);
    if (is_for_signal || (stop.si_status & 0xff) == SIGTRAP) visit->error = while_stopped(visit, is_for_signal);
    ptrace(PTRACE_DETACH, visit->tid, 0, is_for_signal ? stop.si_status : 0);
    return NULL;
}

static void add_thread(void *injector, pid_t tid) { PUSH(&((struct injector *)injector)->threads, tid); }

static int visit_some_thread(struct visit *visit, uint64_t patience_ns) {
    struct injector *injector = visit->injector;
    char tasks[64];
    snprintf(tasks, sizeof tasks, "/proc/%d/task", injector->pid);
    int failure = ETIMEDOUT;
    uint64_t began_ns = now_ns();
    for (unsigned round = 0; now_ns() - began_ns < patience_ns; round++) {
        injector->threads.count = 0;
        proc_list(tasks, add_thread, injector);
        if (!has_stub(injector)) return ESRCH;
        for (size_t i = 0; i < injector->threads.count && now_ns() - began_ns < patience_ns; i++) {
            pthread_t thread;
            visit->tid = injector->threads.items[i];
            visit->error = EAGAIN;
            if (!may_stop(injector->pid, visit->tid, round)) continue;
            if (pthread_create(&thread, NULL, stop_and_visit, visit)) return ENOMEM;
            pthread_join(thread, NULL);
            if (visit->error != EAGAIN && visit->error != EPERM) return visit->error;
            failure = visit->error == EPERM ? EPERM : ETIMEDOUT; /* an ending thread refuses too */
        }
        nanosleep(&(struct timespec){0, MIN(round / 16 + 1, 20) * PAUSE_NS}, NULL);
    }
    return failure;
}

int pyprof_injector_call(struct injector *injector, const struct call *call, uint64_t patience_ns) {
    return visit_some_thread(&(struct visit){.injector = injector, .call = call}, patience_ns);
}

int pyprof_injector_filter(struct injector *injector, uint64_t index, uint64_t instructions[4096]) {
    struct visit visit = {.injector = injector, .filter_index = index, .filter = instructions};
    int error = visit_some_thread(&visit, SECOND);
    return error ? -error : visit.filter_size;
}
