/* The objects that asyncio's tasks are made of in 3.7 to 3.10, where they differ from 3.11's. The process runs on,
 * so every size is bounded before use. Offsets count from the end of an object's header. Takes no lock. */
#include "walk/asyncio.h"
#include "walk/frame_objects.h"

#define YIELD_FROM 72

enum { FRAME_VALUE_STACK = 48, KEYS_SIZE = 8, KEYS_COUNT = 32, KEYS_INDEXES = 40, ENTRY_BYTES = 24 };

struct dict_entries frame_objects_entries(struct heap *heap, uint64_t keys) {
    uint64_t size = heap_word(heap, keys + KEYS_SIZE), index_bytes = size <= 0xff ? 1 : size <= 0xffff ? 2 : 4;
    if (size >> 32) return (struct dict_entries){0};
    return (struct dict_entries){keys + KEYS_INDEXES + size * index_bytes + 8, heap_word(heap, keys + KEYS_COUNT),
                                 ENTRY_BYTES};
}

/* Releases added fields to the future that a task starts with. Its end stayed: the coroutine, from 3.8 the
 * name, the context, and two flags. */
uint64_t frame_objects_task_coroutine(struct heap *heap, uint64_t task) {
    return task + base_size(heap, task, "_asyncio.Task") - (heap->layout->minor == 7 ? 24 : 32);
}

enum task_state frame_objects_generator(struct heap *heap, uint64_t generator, struct awaiting *where,
                                        uint64_t *awaited) {
    const struct python_layout *layout = heap->layout;
    uint64_t frame = heap_word(heap, fields_of(heap, generator));
    uint8_t bytes[128], next;
    if (!heap_read(heap, frame, bytes, layout->frame_size)) return TASK_GONE;
    if (frame_object_is_evaluating(layout, bytes)) return TASK_RUNNING;
    int64_t offset = frame_object_offset(layout, bytes);
    *where = (struct awaiting){load64(bytes + layout->frame_code), offset, 0, frame};

    /* An await stays just before its YIELD_FROM, so as to run that again, with its object on top of the stack. */
    uint64_t bytecode = heap_word(heap, where->code + layout->code_bytecode) + layout->bytes_data;
    uint64_t top = load64(bytes + layout->frame_stack_top);
    if (layout->minor == 10) top = heap_word(heap, fields_of(heap, frame) + FRAME_VALUE_STACK) + 8ull * (uint32_t)top;
    bool awaits = offset >= 0 && heap_read(heap, bytecode + offset + 2, &next, 1) && next == YIELD_FROM;
    *awaited = awaits ? heap_word(heap, top - 8) : 0;
    return TASK_SUSPENDED;
}
