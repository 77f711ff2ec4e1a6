/* asyncio.tasks keeps a WeakSet of tasks. From 3.14 it holds only those written in Python, and the rest are in
 * a ring per thread. Both change while they are read. Allocates; takes no lock. */
#include "walk/asyncio.h"

#define MAX_INTERPRETERS 256
#define MAX_THREADS 65536
#define MAX_SET_SLOTS (1u << 21)
#define MAX_REPAIRS 256
#define SET_ATTEMPTS 3
#define CHECKED_EVERY_NS (250 * MS)

enum { SET_MASK = 16, SET_TABLE = 24, NODE_PREVIOUS = 8 };

void asyncio_identify(const struct image *image, struct asyncio_offsets *offsets) {
    uint64_t word[13];
    Elf64_Shdr section;
    if (!image || image->elf.file < 0 || !(image->python.kind || strstr(image->path, "/_asyncio.")) ||
        !elf_section(&image->elf, ".AsyncioDebug", &section) ||
        elf_read(&image->elf, section.sh_addr, word, sizeof word) != sizeof word)
        return;
    for (size_t i = 0; i < COUNT_OF(word); i++)
        if (word[i] >> 24) return;
    if (MAX(MAX(word[1], word[5]), word[6]) < word[0] && word[8] < word[7] && word[12] < word[9])
        *offsets = (struct asyncio_offsets){word[1], word[5], word[6], word[8], word[12]};
}

/* Only modules that are new since the last look are searched, but for a check now and then once asyncio is in. */
static void find_set(struct heap *heap, uint64_t modules, struct task_registry *registry) {
    struct bookmark end = dict_end(heap, modules);
    uint64_t now = now_ns();
    if (!memcmp(&end, &registry->modules_end, sizeof end) && now < registry->check_due_ns) return;
    registry->modules_end = end;
    registry->check_due_ns = now + CHECKED_EVERY_NS;
    uint64_t module = dict_find(heap, modules, "asyncio.tasks", &registry->searched);
    uint64_t weak_set = object_attribute(heap, module, heap->layout->minor <= 11 ? "_all_tasks" : "_scheduled_tasks");
    uint64_t set = object_attribute(heap, weak_set, "data");
    /* An import takes its module out for a moment, and a dict that grows moves its entries. */
    if (set || object_kind(heap, registry->set) != OBJECT_SET) registry->set = set;
    if (!set && end.keys != dict_end(heap, modules).keys) registry->searched = (struct bookmark){0};
}

static bool list_set_once(struct heap *heap, uint64_t set, address_vector *tasks) {
    uint64_t fields = fields_of(heap, set);
    uint64_t mask = heap_word(heap, fields + SET_MASK), table = heap_word(heap, fields + SET_TABLE);
    struct {
        uint64_t key;
        int64_t hash;
    } slots[1024];
    if (object_kind(heap, set) != OBJECT_SET || mask >= MAX_SET_SLOTS || mask & (mask + 1)) return false;
    for (uint64_t at = 0; at <= mask; at += COUNT_OF(slots)) {
        size_t count = MIN(mask + 1 - at, COUNT_OF(slots));
        if (!remote_read(heap->tid, table + at * sizeof *slots, slots, count * sizeof *slots)) return false;
        for (size_t i = 0; i < count && tasks->count < MAX_TASKS; i++)
            if (slots[i].hash != -1 && object_kind(heap, slots[i].key) == OBJECT_WEAK_REFERENCE)
                PUSH(tasks, heap_word(heap, fields_of(heap, slots[i].key)));
    }
    uint64_t after[2];
    return remote_read(heap->tid, fields + SET_MASK, after, sizeof after) && after[0] == mask && after[1] == table;
}

static bool list_set(struct heap *heap, uint64_t set, address_vector *tasks) {
    size_t before = tasks->count;
    for (int attempt = 0; attempt < SET_ATTEMPTS; attempt++, heap_refresh(heap)) {
        tasks->count = before;
        if (list_set_once(heap, set, tasks)) return true;
    }
    return false;
}

/* Where two neighbours disagree, one has just come or gone: the walk steps back, and reads on afresh. */
static bool list_ring(struct heap *heap, uint64_t head, uint32_t task_node, address_vector *tasks) {
    size_t before = tasks->count;
    for (int repairs = 0; repairs < MAX_REPAIRS && tasks->count < MAX_TASKS;) {
        uint64_t node = tasks->count > before ? tasks->items[tasks->count - 1] + task_node : head;
        uint64_t next = heap_word(heap, node);
        if (next == head) return true;
        if (heap_word(heap, next + NODE_PREVIOUS) == node && object_kind(heap, next - task_node) == OBJECT_TASK) {
            PUSH(tasks, next - task_node);
        } else {
            tasks->count -= tasks->count > before;
            repairs++;
            heap_refresh(heap);
        }
    }
    return false;
}

/* The interpreter's own ring has the tasks of threads that have ended. */
static bool list_rings(struct heap *heap, uint64_t interpreter, const struct asyncio_offsets *offsets,
                       address_vector *tasks) {
    const struct python_layout *layout = heap->layout;
    bool whole = list_ring(heap, interpreter + offsets->interpreter_tasks, offsets->task_node, tasks);
    uint64_t thread = heap_word(heap, interpreter + layout->interpreter_threads);
    for (int step = 0, failures = 0; thread && step < MAX_THREADS && failures < 4; step++) {
        if (heap_word(heap, thread + layout->thread_interpreter) != interpreter) break;
        uint64_t next = heap_word(heap, thread + layout->thread_next);
        if (!list_ring(heap, thread + offsets->thread_tasks, offsets->task_node, tasks)) whole = false, failures++;
        thread = next;
    }
    return whole && !thread;
}

bool asyncio_list(struct heap *heap, uint64_t runtime, struct asyncio *asyncio, address_vector *tasks) {
    uint64_t interpreter = heap_word(heap, runtime + heap->layout->runtime_interpreters);
    bool whole = true;
    asyncio->imported = false;
    for (size_t i = 0; interpreter && i < MAX_INTERPRETERS; i++) {
        if (i == asyncio->registries.count) PUSH(&asyncio->registries, (struct task_registry){0});
        struct task_registry *registry = &asyncio->registries.items[i];
        if (registry->interpreter != interpreter) *registry = (struct task_registry){.interpreter = interpreter};
        find_set(heap, modules_of(heap, runtime, interpreter), registry);
        if (registry->set) {
            asyncio->imported = true;
            whole &= list_set(heap, registry->set, tasks);
            if (asyncio->offsets.task_node) whole &= list_rings(heap, interpreter, &asyncio->offsets, tasks);
        }
        interpreter = heap_word(heap, interpreter + heap->layout->interpreter_next);
    }
    return whole && tasks->count < MAX_TASKS;
}
