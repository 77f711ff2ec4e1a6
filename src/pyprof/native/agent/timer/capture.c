/* Copies a thread's registers, stack and Python frames to the ring, in the signal handler. The sampler unwinds and
 * merges them as it does any trigger's. timer.h has the rules. */
#include "agent/timer/timer.h"

/* What one sample needs. There are as many as there have been samples at once. */
struct walker {
    byte_vector stack;
    struct table sent; /* the identities of the code objects that the sampler has from this walker */
    size_t sent_bytes;
    bool has_forgotten;
    VECTOR(const struct python_code *) unsent;
    struct python_walker python;
};

#define MAX_SENT_BYTES (8u << 20)

static struct {
    atomic_bool is_busy;
    struct walker *walker;
} pool[TIMER_MAX_WALKERS];

/* A fork may have caught any of them halfway. */
void capture_forget(void) {
    for (size_t at = 0; at < TIMER_MAX_WALKERS; at++)
        if (pool[at].walker || pool[at].is_busy) pool[at].walker = NULL, pool[at].is_busy = false;
}

static struct walker *walker_new(void) {
    struct walker *walker = NEW(struct walker);
    walker->python.max_cached = TIMER_MAX_CODES;
    walker->python.asks_about_gc = agent_setting("timer.gc");
    walker->python.own_pid = timer.pid;
    return walker;
}

/* On a stack other than the thread's own, such as a coroutine's, the end is not known. */
static struct window copy_stack(struct walker *walker, const struct timed_thread *thread, uint64_t pointer) {
    size_t size = MIN(MIN(timer.header->stack_bytes, TIMER_MAX_STACK_BYTES), thread->stack_top - pointer);
    RESERVE(&walker->stack, size);
    size = remote_read_some(thread->tid, pointer, walker->stack.items, size);
    return (struct window){pointer, size & ~(size_t)7, walker->stack.items};
}

static void walk_python(struct walker *walker, pid_t tid, const struct window *stack, struct timer_record *record) {
    size_t count = __atomic_load_n(&timer.python.count, __ATOMIC_ACQUIRE);
    if (!count) return;
    struct python_process process = timer.python;
    process.serial = process.count = count;
    record->python_result = python_walk(&walker->python, &process, tid, stack, NULL);
    if (record->python_result == WALK_FAILED) return;
    record->frame_count = walker->python.frames.count;
    record->python_state = walker->python.state.address;
    record->span = walker->python.span;
    record->is_collecting = walker->python.collecting;
}

/* Returns how many bytes they take. */
static size_t list_unsent(struct walker *walker, size_t frame_count) {
    if (walker->sent.count > TIMER_MAX_CODES || walker->sent_bytes > MAX_SENT_BYTES) {
        table_clear(&walker->sent, NULL);
        walker->sent_bytes = 0;
        walker->has_forgotten = true;
    }
    size_t size = walker->unsent.count = 0;
    for (size_t i = 0; i < frame_count; i++) {
        const struct python_code *code = walker->python.frames.items[i].code;
        if (table_get(&walker->sent, code->identity, 0)) continue;
        table_put(&walker->sent, code->identity, 0, 1);
        PUSH(&walker->unsent, code);
        size += sizeof(struct timer_code) + in_words(code_size(code));
    }
    return size;
}

static bool send(struct walker *walker, struct timer_record *head, const struct window *stack) {
    size_t code_bytes = list_unsent(walker, head->frame_count);
    size_t size = sizeof *head + code_bytes + head->frame_count * sizeof(struct python_frame) + stack->size;
    struct timer_record *record = ring_reserve(size);
    if (!record) {
        for (size_t i = 0; i < walker->unsent.count; i++)
            table_remove(&walker->sent, walker->unsent.items[i]->identity, 0);
        return false;
    }
    head->code_count = walker->unsent.count;
    head->stack_size = stack->size;
    head->forgets_codes = walker->has_forgotten;
    walker->has_forgotten = false;
    walker->sent_bytes += code_bytes;

    uint8_t *at = mempcpy(record, head, sizeof *head);
    for (size_t i = 0; i < walker->unsent.count; i++) {
        struct timer_code code = {code_size(walker->unsent.items[i])};
        at = mempcpy(at, &code, sizeof code);
        memcpy(at, walker->unsent.items[i], code.size);
        at += in_words(code.size);
    }
    for (size_t i = 0; i < head->frame_count; i++) {
        struct python_frame frame = walker->python.frames.items[i];
        frame.code = (struct python_code *)frame.code->identity;
        at = mempcpy(at, &frame, sizeof frame);
    }
    if (stack->size) memcpy(at, stack->bytes, stack->size);
    atomic_store_explicit(&record->size, size, memory_order_release);
    return true;
}

static bool walk_and_send(const struct timed_thread *thread, struct timer_record *head) {
    if (!pool[head->walker].walker) pool[head->walker].walker = walker_new();
    struct walker *walker = pool[head->walker].walker;
    memory_read_by(NULL);
    struct window stack = copy_stack(walker, thread, head->registers.value[REGISTER_SP]);
    walk_python(walker, thread->tid, &stack, head);
    return send(walker, head, &stack);
}

/* If memory runs out, the walker is left as it is, and never used again. */
static __attribute__((noinline)) bool sample_program(const struct timed_thread *thread, struct timer_record *head) {
    while (head->walker < TIMER_MAX_WALKERS && atomic_exchange(&pool[head->walker].is_busy, true))
        head->walker++;
    if (head->walker == TIMER_MAX_WALKERS) return false;
    void *escape[5];
    if (__builtin_setjmp(escape)) {
        own_memory_escape = NULL;
        timer_end(TIMER_END_NO_ROOM);
        return false;
    }
    own_memory_escape = escape;
    bool was_sent = walk_and_send(thread, head);
    own_memory_escape = NULL;
    pool[head->walker].is_busy = false;
    return was_sent;
}

/* The thread may be halfway through a walk of its own. */
static bool sample_own_work(struct timer_record *head) {
    struct timer_record *record = ring_reserve(sizeof *record);
    if (!record) return false;
    head->is_own_work = true;
    memcpy(record, head, sizeof *head);
    atomic_store_explicit(&record->size, sizeof *record, memory_order_release);
    return true;
}

void capture_sample(const struct timed_thread *thread, const ucontext_t *context, uint32_t weight) {
    struct timer_record head = {.tid = thread->tid, .taken_ns = now_ns(), .weight = weight};
    registers_from_context(&head.registers, context);
    bool was_inside = agent_thread.inside;
    agent_thread.inside = true;
    bool was_sent = was_inside ? sample_own_work(&head) : sample_program(thread, &head);
    agent_thread.inside = was_inside;
    if (!was_sent) ring_count_dropped(weight);
}
