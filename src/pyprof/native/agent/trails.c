/* Any thread, inside the agent, with the walker that it has claimed. Allocates from the agent's own heap; takes no
 * other lock; reads only the part of the thread's stack that the unwinder may. A fork's child may keep the trails. */
#include "agent/trails.h"

#include "walk/merge.h"

#define MOST_FRAMES 128
#define MISSES_PER_TRAIL 4 /* so that stacks which never come again pay little for it */

static size_t set_of(const struct trailhead *head) {
    return ((head->stack->address << 16 ^ (uint64_t)head->caller) * 0x9e3779b97f4a7c15 >> 40) % TRAIL_SETS;
}

static bool matches(const struct trail *trail, const struct trailhead *head) {
    const struct window *stack = head->stack;
    if (trail->stack_pointer != ~stack->address || trail->stack_size != stack->size) return false;
    if (trail->frame_pointer && trail->frame_pointer != ~head->registers->value[REGISTER_FP]) return false;
    for (const struct trail_word *word = trail->words; word < trail->words + trail->count; word++)
        if (~load64(stack->bytes + word->offset) != word->value) return false;
    return true;
}

const struct trail *trail_find(const struct trails *trails, const struct trailhead *head) {
    struct trail *const *set = trails->sets[set_of(head)];
    for (size_t way = 0; way < TRAIL_WAYS && set[way]; way++)
        if (matches(set[way], head)) return set[way];
    return NULL;
}

static void add_word(struct trail *trail, const struct window *stack, uint64_t slot) {
    uint64_t offset = slot - stack->address;
    trail->words[trail->count++] = (struct trail_word){offset, ~load64(stack->bytes + offset)};
}

static bool is_outermost(const struct rule *rule) {
    for (const struct recipe *recipe = rule->recipes; recipe < rule->recipes + rule->count; recipe++)
        if (recipe->target == rule->return_register && recipe->kind == UNDEFINED) return true;
    return false;
}

/* A plain frame's caller follows from its return address, and from the stack pointer or the frame pointer. False for
 * any other: a signal's frame, one with an expression, or one without a table. */
static bool add_words(struct trail *trail, const struct trailhead *head, const struct unwinder *unwinder) {
    const struct window *stack = head->stack;
    uint64_t frame_start = stack->address, frame_pointer_slot = 0;
    for (size_t i = 0; i < unwinder->frames.count; i++) {
        const struct native_frame *frame = &unwinder->frames.items[i];
        const struct rule *rule = frame->image ? table_find(&unwinder->rules, frame->image->id, frame->address) : NULL;
        if (!rule || rule->is_signal_frame || rule->is_from_code || rule->frame.kind != IN_REGISTER) return false;
        if (is_outermost(rule)) return true;
        if (rule->frame.source != REGISTER_SP) {
            if (rule->frame.source != REGISTER_FP) return false;
            if (frame_pointer_slot) add_word(trail, stack, frame_pointer_slot);
            else trail->frame_pointer = ~head->registers->value[REGISTER_FP];
        }
        uint64_t return_slot = 0;
        for (const struct recipe *recipe = rule->recipes; recipe < rule->recipes + rule->count; recipe++) {
            uint64_t slot = frame->stack_end + recipe->offset;
            if (recipe->kind != AT_OFFSET || recipe->target == REGISTER_SP) return false;
            if (slot < frame_start || !window_at(stack, slot, 8)) return false;
            if (recipe->target == REGISTER_FP) frame_pointer_slot = slot;
            if (recipe->target == rule->return_register) return_slot = slot;
        }
        if (!return_slot) return false;
        add_word(trail, stack, return_slot);
        frame_start = frame->stack_end;
    }
    return true;
}

static size_t size_of(size_t words) { return sizeof(struct trail) + words * sizeof(struct trail_word); }

const struct trail *trail_keep(struct trails *trails, const struct trailhead *head, const struct unwinder *unwinder) {
    uint64_t random = hash_mix(++trails->misses);
    if (random % MISSES_PER_TRAIL || unwinder->frames.count > MOST_FRAMES) return NULL;
    if (!trails->draft) trails->draft = malloc(size_of(2 * MOST_FRAMES));
    struct trail *trail = trails->draft;
    if (!trail) return NULL;
    *trail = (struct trail){.stack_pointer = ~head->stack->address, .stack_size = head->stack->size};
    if (!add_words(trail, head, unwinder)) return NULL;
    trail->runs_python = runs_python(unwinder->frames.items, unwinder->frames.count);
    uint64_t start[] = {trail->stack_pointer, trail->stack_size, trail->frame_pointer};
    trail->hash = hash_bytes(hash_bytes(0, start, sizeof start), trail->words, trail->count * sizeof *trail->words);

    if (!(trail = malloc(size_of(trail->count)))) return NULL;
    memcpy(trail, trails->draft, size_of(trails->draft->count));
    struct trail **set = trails->sets[set_of(head)];
    size_t way = 0;
    while (way < TRAIL_WAYS && set[way])
        way++;
    if (way == TRAIL_WAYS) way = (random >> 32) % TRAIL_WAYS;
    struct trail *old = set[way];
    set[way] = trail;
    free(old);
    return trail;
}

void trails_clear(struct trails *trails) {
    for (size_t set = 0; set < TRAIL_SETS; set++)
        for (struct trail **trail = trails->sets[set]; trail < trails->sets[set] + TRAIL_WAYS && *trail; trail++) {
            free(*trail);
            *trail = NULL;
        }
}
