#include "inject/inject.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/ptrace.h>
#include <unistd.h>

#include "base/proc.h"
#include "base/table.h"

#define STOP_PATIENCE_NS (500 * MS)
#define PAUSE_NS (100 * US)
/* Before a thread is used of which it is not known whether its call has a timeout. */
#define LAST_RESORT_NS (200 * MS)
#define STUB_MARGIN_BYTES 16

static void add_region(void *context, const struct region *region) {
    struct injector *injector = context;
    if (!region->executable) return;
    struct mapping mapping = image_cache_map(&injector->image_cache, injector->pid, region);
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
    *injector = (struct injector){.pid = pid, .memory = -1, .image_cache.lock = PTHREAD_MUTEX_INITIALIZER};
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
    image_cache_free(&injector->image_cache);
    free(injector->threads.items);
    free(injector);
}

uint64_t pyprof_injector_job(const struct injector *injector) { return injector->stub + arch_stub().job_at; }

struct visit {
    struct injector *injector;
    const struct call *call; /* NULL to read a filter */
    uint64_t patience_ns, filter_index, *filter;
    struct table sleepers; /* by thread */
    int error, filter_size;
};

static bool has_stub(const struct injector *injector) {
    struct stub stub = arch_stub();
    uint8_t there[1024];
    return pread(injector->memory, there, stub.size, (off_t)injector->stub) == (ssize_t)stub.size &&
           !memcmp(there, stub.bytes, stub.size);
}

/* These two return 0 or an errno. EAGAIN means: try another thread, or later. */
static int while_stopped(struct visit *visit, struct tracee *tracee) {
    struct injector *injector = visit->injector;
    if (tracee->kind != STOP_INTERRUPT || !tracee->has_registers || tracee->is_unfinished) return EAGAIN;
    if (!visit->call) {
        visit->filter_size = (int)ptrace(PTRACE_SECCOMP_GET_FILTER, tracee->tid, visit->filter_index, visit->filter);
        return visit->filter_size < 0 ? errno : 0;
    }
    if (!has_stub(injector)) return ESRCH;
    bool is_diverted = is_safe_point(injector, tracee) &&
                       arch_divert(injector, visit->call, signals_handled(tracee->tid), tracee) &&
                       tracee_store(tracee);
    return is_diverted ? 0 : EAGAIN;
}

static int stop_and_visit(struct visit *visit, pid_t tid, const struct sleeper *sleeper) {
    int error = tracee_seize(tid, sleeper, false);
    if (error) return error == EPERM ? EPERM : EAGAIN;
    for (uint64_t began_ns = now_ns(); tracee_find(tid) && now_ns() - began_ns < STOP_PATIENCE_NS; usleep(20)) {
        struct tracee *tracee = tracee_next(tid, false);
        if (!tracee) {
            tracees_tend();
            continue;
        }
        error = while_stopped(visit, tracee);
        tracee_release(tracee);
        return error;
    }
    return EAGAIN;
}

/* In the first round only those that sleep, which are the likeliest to be at a safe point. */
static const struct sleeper *may_stop(struct visit *visit, pid_t tid, unsigned round, uint64_t waited_ns) {
    struct sleeper *sleeper = table_find(&visit->sleepers, tid, 0);
    if (!sleeper) table_keep(&visit->sleepers, tid, 0, sleeper = NEW(struct sleeper));
    if (tracee_find(tid)) return NULL;
    sleeper_look(sleeper, tid);
    if (sleeper->verdict == STOP_MAY_RESTART_TIMEOUT) return waited_ns >= LAST_RESORT_NS ? sleeper : NULL;
    return sleeper->verdict == STOP_IS_HARMLESS && (round || sleeper->call.number >= 0) ? sleeper : NULL;
}

static void add_thread(void *injector, pid_t tid) { PUSH(&((struct injector *)injector)->threads, tid); }

static int visit_in_turn(struct visit *visit) {
    struct injector *injector = visit->injector;
    char tasks[64];
    snprintf(tasks, sizeof tasks, "/proc/%d/task", injector->pid);
    int failure = ETIMEDOUT;
    uint64_t began_ns = now_ns();
    for (unsigned round = 0; now_ns() - began_ns < visit->patience_ns; round++) {
        injector->threads.count = 0;
        proc_list(tasks, add_thread, injector);
        if (!has_stub(injector)) return ESRCH;
        for (size_t i = 0; i < injector->threads.count && now_ns() - began_ns < visit->patience_ns; i++) {
            const struct sleeper *sleeper = may_stop(visit, injector->threads.items[i], round, now_ns() - began_ns);
            if (!sleeper) continue;
            int error = stop_and_visit(visit, injector->threads.items[i], sleeper);
            if (error != EAGAIN && error != EPERM) return error;
            failure = error == EPERM ? EPERM : ETIMEDOUT; /* an ending thread refuses too */
        }
        /* Those that were slow to stop, or whose calls are followed. */
        for (struct tracee *tracee; (tracee = tracee_next(0, false));) tracee_release(tracee);
        tracees_tend();
        nanosleep(&(struct timespec){0, MIN(round / 16 + 1, 20) * PAUSE_NS}, NULL);
    }
    return failure;
}

static void run(void *context) {
    struct visit *visit = context;
    visit->error = visit_in_turn(visit);
    table_clear(&visit->sleepers, free);
}

static int visit_some_thread(struct visit *visit) {
    struct tracer_task *task = tracer_task_start("pyprof-attach", run, visit);
    if (!task) return ENOMEM;
    tracer_task_join(task);
    return visit->error;
}

int pyprof_injector_call(struct injector *injector, const struct call *call, uint64_t patience_ns) {
    return visit_some_thread(&(struct visit){injector, call, .patience_ns = patience_ns});
}

int pyprof_injector_filter(struct injector *injector, uint64_t index, uint64_t instructions[4096]) {
    struct visit visit = {injector, .patience_ns = SECOND, .filter_index = index, .filter = instructions};
    int error = visit_some_thread(&visit);
    return error ? -error : visit.filter_size;
}
