/* Unwinds by .eh_frame; without that by reading the code, and failing that by frame pointers. Allocates;
 * takes no lock. */
#include "walk/unwind.h"

#include "walk/x86.h"

#define MAX_RULES 90000
/* Entry code that has no unwind table is no longer than this. */
#define ENTRY_CODE_BYTES 96
#define X86_HALT 0xf4

static struct rule no_rule;

static void free_rule(void *rule) {
    if (rule != &no_rule) free(rule);
}

/* A dynamic loader's, or the _start of a program linked with an old glibc, whose one call is followed by a halt. */
static bool is_entry_code(const struct native_frame *frame) {
    const struct image *image = frame->image;
    uint8_t next;
    if (!image || frame->address - image->elf.header.e_entry >= ENTRY_CODE_BYTES) return false;
    return strstr(image->path, "/ld-") || (arch_elf_machine == EM_X86_64 &&
                                           elf_read(&image->elf, frame->address + 1, &next, 1) && next == X86_HALT);
}

static struct rule *rule_for(struct unwinder *unwinder, const struct native_frame *frame, bool interrupted) {
    struct image *image = frame->image;
    uint64_t address = frame->address;
    if (!image && !unwinder->generated.tid) return NULL;
    uint64_t owner = image ? image->id : ~unwinder->generated.space_serial;
    struct rule *rule = table_find(&unwinder->rules, owner, address);
    if (!rule) {
        if (unwinder->rules.count >= MAX_RULES) table_clear(&unwinder->rules, free_rule);
        if (image && unwinder->unpack) image->unwind_index.unpack = unwinder->unpack;
        if (!image)
            rule = x86_rule_in_process(unwinder->generated.tid, address + !interrupted, !interrupted);
        else if (eh_find(&image->elf, &image->unwind_index, address, &unwinder->function))
            rule = cfi_rule(&unwinder->function, address);
        else if (!is_entry_code(frame))
            rule = x86_rule(&image->elf, address + !interrupted, !interrupted);
        table_keep(&unwinder->rules, owner, address, rule = rule ? rule : &no_rule);
    }
    return rule == &no_rule ? NULL : rule;
}

/* Both architectures keep the caller's frame pointer and the return address where it points. */
static enum step follow_frame_pointer(const struct window *stack, struct registers *registers, bool trusted) {
    uint64_t pointer = registers->value[REGISTER_FP];
    if (!register_known(registers, REGISTER_FP)) return STEP_FAILED;
    if (!pointer && trusted) return STEP_OUTERMOST;
    const uint8_t *record = window_at(stack, pointer, 16);
    if (!record || pointer % 8 || pointer < registers->value[REGISTER_SP])
        return trusted && pointer > stack->address ? STEP_OFF_STACK : STEP_FAILED;
    registers->known = 0;
    register_set(registers, REGISTER_FP, load64(record));
    register_set(registers, REGISTER_SP, pointer + 16);
    registers->pc = arch_code_address(load64(record + 8));
    return STEP_MADE;
}

/* Of a sleeping thread's registers /proc shows only the stack pointer and the pc. */
static void recover_frame_pointer(struct rule *rule, const struct native_frame *frame, bool interrupted,
                                  struct registers *registers) {
    if (register_known(registers, REGISTER_FP) || rule->frame.kind != IN_REGISTER ||
        rule->frame.source != REGISTER_FP || !rule->function_start)
        return;
    if (!rule->has_frame_size)
        rule->frame_size = x86_frame_size(&frame->image->elf, rule->function_start, frame->address + !interrupted);
    rule->has_frame_size = true;
    if (rule->frame_size >= 0) register_set(registers, REGISTER_FP, registers->value[REGISTER_SP] + rule->frame_size);
}

/* From the caller's stack pointer to where a register is saved, or 0. */
static int64_t slot_of(const struct rule *rule, unsigned number) {
    for (const struct recipe *recipe = rule->recipes; recipe < rule->recipes + rule->count; recipe++)
        if (recipe->target == number) return recipe->kind == AT_OFFSET ? recipe->offset : 0;
    return 0;
}

/* After a step by frame pointer, only a lower bound may be known. The frame's own record gives the rest. */
static bool recover_stack_pointer(const struct rule *rule, struct registers *registers) {
    if (RECORD_ENDS_FRAME || rule->frame.source != REGISTER_SP) return true;
    int64_t slot = slot_of(rule, REGISTER_FP);
    uint64_t pointer = registers->value[REGISTER_FP] - slot - rule->frame.offset;
    if (!slot || slot_of(rule, rule->return_register) != slot + 8 || pointer < registers->value[REGISTER_SP]) return false;
    register_set(registers, REGISTER_SP, pointer);
    return true;
}

static enum unwound add_frames(struct unwinder *unwinder, const address_space *space, struct registers registers,
                               const struct window *stack, bool interrupted) {
    bool by_frame_pointer = false;
    while (unwinder->frames.count < MAX_NATIVE_FRAMES) {
        uint64_t pc = registers.pc - !interrupted, sp = registers.value[REGISTER_SP];
        const struct mapping *mapping = space_find(space, pc);
        if (!mapping) return UNWOUND_STUCK;
        struct native_frame frame = {mapping->image, pc - mapping->bias, 0, sp};
        struct rule *rule = rule_for(unwinder, &frame, interrupted);
        if (rule) recover_frame_pointer(rule, &frame, interrupted, &registers);

        enum step step;
        bool is_signal_frame = rule && rule->is_signal_frame;
        if ((!rule || is_signal_frame) && arch_leave_signal_frame(stack, &registers)) step = STEP_MADE, is_signal_frame = true;
        else if (rule && by_frame_pointer && !recover_stack_pointer(rule, &registers)) step = STEP_FAILED;
        else if (rule) step = cfi_step(rule, stack, &registers);
        else if (is_entry_code(&frame)) step = STEP_OUTERMOST;
        else step = follow_frame_pointer(stack, &registers, by_frame_pointer);

        frame.function_start = rule ? rule->function_start : 0;
        frame.stack_end = registers.value[REGISTER_SP];
        PUSH(&unwinder->frames, frame);
        if (step != STEP_MADE)
            return step == STEP_OUTERMOST ? UNWOUND_WHOLE : step == STEP_OFF_STACK ? UNWOUND_OFF_STACK : UNWOUND_STUCK;
        if (!registers.pc) return (rule ? !rule->is_from_code : by_frame_pointer) ? UNWOUND_WHOLE : UNWOUND_STUCK;
        /* Only an interrupted function can have no stack of its own, and only a signal can change stacks. */
        if (!is_signal_frame && (frame.stack_end < sp || (frame.stack_end == sp && !interrupted))) return UNWOUND_STUCK;
        interrupted = is_signal_frame;
        by_frame_pointer = rule ? rule->is_from_code && slot_of(rule, REGISTER_FP) == -16 : !is_signal_frame;
    }
    return UNWOUND_TOO_DEEP;
}

enum unwound unwind(struct unwinder *unwinder, const address_space *space, struct registers registers,
                    const struct window *stack) {
    unwinder->frames.count = 0;
    return add_frames(unwinder, space, registers, stack, true);
}

enum unwound unwind_callers(struct unwinder *unwinder, const address_space *space, struct registers registers,
                            const struct window *stack) {
    return add_frames(unwinder, space, registers, stack, false);
}

void unwinder_free(struct unwinder *unwinder) {
    table_clear(&unwinder->rules, free_rule);
    free(unwinder->function.bytes.items);
    free(unwinder->function.common_bytes.items);
    free(unwinder->frames.items);
}
