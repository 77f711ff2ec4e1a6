/* Starts a process's timers where that is safe, and ends them. timer.h has the rules. */
#include <stdio.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "agent/timer/timer.h"
#include "walk/span_owner.h"

#define PATIENCE_NS SECOND
#define LEAST_PENDING_SIGNALS 1024 /* each timer counts against that limit */

struct timer_state timer;

static _Atomic int threads_at_work;
static bool has_ended; /* unlike the timers, this outlasts a fork */

bool timer_enter_handler(void) {
    threads_at_work++;
    if (timer.is_running) return true;
    threads_at_work--;
    return false;
}

bool timer_enter(void) {
    if (!agent.is_whole || !timer_enter_handler()) return false;
    if (getpid() == timer.pid) return true;
    timer_leave();
    return false;
}

void timer_leave(void) { threads_at_work--; }

void timer_await_others(void) {
    for (uint64_t began_ns = now_ns(); threads_at_work > 0 && now_ns() - began_ns < PATIENCE_NS;)
        syscall(SYS_ppoll, NULL, 0, &(struct timespec){0, 50 * US}, NULL, 0);
}

void timer_end(enum timer_end why) {
    if (!timer.is_running) return;
    KEEP_ERRNO;
    if (!timer_enter()) return;
    has_ended = true;
    timer.is_running = false;
    atomic_compare_exchange_strong(&timer.header->end, &(uint32_t){TIMER_END_NONE}, why);
    threads_delete_timers();
    thread_drop_own_signal_stack();
    timer_leave();
    /* The handler waits for nobody: only a hook has something that must not happen before the others are out. */
    if (why == TIMER_END_SECCOMP || why == TIMER_END_SIGNAL) timer_await_others();
}

/* These make their system calls themselves, so no hook would see Go install a filter. And io_uring_enter is the one
 * call in which the kernel raises the signal before the call is over. */
static enum timer_end objection_to(const struct object *object) {
    if (symbol_defined(object, "crosscall2") || symbol_defined(object, "_cgo_topofstack")) return TIMER_END_GO;
    if (symbol_defined(object, "io_uring_queue_init")) return TIMER_END_IO_URING;
    const struct elf *elf = &object->image.elf;
    for (const Elf64_Phdr *segment = elf->segments; segment < elf->segments + elf->segment_count; segment++) {
        char notes[512];
        size_t size = MIN(segment->p_filesz, sizeof notes);
        size = segment->p_type == PT_NOTE ? elf_read(elf, segment->p_vaddr, notes, size) : 0;
        if (memmem(notes, size, "\4\0\0\0Go\0", 8)) return TIMER_END_GO; /* the type and name of its build id */
    }
    return TIMER_END_NONE;
}

static bool is_at_least(int resource, rlim_t least) {
    struct rlimit limit;
    return !getrlimit(resource, &limit) && limit.rlim_cur >= least;
}

static bool is_safe_program(void) {
    /* The walker reads the clock. A sanitizer's or libfaketime's function for that may take a lock. */
    if (library_at(clock_gettime) != library_at(library_symbol(NULL, "gnu_get_libc_version"))) return false;
    for (const struct object *object = objects; object; object = object->next)
        if (objection_to(object) || strstr(object->library.path, "/vgpreload_")) return false;
    return true;
}

static bool is_safe_process(void) {
    uint64_t blocked;
    /* pyprof has tried the timer's calls under its own filters only. */
    return seccomp_allows_agent() && agent_number("filters", 0) == agent_number("timer.filters", 0) &&
           !syscall(SYS_rt_sigprocmask, SIG_BLOCK, NULL, &blocked, sizeof blocked) &&
           !(blocked & SIGNAL_BIT(TIMER_SIGNAL)) && is_at_least(RLIMIT_SIGPENDING, LEAST_PENDING_SIGNALS) &&
           is_at_least(RLIMIT_AS, RLIM_INFINITY) && is_at_least(RLIMIT_DATA, RLIM_INFINITY);
}

struct status {
    long tracer;
    uint64_t ignored, handled;
};

static void take_status_line(const char *line, void *context) {
    struct status *status = context;
    if (!strncmp(line, "TracerPid:", 10)) status->tracer = strtol(line + 10, NULL, 10);
    if (!strncmp(line, "SigIgn:", 7)) status->ignored = strtoull(line + 7, NULL, 16);
    if (!strncmp(line, "SigCgt:", 7)) status->handled = strtoull(line + 7, NULL, 16);
}

static void take_tracers_name(const char *name, void *is_ours) { *(bool *)is_ours = !strncmp(name, "pyprof-", 7); }

/* A tracer is told of every signal. pyprof's own may be taking a sample just now. */
static bool is_foreign_tracer(long tracer) {
    char path[48];
    bool is_ours = false;
    if (!tracer) return false;
    snprintf(path, sizeof path, "/proc/%ld/comm", tracer);
    each_line(path, take_tracers_name, &is_ours);
    return !is_ours;
}

extern void *__libc_stack_end;

static void start(void) {
    KEEP_ERRNO;
    bool is_forked = agent.beginning == BEGAN_BY_FORK;
    timer.is_running = false;
    threads_at_work = 0;
    if (is_forked) threads_forget_others(), capture_forget(), relay_forget_senders();
    if (has_ended || timer.is_pointer_taken || agent.beginning == BEGAN_BY_ATTACH || (is_forked && !timed_thread))
        return;

    has_ended = true;
    timer.interval_ns = agent_number("timer", 0);
    timer.has_perf = agent_setting("timer.perf");
    if (!is_safe_process() || (!is_forked && (!is_safe_program() || !threads_prepare()))) return;
    struct status status = {0};
    each_line("/proc/self/status", take_status_line, &status);
    actions_begin(status.ignored, status.handled);
    if (!is_forked && !agent_setting("asked")) python_consider_program();
    timer.pid = getpid();
    struct timed_thread *thread = is_forked ? timed_thread : thread_reserve();
    if (!thread || !ring_share()) return;
    timer_hooks_bind();
    actions_bind();
    waits_bind();
    libc_threads_bind();
    has_ended = false;
    timer.is_running = true;
    uint64_t stack_top = is_forked ? thread->stack_top : (uint64_t)__libc_stack_end;
    if (is_foreign_tracer(status.tracer)) timer_end(TIMER_END_TRACED);
    else if (actions_objection() == TIMER_END_BARE_HANDLER) timer_end(TIMER_END_BARE_HANDLER);
    else if ((!is_forked && !handler_install()) || !thread_begin(thread, stack_top)) timer_end(TIMER_END_NO_ROOM);
}

/* Before glibc 2.34, libpthread installs its handler as it starts, which may be after the agent has. */
__attribute__((constructor)) static void after_libpthread(void) {
    KEEP_ERRNO;
    if (!timer_enter()) return;
    handler_install();
    timer_leave();
}

/* The core never frees its record of a library. */
static const struct library *_Atomic interpreters[MAX_RUNTIMES];

bool is_interpreter_at(const void *address) {
    for (size_t i = 0; i < MAX_RUNTIMES && interpreters[i]; i++)
        if ((uint64_t)address - interpreters[i]->start < interpreters[i]->end - interpreters[i]->start) return true;
    return false;
}

static void note_interpreter(const struct library *library) {
    size_t at = 0;
    while (at < MAX_RUNTIMES - 1 && interpreters[at] && interpreters[at] != library)
        at++;
    interpreters[at] = library;
}

static void loaded(const struct library *library) {
    const struct object *object = (const struct object *)library;
    const struct python_build *build = &object->image.python;
    enum timer_end objection = object->is_initial ? TIMER_END_NONE : objection_to(object);
    if (objection) timer_end(objection);
    if (object->image.is_interpreter) note_interpreter(library);
    void *guide = library_symbol(library, OWNER_GUIDE_SYMBOL);
    if (guide) timer.python.owner_guide = (uint64_t)guide;
    /* The core calls the older versions foreign, since its other features cannot serve them. */
    bool is_walked = build->kind == PYTHON_WALKED || (build->layout.has_frame_objects && build->runtime);
    size_t count = timer.python.count;
    if (!is_walked || count == MAX_RUNTIMES) return;
    timer.python.runtimes[count] = (struct python_runtime){library->bias + build->runtime, &build->layout};
    __atomic_store_n(&timer.python.count, count + 1, __ATOMIC_RELEASE);
}

FEATURE(timer, .start = start, .loaded = loaded);
