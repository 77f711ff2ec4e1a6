/* Tells the BPF program about threads and code objects, from samples that it handed over and that came out well. The
 * event loop's thread, but for the making and freeing of a lesson. */
#include <unistd.h>

#include "sampler/bpf/bpf.h"
#include "sampler/bpf/kernel.h"
#include "sampler/perf/perf.h"
#include "walk/span_owner.h"

/* Past either, all code is forgotten, and what still runs is taught again. */
#define MAX_CODES 16384
#define MAX_CODE_BYTES (4u << 20)
/* One failure is a frame that was half built. */
#define FAILURES_BORNE 1
/* A thread whose stack ends here and there has many, as Go's do, and the program would copy too much or too little. */
#define STACK_MOVES_BORNE 3
/* The unwinder may look a little past the outermost frame. */
#define STACK_SLACK_BYTES 128
#define ALL_BITS UINT64_MAX

struct taught_thread {
    uint64_t kernel_id; /* 0 until it is known */
    uint64_t first_seen_ns;
    uint64_t space_serial; /* what follows is about that program */
    struct thread_entry entry;
    bool is_in_map, has_run_python;
    unsigned failures, stack_moves, samples_without_state;
    uint64_t stack_end, owner_guide;
};

/* From 3.12 each call of the interpreter loop adds a frame that the walker leaves out. */
static size_t chain_length(const struct python_walker *walker) {
    const struct python_frame *frames = walker->frames.items;
    size_t length = walker->frames.count;
    for (size_t i = 0; i < walker->frames.count && frames->code->minor >= 12; i++)
        length += !i || frames[i].anchor != frames[i - 1].anchor;
    return length;
}

struct lesson *lesson_new(struct python_walker *walker, const struct python_process *process, pid_t tid) {
    const struct python_thread *thread = python_thread_of(walker, process, tid);
    size_t count = thread->count == 1 && walker->frames.count ? walker->distinct.count : 0;
    struct lesson *lesson = must(malloc(sizeof *lesson + count * sizeof *lesson->codes));
    *lesson = (struct lesson){thread->count, thread->states[0], python_thread_is_settled(thread), chain_length(walker),
                              count};
    for (size_t i = 0; i < count; i++) {
        lesson->codes[i] = python_distinct_code(walker, i);
        code_hold(lesson->codes[i].code);
    }
    return lesson;
}

void lesson_free(struct lesson *lesson) {
    for (size_t i = 0; lesson && i < lesson->code_count; i++)
        code_release(lesson->codes[i].code);
    free(lesson);
}

/* The slot of the program for a layout, which is loaded when it is first needed; or 0. */
static uint32_t program_for(struct bpf *bpf, const struct python_layout *layout) {
    uint32_t slot = SAMPLE_PROGRAM + 1;
    while (slot < MAX_PROGRAMS && bpf->layouts[slot] && bpf->layouts[slot] != layout)
        slot++;
    if (slot == MAX_PROGRAMS) return 0;
    if (!bpf->layouts[slot]) {
        struct maps *maps = &bpf->maps;
        if (maps->codes < 0)
            maps->codes =
                map_create(BPF_MAP_TYPE_HASH, sizeof(struct code_key), sizeof(struct code_entry), MAX_CODES, 0);
        int program = load_frames_program(maps, bpf->layouts[slot] = layout);
        if (program < 0 || !map_update(maps->programs, &slot, &program)) bpf->refused_layouts |= 1u << slot;
        if (program >= 0) close(program);
    }
    return bpf->refused_layouts >> slot & 1 ? 0 : slot;
}

/* Snapshots that are on their way still name the former codes. */
static void forget_codes(struct bpf *bpf) {
    const struct table *taught = &bpf->taught_codes;
    for (size_t i = 0; i < taught->capacity; i++)
        if (taught->slots[i].value)
            map_delete(bpf->maps.codes, &(struct code_key){taught->slots[i].a, taught->slots[i].b});
    table_clear(&bpf->taught_codes, NULL);
    table_clear(&bpf->former_codes, code_release);
    bpf->former_codes = bpf->codes;
    bpf->codes = (struct table){0};
    bpf->code_bytes = 0;
}

/* Equal code has one id, in whichever process. */
static void teach_code(struct bpf *bpf, const struct python_layout *layout, struct code_key key,
                       struct python_code *code) {
    struct code_entry entry = {hash_mix(code->identity ^ code->bytecode_size) | 1, fingerprint_of(code, layout), {{0}}};
    for (int which = 0; which < CODE_NAMES; which++) {
        entry.endings[which].address = code->endings[which].address;
        entry.endings[which].size = code->endings[which].size;
    }
    uint64_t hash = hash_bytes(0, &entry, sizeof entry) | 1;
    if (table_get(&bpf->taught_codes, key.space_serial, key.address) == hash) return;
    if (!table_get(&bpf->codes, entry.id, 0)) {
        table_keep(&bpf->codes, entry.id, 0, code_hold(code));
        bpf->code_bytes += sizeof *code + (code_bytecode(code) - code->text) + code->bytecode_size;
    }
    if (map_update(bpf->maps.codes, &key, &entry)) table_put(&bpf->taught_codes, key.space_serial, key.address, hash);
}

/* The program knows a thread by the id that it has outside all PID namespaces, and perf events do not give that. But a
 * note that was left on a CPU while the thread had it can only be about that thread. */
static uint64_t find_kernel_id(const struct bpf *bpf, const struct taught_thread *taught, const struct thread *thread,
                               const struct sample *sample) {
    const struct bpf_cpu *cpu = table_find(&bpf->cpus_by_number, sample->slot / MAX_SOURCES, 0);
    bool has_left = thread->out_ns > thread->in_ns;
    if (!cpu || thread->in_ns > sample->taken_ns || (has_left && thread->out_ns < sample->taken_ns)) return 0;
    uint64_t from_ns = MAX(thread->in_ns, taught->first_seen_ns),
             until_ns = has_left ? thread->out_ns : sample->taken_ns;
    for (size_t age = 1; age <= MIN(cpu->note_count, NOTES_KEPT); age++) {
        const struct record *note = &cpu->notes[(cpu->note_count - age) % NOTES_KEPT];
        if (note->time_ns <= until_ns) return note->time_ns >= from_ns ? note->kernel_id : 0;
    }
    return 0;
}

/* The end of a whole stack is exact. Otherwise the copy had all that the unwinder could use. */
static void note_stack_end(struct taught_thread *taught, const struct unwinding *unwinding,
                           const struct sample *sample) {
    uint64_t start = sample->registers.value[REGISTER_SP], end = start + sample->stack.count;
    if (unwinding->whole_end) end = MIN(unwinding->whole_end + STACK_SLACK_BYTES, end);
    else if (start < taught->stack_end && taught->stack_end <= end) return;
    bool is_same = MAX(end, taught->stack_end) - MIN(end, taught->stack_end) < PAGE_BYTES;
    taught->stack_moves += !is_same && taught->stack_end;
    taught->stack_end = is_same ? MAX(end, taught->stack_end) : end;
}

/* A new interpreter goes to the head of the list, and the thread may enter it with a second state. */
static bool guard_interpreters(const struct python_runtime *runtime, pid_t tid, struct guard *guard) {
    uint64_t head = runtime->address + runtime->layout->runtime_interpreters;
    *guard = (struct guard){head, ALL_BITS, remote_word(tid, head)};
    return !guard->value || !remote_word(tid, guard->value + runtime->layout->interpreter_next);
}

/* A new thread state goes to the head of its list too. */
static bool describe_without_state(struct sampler *sampler, const struct thread *thread, struct thread_entry *entry) {
    struct python_process python = process_table_get(&sampler->process_table, thread->process->pid).python;
    if (python.count != 1 || !guard_interpreters(python.runtimes, thread->tid, &entry->guards[0])) return false;
    uint64_t interpreter = entry->guards[0].value, head = interpreter + python.runtimes->layout->interpreter_threads;
    if (interpreter) entry->guards[1] = (struct guard){head, ALL_BITS, remote_word(thread->tid, head)};
    return true;
}

static uint64_t owner_guide_of(struct sampler *sampler, const struct thread *thread) {
    return process_table_get(&sampler->process_table, thread->process->pid).python.owner_guide;
}

static bool describe_state(struct sampler *sampler, const struct thread *thread, const struct lesson *lesson,
                           struct thread_entry *entry) {
    struct bpf *bpf = sampler->bpf;
    const struct python_state *state = &lesson->state;
    uint64_t owner_guide = owner_guide_of(sampler, thread);
    const struct python_layout *layout = state->runtime.layout;
    if (!guard_interpreters(&state->runtime, thread->tid, &entry->guards[0])) return false;
    struct guard *guard = &entry->guards[1];
    /* The collector finds out whether it is this thread that collects garbage, */
    uint64_t flag =
        layout->has_frame_objects ? state->collecting : entry->guards[0].value + layout->interpreter_collecting;
    if (sampler->options.all_states && flag) *guard++ = (struct guard){flag, UINT32_MAX, 0};
    /* and which asynchronous span it works for. */
    if (owner_guide) *guard = (struct guard){owner_guide + offsetof(struct owner_guide, variable), ALL_BITS, 0};
    if (owner_guide && remote_word(thread->tid, guard->address)) return false;
    entry->subject.state = state->address;
    entry->subject.owner = state->owner;
    if (!(entry->subject.program = program_for(bpf, layout))) return false;
    if (bpf->taught_codes.count + lesson->code_count > MAX_CODES || bpf->code_bytes > MAX_CODE_BYTES) forget_codes(bpf);
    for (const struct code_at *at = lesson->codes; at < lesson->codes + lesson->code_count; at++)
        teach_code(bpf, layout, (struct code_key){entry->subject.space_serial, at->address}, at->code);
    return true;
}

static void withdraw(struct bpf *bpf, struct taught_thread *taught) {
    if (taught->is_in_map) map_delete(bpf->maps.threads, &taught->kernel_id);
    taught->is_in_map = false;
}

static void review_snapshot(struct bpf *bpf, struct taught_thread *taught, const struct unwinding *unwinding,
                            const struct sample *sample) {
    const struct subject *subject = (const void *)sample->snapshot.items;
    bool is_cut = unwinding->result == UNWOUND_OFF_STACK;
    taught->failures = unwinding->is_joined ? 0 : taught->failures + 1;
    taught->has_run_python |= !unwinding->is_joined && !subject->program;
    if (is_cut && taught->is_in_map) taught->stack_end = 0, taught->stack_moves++;
    if (is_cut || taught->failures > (subject->program ? FAILURES_BORNE : 0)) withdraw(bpf, taught);
}

/* In 3.11 and 3.12 the walker follows a chain through the C stack frames of the loops, and a snapshot has only one
 * stack. A fiber's outer loops are on another. */
static bool needs_another_stack(const struct sample *sample) {
    const struct lesson *lesson = sample->lesson;
    if (!lesson || !lesson->state_count || !lesson->state.runtime.layout->cframe_previous) return false;
    struct window stack = {sample->registers.value[REGISTER_SP], sample->stack.count, sample->stack.items};
    for (size_t i = 0; i < sample->python.count; i++)
        if (!window_at(&stack, sample->python.items[i].anchor, 1)) return true;
    return false;
}

static void review_handed_over(struct event_loop *loop, struct taught_thread *taught, const struct thread *thread,
                               const struct sample *sample) {
    struct bpf *bpf = loop->sampler->bpf;
    const struct lesson *lesson = sample->lesson;
    if (loop->unwinding.result == UNWOUND_OFF_STACK || !sample->stack.count || needs_another_stack(sample)) return;
    note_stack_end(taught, &loop->unwinding, sample);
    struct thread_entry entry = {.subject = {thread->process->pid, thread->tid, taught->space_serial, .state = 0},
                                 .stack_end = taught->stack_end};
    bool can_take = taught->stack_moves <= STACK_MOVES_BORNE;
    if (thread->process->python == PYTHON_WALKED) {
        if (!lesson || !loop->unwinding.stood_still) return;
        taught->has_run_python |= lesson->state_count;
        if (lesson->state_count == 1 && (!lesson->code_count || !lesson->is_settled)) return;
        /* A new thread has no state for its first moments. */
        if (!lesson->state_count && taught->samples_without_state++ < 2) return;
        can_take = can_take && (lesson->state_count == 1
                                    ? describe_state(loop->sampler, thread, lesson, &entry)
                                    : !taught->has_run_python && describe_without_state(loop->sampler, thread, &entry));
    }
    if (!can_take) return withdraw(bpf, taught);
    if (taught->is_in_map && !memcmp(&entry, &taught->entry, sizeof entry)) return;
    if (!taught->kernel_id) return;
    taught->entry = entry;
    taught->is_in_map = map_update(bpf->maps.threads, &taught->kernel_id, &entry);
}

void teach(struct event_loop *loop, const struct thread *thread, const struct sample *sample) {
    struct bpf *bpf = loop->sampler->bpf;
    if (!sample->has_program || !sample->has_registers) return;
    struct taught_thread *taught = table_find(&bpf->threads, thread->tid, 0);
    if (!taught) {
        table_keep(&bpf->threads, thread->tid, 0, taught = NEW(struct taught_thread));
        taught->first_seen_ns = sample->taken_ns;
    }
    if (taught->space_serial != thread->process->space_serial) {
        withdraw(bpf, taught);
        *taught = (struct taught_thread){taught->kernel_id, taught->first_seen_ns,
                                         .space_serial = thread->process->space_serial};
    }
    uint64_t owner_guide = owner_guide_of(loop->sampler, thread);
    if (owner_guide != taught->owner_guide) withdraw(bpf, taught); /* its entry lacks a guard */
    taught->owner_guide = owner_guide;
    if (sample->snapshot.count) {
        if (sample->reading != READ_NOTHING) review_snapshot(bpf, taught, &loop->unwinding, sample);
        return;
    }
    if (!taught->kernel_id) taught->kernel_id = find_kernel_id(bpf, taught, thread, sample);
    /* The program would only give up halfway, and make the collector late. */
    if (sample->lesson && sample->lesson->chain_length > MAX_COPIED_FRAMES) withdraw(bpf, taught);
    else if (loop->unwinding.is_joined) review_handed_over(loop, taught, thread, sample);
}

void teach_forget_thread(struct bpf *bpf, pid_t tid) {
    struct taught_thread *taught = (struct taught_thread *)table_remove(&bpf->threads, tid, 0);
    if (taught) withdraw(bpf, taught);
    free(taught);
}

void teach_free(struct bpf *bpf) {
    table_clear(&bpf->threads, free);
    table_clear(&bpf->taught_codes, NULL);
    table_clear(&bpf->codes, code_release);
    table_clear(&bpf->former_codes, code_release);
}
