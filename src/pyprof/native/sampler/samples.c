/* Checks that a sample's native stack and Python frames are of the same moment, unwinds it, and writes it. The
 * event loop's thread. */
#include <errno.h>

#include "sampler/bpf/bpf.h"
#include "sampler/compressed_sections.h"
#include "sampler/event_loop.h"
#include "sampler/timer/timer.h"
#include "walk/frame_objects.h"
#include "walk/jit.h"

/* From the timer's interrupt to the collector's taking the CPU is all kernel work: some microseconds on
 * hardware, and up to a hundred in a virtual machine on a busy host. */
#define PROMPT_NS (250 * US)
/* With nothing else to go by. A collector that is refused the CPU gets it much later than this. */
#define SURELY_PROMPT_NS (50 * US)

void dropped_add(struct event_loop *loop, pid_t pid, enum drop reason, uint64_t count) {
    struct process *process = table_find(&loop->processes, pid, 0);
    (process ? process->dropped : loop->lost)[reason] += count;
}

void dropped_report(struct event_loop *loop, pid_t pid, uint64_t *counts) {
    for (int reason = 0; reason < DROP_KINDS; reason++) {
        if (counts[reason])
            output_event(&loop->sampler->output,
                          (struct sampler_event){OUTPUT_DROPPED, pid, now_ns(), .dropped = {reason, counts[reason]}});
        counts[reason] = 0;
    }
}

bool is_duplicate(struct thread *thread, uint32_t slot, uint64_t source) {
    if (!source) return false;
    uint64_t counted = table_get(&thread->sources, slot, 0);
    if (!counted) table_put(&thread->sources, slot, 0, source);
    return counted && counted != source;
}

/* The event's time is the end of the reading, so the switches until then have been seen. */
static bool stood_still(const struct thread *thread, const struct sample *sample) {
    if (sample->reading != READ_PREEMPTED) return sample->reading != READ_NOTHING;
    bool was_off_cpu =
        thread->out_ns >= MAX(thread->in_ns, sample->taken_ns) && thread->out_ns <= sample->read_start_ns;
    uint64_t ran_ns = thread->out_ns - sample->taken_ns;
    if (!was_off_cpu) return false;
    if (!sample->in_kernel) return sample->stack_unchanged && ran_ns < PROMPT_NS;
    /* A system call may go on for long before it can be preempted, and may write its results to the stack. */
    return sample->stack_unchanged || ran_ns < (sample->by_real_time ? PROMPT_NS : SURELY_PROMPT_NS);
}

static void explain_unreadable(struct event_loop *loop, const struct thread *thread, const struct sample *sample) {
    char byte;
    if (!(thread->process->troubles >> TROUBLE_CANNOT_READ & 1) &&
        !remote_read(thread->tid, sample->registers.pc, &byte, 1) && errno == EPERM)
        tree_trouble(loop, thread->process, TROUBLE_CANNOT_READ, errno);
}

static bool merge_native_only(const struct halves *halves, enum marker outermost, mixed_stack *stack) {
    stack->count = 0;
    for (size_t i = 0; i < halves->native_count; i++) PUSH(stack, (struct mixed_frame){.native = &halves->native[i]});
    if (outermost) PUSH(stack, (struct mixed_frame){.marker = outermost});
    return true;
}

/* The thread made a thread state that another runs: its whole stack has no loop, and the anchors are elsewhere. */
static bool has_lent_its_state(const struct halves *halves) {
    if (!halves->python_count || halves->python->anchor == ANCHOR_UNKNOWN || halves->unwound != UNWOUND_WHOLE)
        return false;
    uint64_t anchor = halves->python->anchor;
    return (anchor < halves->stack_pointer || anchor >= halves->native[halves->native_count - 1].stack_end) &&
           !runs_python(halves->native, halves->native_count);
}

/* Fills loop->stack, or says why it cannot. */
static bool build_stack(struct event_loop *loop, const struct thread *thread, const struct sample *sample,
                        enum drop *why) {
    const struct process *process = thread->process;
    bool usable = stood_still(thread, sample);
    struct window stack = {sample->registers.value[REGISTER_SP], usable ? sample->stack.count : sample->sampled_size,
                           sample->stack.items};
    struct halves halves = {.stack_pointer = stack.address, .unwound = UNWOUND_STUCK};
    if (sample->has_registers) {
        loop->unwinder.unpack = section_unpack;
        loop->unwinder.generated = (struct generated_code){process->has_llvmlite ? thread->tid : 0, process->space_serial};
        halves.unwound = unwind(&loop->unwinder, &process->space, sample->registers, &stack);
        halves.native = loop->unwinder.frames.items;
        halves.native_count = loop->unwinder.frames.count;
    }
    enum greenlet greenlet = GREENLET_NONE;
    if (usable) {
        thread->process->stacks_read++;
        halves.python = sample->python.items;
        halves.python_count = sample->python.count;
        halves.python_too_deep = sample->python_result == WALK_TOO_DEEP;
        if (sample->has_registers) jit_remove(&loop->unwinder, &process->space, &stack, &halves);
        greenlet = greenlet_cut(&halves, true);
    }
    bool is_at_end = halves.unwound == UNWOUND_WHOLE && greenlet == GREENLET_NONE;
    loop->unwinding = (struct unwinding){usable, true, halves.unwound,
                                         is_at_end ? halves.native[halves.native_count - 1].stack_end : 0};
    if (halves.unwound == UNWOUND_OFF_STACK && stack.size >= PAGE_BYTES)
        process_table_want_more_stack(&loop->sampler->process_table, process->pid, stack.size);

    bool lacks_python = greenlet == GREENLET_RUNNING && sample->python_result == WALK_FAILED;
    if (greenlet == GREENLET_SWITCHING || (lacks_python && !runs_python(halves.native, halves.native_count)))
        return merge_native_only(&halves, MARKER_UNREAD, &loop->stack);
    if (has_lent_its_state(&halves)) return merge_native_only(&halves, MARKER_NONE, &loop->stack);
    *why = usable ? DROP_UNREADABLE : DROP_LATE;
    if (process->python == PYTHON_WALKED && !halves.python_count) {
        /* It may truly have none: a thread of a library's own, or an interpreter that is starting. */
        bool has_some = sample->python.count || runs_python(halves.native, halves.native_count) ||
                        (!usable && halves.unwound != UNWOUND_WHOLE && stack.size);
        loop->unwinding.is_joined = !has_some;
        if (has_some) explain_unreadable(loop, thread, sample);
        if (process->troubles >> TROUBLE_CANNOT_READ & 1) *why = DROP_UNREADABLE; /* so it was not seen to stand still */
        if (has_some) return usable && unjoined_keep_half(loop, thread, sample, &halves, &stack);
    }
    struct halves anchored = halves;
    loop->unwinding.is_joined =
        frame_objects_anchor(&anchored, sample->python.items, &stack) && merge(&anchored, &loop->stack);
    return loop->unwinding.is_joined || (usable && unjoined_keep_half(loop, thread, sample, &halves, &stack));
}

uint64_t sample_stack(struct event_loop *loop, struct thread *thread, const struct sample *sample, enum drop *why) {
    const struct process *process = thread->process;
    mixed_stack *stack = &loop->stack;
    if (!(loop->sampler->options.stacks & STACKS_USER)) {
        stack->count = 0;
        if (!sample->kernel.count) PUSH(stack, (struct mixed_frame){.marker = MARKER_USER});
    } else if (sample->is_own_work) {
        stack->count = 0;
        PUSH(stack, (struct mixed_frame){.marker = MARKER_OWN_WORK});
    } else {
        bool is_built = build_stack(loop, thread, sample, why);
        if (loop->sampler->bpf) teach(loop, thread, sample);
        if (!is_built) return 0;
    }
    agent_frames_remove(stack);
    if (sample->collecting && !(stack->count && stack->items[0].marker == MARKER_OWN_WORK)) {
        RESERVE(stack, stack->count + 1);
        memmove(stack->items + 1, stack->items, stack->count++ * sizeof *stack->items);
        stack->items[0] = (struct mixed_frame){.marker = MARKER_COLLECTING};
    }
    if (sample->python_state) thread->python_state = sample->python_state;
    /* So threading would call it, if it were imported. */
    if (sample->python_state && !thread->python_name && thread->tid == process->pid)
        thread_set_python_name(loop, thread, MAIN_THREAD_NAME);
    return thread->last_stack = output_stack(&loop->sampler->output, process->pid, process->space_serial, stack,
                                             sample->kernel.items, sample->kernel.count);
}

bool is_for_py_spy(struct event_loop *loop, const struct process *process) {
    if (process->python != PYTHON_FOREIGN) return false;
    struct process_info info = process_table_get(&loop->sampler->process_table, process->pid);
    return is_left_to_py_spy(&info);
}

/* A sample that has no stack still has its count, so that totals stay right. */
static void record_events(struct event_loop *loop, struct thread *thread, const struct sample *sample) {
    struct output *output = &loop->sampler->output;
    enum drop why;
    uint64_t stack = sample_stack(loop, thread, sample, &why);
    if (stack) sight_sample(loop, thread, sample->taken_ns, sample->span);
    output_row(output, ROWS_EVENTS,
               (struct row){sample->taken_ns, tree_thread_serial(loop, thread),
                            .event = {stack ? stack : output_marker(output, MARKER_UNREAD), sample->event - 1,
                                      sample->weight}});
}

static void record_time(struct event_loop *loop, struct thread *thread, const struct sample *sample) {
    struct sampler *sampler = loop->sampler;
    bool counts = sampler->options.cpu_time && !sample->for_call && !is_for_py_spy(loop, thread->process);
    bool explains = sample->for_call || (sample->in_kernel && thread->trace.call.start_ns);
    enum drop why = DROP_OVERFLOW;
    bool wanted = (counts || (explains && sample->has_registers)) && !sampler->output.backed_up;
    uint64_t stack = wanted ? sample_stack(loop, thread, sample, &why) : 0;
    if (stack) sight_sample(loop, thread, sample->taken_ns, sample->span);
    if (explains) trace_explain(thread, sample->taken_ns, stack, sample->file);
    if (!counts || (!stack && why == DROP_LATE && timers_make_up(loop, thread->process, sample))) return;
    /* Lateness is by chance only among samples of Python code in user mode that a collector reads. */
    bool is_usual = !sample->in_kernel, could_be_late = sample->reading == READ_PREEMPTED && sample->python.count;
    uint64_t late = stack && is_usual && could_be_late ? account_take_late(thread) : 0;
    if (stack) account_sample(loop, thread, sample->taken_ns, stack, sample->weight + late);
    else if (why == DROP_LATE && is_usual) account_late(loop, thread, sample->taken_ns, sample->weight);
    else account_dropped(loop, thread, sample->taken_ns, why, sample->weight);
}

void sample_record(struct event_loop *loop, const struct event *event) {
    const struct sample *sample = event->sample;
    struct thread *thread = tree_thread(loop, event);
    if (!thread && sample->event) dropped_add(loop, event->pid, DROP_LATE, 1);
    if (!thread) return; /* CPU time shows on its process's clock */
    strays_expect(loop, thread->process);
    if (!sample->by_timer) account_on_cpu(thread, sample->taken_ns);
    if ((!sample->weight && !sample->for_call) || is_duplicate(thread, sample->slot, sample->source)) return;
    if (timers_replace(loop, thread->process, sample)) return;
    if (sample->is_extra) return short_thread_sample(loop, thread, sample);
    if (sample->snapshot.count) snapshot_walk(loop->sampler->bpf, thread, event->sample);
    if (sample->reading == READ_RUNNING && !loop->sampler->options.nonblocking)
        tree_trouble(loop, thread->process, TROUBLE_READ_RUNNING, 0);
    if (sample->event && loop->sampler->output.backed_up) dropped_add(loop, event->pid, DROP_OVERFLOW, 1);
    else (sample->event ? record_events : record_time)(loop, thread, sample);
}
