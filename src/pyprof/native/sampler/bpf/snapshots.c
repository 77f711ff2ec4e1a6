/* Turns the BPF program's records into samples, and has the walker read their copies. The event loop's thread. */
#include "sampler/bpf/bpf.h"
#include "sampler/bpf/kernel.h"
#include "sampler/perf/perf.h"

/* A CPU gets a ring once it has a collector's. Until then, or if none is left, all its samples are handed over. */
static void give_rings(struct bpf *bpf, const struct perf *perf) {
    for (size_t i = 0; i < perf->collectors.count && bpf->cpus.count < bpf->ring_count; i++) {
        uint32_t number = perf->collectors.items[i]->cpu;
        if (!perf->collectors.items[i]->samples.page || table_get(&bpf->cpus_by_number, number, 0)) continue;
        struct bpf_cpu *cpu = NEW(struct bpf_cpu);
        cpu->collector = perf->collectors.items[i];
        cpu->ring = (void *)(bpf->rings + bpf->cpus.count * ring_stride(&bpf->maps));
        PUSH(&bpf->cpus, cpu);
        table_keep(&bpf->cpus_by_number, number, 0, cpu);
        map_update(bpf->maps.cpus, &number, &(struct cpu_state){.ring = bpf->cpus.count});
    }
}

static void post(struct sampler *sampler, struct collector *collector, const struct snapshot_record *record) {
    struct bpf *bpf = sampler->bpf;
    int cpu = collector->cpu;
    collector->last_snapshot_ns = record->record.time_ns;
    pthread_mutex_lock(&bpf->events_lock);
    uint64_t source = table_get(&bpf->sources, record->record.tag, cpu);
    pthread_mutex_unlock(&bpf->events_lock);
    const struct event_template *template = template_of(sampler->perf, source);
    if (!template) return;

    struct sample *sample = sample_new(template, cpu, source, record->record.time_ns, record->in_kernel);
    if (template->attributes.freq) sample->weight = record->period;
    const uint64_t *kernel_stack = (const uint64_t *)(record + 1);
    for (size_t i = 0; i < record->kernel_stack_bytes / 8; i++)
        if (kernel_stack[i] < PERF_CONTEXT_MAX) PUSH(&sample->kernel, kernel_stack[i]);
    struct user_regs_struct registers = {0};
    memcpy(&registers, record->registers, sizeof record->registers);
    arch_from_ptrace(&sample->registers, &registers);
    sample->has_registers = true;

    const uint8_t *stack = (const uint8_t *)kernel_stack + bpf->maps.kernel_stack_bytes;
    const uint8_t *python = stack + padded_to_words(record->stack_bytes);
    sample->sampled_size = record->stack_bytes;
    APPEND(&sample->stack, stack, sample->sampled_size);
    APPEND(&sample->snapshot, (const uint8_t *)&record->subject, sizeof record->subject);
    APPEND(&sample->snapshot, python, (size_t)((const uint8_t *)record + record->record.size - python));
    inbox_post_one(&sampler->inbox, (struct event){sample->taken_ns, .type = EVENT_SAMPLE, .pid = record->subject.pid,
                                                   .tid = record->subject.tid, .sample = sample});
}

void snapshots_post(struct sampler *sampler) {
    struct bpf *bpf = sampler->bpf;
    give_rings(bpf, sampler->perf);
    for (size_t i = 0; i < bpf->cpus.count; i++) {
        struct bpf_cpu *cpu = bpf->cpus.items[i];
        struct snapshot_ring *ring = cpu->ring;
        for (uint64_t head = __atomic_load_n(&ring->head, __ATOMIC_ACQUIRE); ring->tail < head;) {
            const struct record *record = (const void *)(ring->data + (ring->tail & (bpf->maps.ring_bytes - 1)));
            if (record->size == sizeof *record) cpu->notes[cpu->note_count++ % NOTES_KEPT] = *record;
            else post(sampler, cpu->collector, (const void *)record);
            __atomic_store_n(&ring->tail, ring->tail + record->size, __ATOMIC_RELEASE);
        }
    }
}

/* False if its code has been forgotten since. */
static bool add_frame(struct bpf *bpf, const struct python_layout *layout, const struct copied_frame *frame) {
    PUSH(&bpf->copies, ((struct window){frame->address, layout->frame_size, frame->bytes}));
    if (!frame->code_id) return true;
    struct python_code *code = table_find(&bpf->codes, frame->code_id, 0);
    if (!code && !(code = table_find(&bpf->former_codes, frame->code_id, 0))) return false;
    uint64_t address = load64(frame->bytes + layout->frame_code) & ~STACK_REFERENCE_TAGS;
    uint64_t bytecode = layout->has_frame_objects ? 0 : address + layout->code_bytecode;
    PUSH(&bpf->given, ((struct given_code){code, frame->bytecode ? frame->bytecode : bytecode}));
    /* In 3.11 the walker may look at a generator's instruction. */
    if (layout->frame_is_entry && frame->bytes[layout->frame_owner] == OWNED_BY_GENERATOR && code->has_bytecode)
        PUSH(&bpf->copies, ((struct window){bytecode, code->bytecode_size, code_bytecode(code)}));
    return true;
}

static enum python_result walk_copies(struct bpf *bpf, const struct subject *subject, const struct sample *sample) {
    const struct python_layout *layout = bpf->layouts[subject->program];
    const uint8_t *at = (const uint8_t *)(subject + 1), *end = sample->snapshot.items + sample->snapshot.count;
    bpf->copies.count = bpf->given.count = 0;
    PUSH(&bpf->copies, ((struct window){subject->state, copied_state_size(layout), at}));
    for (at += copied_state_size(layout); at < end; at += copied_frame_size(layout))
        if (!add_frame(bpf, layout, (const void *)at)) return WALK_FAILED;

    struct thread_copy snapshot = {bpf->copies.items, bpf->copies.count, 0, bpf->given.items, bpf->given.count};
    struct python_state state = {subject->state, {0, layout}, .owner = subject->owner};
    struct window stack = {sample->registers.value[REGISTER_SP], sample->stack.count, sample->stack.items};
    bpf->walker->memory.snapshot = &snapshot;
    bpf->walker->state = state;
    enum python_result result = python_walk_state(bpf->walker, &state, subject->tid, &stack, MAX_PYTHON_FRAMES);
    bpf->walker->memory.snapshot = NULL;
    return result;
}

void snapshot_walk(struct bpf *bpf, const struct thread *thread, struct sample *sample) {
    const struct subject *subject = (const void *)sample->snapshot.items;
    thread->process->bpf_samples++;
    if (subject->space_serial != thread->process->space_serial) return; /* what it was taught is from before an exec */
    sample->reading = READ_STOPPED;
    if (!subject->program) return;
    sample->python_result = walk_copies(bpf, subject, sample);
    keep_frames(bpf->walker, sample);
}
