/* A greenlet keeps its innermost frame while it is suspended, and only then. Its frames are on the heap, and end where
 * it began. One reading may mix two moments: the caller compares two. Allocates while a vector grows; takes no lock.
 *
 * Offsets are from greenlet's headers, 1.0 to 3.5. They count in words, from the end of an object's header. */
#include <stdio.h>

#include "walk/frame_objects.h"
#include "walk/greenlet_objects.h"

#define MAIN_STACK_STOP UINT64_MAX
#define SIZE_FROM_2_0 24 /* of the object without its header. It then only points to a C++ one */
#define PREFIX "greenlet"

enum { FIELD_DICT = 1, FIELD_IMPLEMENTATION = 2, FIELD_TOP_FRAME_1_0 = 7 };
enum { STACK_START, STACK_STOP, CONTEXT_FROM_2_0 = 5, TOP_FRAME_FROM_2_0 }; /* from the start of the stack's fields */

struct greenlet_fields {
    uint64_t stack_start, stack_stop, top_frame, dict, context_field;
};

static bool read_fields(struct heap *heap, uint64_t greenlet, struct greenlet_fields *fields) {
    uint64_t stack = fields_of(heap, greenlet), top_frame = FIELD_TOP_FRAME_1_0, dict = 0, context_field = 0;
    if (base_size(heap, greenlet, "greenlet.greenlet") == heap->layout->object_length + SIZE_FROM_2_0) {
        uint64_t inner = heap_word(heap, stack + 8 * FIELD_IMPLEMENTATION);
        if (!inner) return false; /* it is being made, or freed */
        /* The table of methods, from 3.1 a pointer back, the exception being handled, and the switch's arguments. */
        uint64_t before = 1 + (heap_word(heap, inner + 8) == greenlet) + (heap->layout->minor >= 11 ? 3 : 5) + 2;
        dict = heap_word(heap, stack + 8 * FIELD_DICT);
        stack = inner + 8 * before;
        top_frame = TOP_FRAME_FROM_2_0;
        context_field = stack + 8 * CONTEXT_FROM_2_0;
    }
    *fields =
        (struct greenlet_fields){heap_word(heap, stack + 8 * STACK_START), heap_word(heap, stack + 8 * STACK_STOP),
                                 heap_word(heap, stack + 8 * top_frame), dict, context_field};
    return true;
}

/* gevent's `name` if the program has given or asked for one, else the class's, if that says anything. */
static void read_name(struct heap *heap, uint64_t greenlet, const struct greenlet_fields *fields,
                      struct short_text *name) {
    char own[SHORT_TEXT_UTF8_BYTES] = "main";
    if (string_read(heap, dict_find(heap, fields->dict, "name", NULL), name)) short_text_to_utf8(name, own);
    else if (fields->stack_stop != MAIN_STACK_STOP) class_name(heap, greenlet, own, 64);
    bool is_plain = !own[0] || !strcasecmp(own, PREFIX);
    int size =
        snprintf((char *)name->bytes, sizeof name->bytes, PREFIX "%s%s", is_plain ? "" : " ", is_plain ? "" : own);
    name->size = MIN((size_t)size, sizeof name->bytes - 1);
    name->width = 1;
    name->is_bytes = true;
    name->cut = false;
}

/* From 3.12 greenlet links a suspended greenlet's frames past the entry frames, which lie on the C stack. */
static bool follow(struct heap *heap, uint64_t frame_object, struct await_chain *chain) {
    const struct python_layout *layout = heap->layout;
    char type[8];
    class_name(heap, frame_object, type, sizeof type);
    if (strcmp(type, "frame")) return false;
    uint64_t frame = layout->has_frame_objects ? frame_object : heap_word(heap, fields_of(heap, frame_object) + 8);
    for (uint8_t bytes[256]; frame; frame = load64(bytes + layout->frame_previous)) {
        if (chain->frames.count == MAX_PYTHON_FRAMES || !heap_read(heap, frame, bytes, layout->frame_size))
            return false;
        if (layout->minor >= 12 && bytes[layout->frame_owner] >= FIRST_ENTRY_OWNER) return false;
        struct awaiting where = chain_frame_of(layout, frame, bytes);
        if (layout->has_frame_objects) where.instruction = frame_object_offset(layout, bytes);
        if (!chain_add_frame(heap, where, chain)) return false;
    }
    for (size_t i = 0, count = chain->frames.count; i < count / 2; i++) {
        struct awaiting inner = chain->frames.items[i];
        chain->frames.items[i] = chain->frames.items[count - 1 - i];
        chain->frames.items[count - 1 - i] = inner;
    }
    return chain->frames.count;
}

void greenlet_read(struct heap *heap, uint64_t greenlet, struct await_chain *chain) {
    struct greenlet_fields fields;
    chain->is_native = true;
    chain->context_field = chain->loop = chain->frames.count = chain->signature = chain->name_hash = 0;
    bool has_ended = !read_fields(heap, greenlet, &fields) || (fields.stack_stop && !fields.stack_start);
    chain->state = has_ended ? TASK_GONE : fields.stack_start && fields.top_frame ? TASK_SUSPENDED : TASK_ALIVE;
    if (chain->state != TASK_SUSPENDED) return;
    chain->context_field = fields.context_field;
    read_name(heap, greenlet, &fields, &chain->name);
    chain->signature = chain->name_hash = hash_bytes(0, chain->name.bytes, chain->name.size);
    if (!follow(heap, fields.top_frame, chain)) chain_give_up(chain);
}

uint64_t greenlet_top_frame(struct heap *heap, uint64_t greenlet) {
    struct greenlet_fields fields;
    return read_fields(heap, greenlet, &fields) && fields.stack_start ? fields.top_frame : 0;
}
