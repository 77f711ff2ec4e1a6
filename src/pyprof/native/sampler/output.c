/* Numbers locations and stacks, and buffers all that Python drains. output.h has the rules. */
#include "sampler/output.h"

#include <fcntl.h>

/* Past these, the tables start again and a stack that returns gets a new id. So memory stays flat. */
#define MAX_LOCATIONS 90000
#define MAX_TOLD_CODES 3072 /* recording/locations.py remembers more */
#define MAX_STACKS 370000
#define MAX_ROWS_WAITING 131072
#define MAX_READY_BYTES (24u << 20)

#define BYTES_IN(vector) ((vector).count * sizeof *(vector).items)
#define DRAINED(vector) (struct drained_rows){(vector).items, BYTES_IN(vector)}

/* The first word of a location's key. Below these are the ids of images; Python's are hashes. */
#define KEY_MARKER (1ull << 32)
#define KEY_KERNEL (2ull << 32)
#define KEY_TASK (1ull << 62)
#define KEY_CALL (3ull << 32)
#define KEY_GENERATED (4ull << 32)

void output_event_text(struct output *output, struct sampler_event event, struct text first, struct text second) {
    event.time_ns = MAX(event.time_ns - (int64_t)output->origin_ns, 0);
    event.first_text_size = first.size;
    event.second_text_size = second.size;
    APPEND(&output->writing.events, &event, sizeof event);
    APPEND(&output->writing.events, first.bytes, first.size);
    APPEND(&output->writing.events, second.bytes, second.size);
}

/* Sets the location's id, and says whether it is new, and so has to be reported. */
static bool is_new(struct output *output, uint64_t a, uint64_t b, int64_t *location) {
    if ((*location = table_get(&output->locations, a, b))) return false;
    table_put(&output->locations, a, b, *location = output->last_location += 2);
    return true;
}

static void announce(struct output *output, pid_t pid, struct image *image) {
    image->announced = true;
    int file = image->elf.file < 0 ? -1 : fcntl(image->elf.file, F_DUPFD_CLOEXEC, 3);
    output_event_text(
        output,
        (struct sampler_event){OUTPUT_IMAGE, pid,
                               .image = {image->id, file, image->python.kind, image->is_interpreter}},
        text_of(image->path), (struct text){image->elf.build_id, image->elf.build_id_size});
}

static int64_t native_location(struct output *output, pid_t pid, uint64_t space, const struct native_frame *frame) {
    int64_t id, image = frame->image ? frame->image->id : 0;
    /* The interpreter's frames are folded away, so a location for each instruction would only cost. */
    bool by_function = image && frame->image->is_interpreter && frame->function_start;
    uint64_t address = by_function ? frame->function_start : frame->address;
    if (is_new(output, image ? (uint64_t)image : KEY_GENERATED + space, address, &id)) {
        if (image && !frame->image->announced) announce(output, pid, frame->image);
        output_event(
            output, (struct sampler_event){OUTPUT_NATIVE, pid, .native = {id, image, address, frame->function_start}});
    }
    return id;
}

static int64_t python_location(struct output *output, pid_t pid, const struct python_frame *frame) {
    const struct python_code *code = frame->code;
    int64_t id;
    uint64_t key = code->identity | 1ull << 63;
    if (!is_new(output, key, frame->offset, &id)) return id;
    if (!table_get(&output->told_codes, key, 0)) {
        if (output->told_codes.count == MAX_TOLD_CODES) table_clear(&output->told_codes, NULL);
        table_put(&output->told_codes, key, 0, true);
        output_event_text(output,
                          (struct sampler_event){OUTPUT_PYTHON_CODE, pid,
                                                 .python_code = {code->identity, code->first_line, code->minor, code->name_size}},
                          (struct text){code->text, code->name_size + code->file_size},
                          (struct text){code_line_table(code), MIN(code->lines_size, REPORTED_TABLE_BYTES)});
    }
    output_event(output, (struct sampler_event){OUTPUT_PYTHON_LINE, pid,
                                                .python_line = {id, code_line(code, frame->offset), code->identity, frame->offset}});
    return id;
}

/* Only the innermost Python frame has time of its own, so callers' bytecode would only cost room. */
static void report_bytecode(struct output *output, pid_t pid, const mixed_stack *stack) {
    const struct python_frame *frame = NULL;
    for (size_t i = 0; i < stack->count && !frame; i++) frame = stack->items[i].python;
    if (!frame || !frame->code->has_bytecode) return;
    const struct python_code *code = frame->code;
    uint64_t location = python_location(output, pid, frame);
    if (table_get(&output->bytecode, location, 0)) return;
    if (output->bytecode.count > MAX_LOCATIONS) table_clear(&output->bytecode, NULL);
    uint64_t number = table_get(&output->bytecode, code->identity, 1);
    bool told = number;
    if (!told) table_put(&output->bytecode, code->identity, 1, number = ++output->last_bytecode);
    table_put(&output->bytecode, location, 0, number);
    output_event_text(output, (struct sampler_event){OUTPUT_BYTECODE, pid, .bytecode = {location, number, code->minor}},
                       (struct text){code_bytecode(code), told ? 0 : code->bytecode_size},
                       (struct text){code_bytecode(code) + code->bytecode_size, told ? 0 : code->handlers_size});
}

/* For the three kinds that have the same fields. */
static int64_t plain_location(struct output *output, enum sampler_event_type type, uint64_t key, uint64_t value) {
    int64_t id;
    if (is_new(output, key, value, &id)) output_event(output, (struct sampler_event){type, .marker = {id, value}});
    return id;
}

static uint64_t extend(struct output *output, uint64_t parent, int64_t location) {
    uint64_t id = table_get(&output->stacks, parent, location);
    if (!id) {
        table_put(&output->stacks, parent, location, id = output->last_stack += 2);
        PUSH(&output->writing.stacks, ((struct stack_row){id, parent, location}));
    }
    return id;
}

static uint64_t extend_by(struct output *output, uint64_t id, pid_t pid, uint64_t space, const mixed_stack *stack) {
    /* Stacks are found by their locations' ids, so none is met again once those start afresh. */
    bool has_too_many_locations = output->locations.count > MAX_LOCATIONS;
    if (has_too_many_locations) table_clear(&output->locations, NULL);
    if (has_too_many_locations || output->stacks.count > MAX_STACKS) table_clear(&output->stacks, NULL);
    for (size_t i = stack->count; i--;) {
        const struct mixed_frame *frame = &stack->items[i];
        id = extend(output, id,
                    frame->native   ? native_location(output, pid, space, frame->native)
                    : frame->python ? python_location(output, pid, frame->python)
                                    : plain_location(output, OUTPUT_MARKER, KEY_MARKER, frame->marker));
    }
    return id;
}

uint64_t output_task_stack(struct output *output, pid_t pid, struct text name, uint32_t width, bool cut,
                           const mixed_stack *stack) {
    int64_t id;
    if (is_new(output, KEY_TASK, hash_bytes(2 * width + cut, name.bytes, name.size), &id))
        output_event_text(output, (struct sampler_event){OUTPUT_TASK_NAME, pid, .task_name = {id, width, cut}},
                           name, text_of(""));
    return extend_by(output, extend(output, 0, id), pid, 0, stack);
}

uint64_t output_stack(struct output *output, pid_t pid, uint64_t space, const mixed_stack *stack,
                      const uint64_t *kernel, size_t kernel_count) {
    uint64_t id = extend_by(output, 0, pid, space, stack);
    report_bytecode(output, pid, stack);
    /* All but the innermost are return addresses, which may lie past the end of the calling function. */
    for (size_t i = kernel_count; i--;)
        id = extend(output, id, plain_location(output, OUTPUT_KERNEL, KEY_KERNEL, kernel[i] - (i > 0)));
    return id;
}

void output_sample(struct output *output, uint64_t time_ns, uint64_t thread, uint64_t stack) {
    PUSH(&output->writing.samples, ((struct sample_row){time_ns - output->origin_ns, thread, stack}));
}

void output_wait(struct output *output, uint64_t thread, const struct wait *wait, uint64_t end_ns) {
    struct wait_row row = {wait->id, wait->start_ns - output->origin_ns, end_ns - output->origin_ns, thread,
                           wait->stack, wait->reason, wait->holder, wait->holder_stack};
    PUSH(&output->writing.waits, row);
}

void output_row(struct output *output, enum rows kind, struct row row) {
    row.time_ns -= output->origin_ns;
    PUSH(&output->writing.rows[kind], row);
    output->rows_waiting++;
}

bool output_is_crowded(const struct output *output) { return output->rows_waiting >= MAX_ROWS_WAITING; }

uint64_t output_marker(struct output *output, enum marker marker) {
    return extend(output, 0, plain_location(output, OUTPUT_MARKER, KEY_MARKER, marker));
}

uint64_t output_call(struct output *output, uint64_t stack, int64_t number) {
    return extend(output, stack, plain_location(output, OUTPUT_CALL, KEY_CALL, number));
}

void output_forget(struct output *output) {
    table_clear(&output->locations, NULL);
    table_clear(&output->stacks, NULL);
    table_clear(&output->bytecode, NULL);
    table_clear(&output->told_codes, NULL);
    output_event(output, (struct sampler_event){OUTPUT_FORGOT, .forgot = {output->last_location, output->last_stack}});
}

void output_publish(struct output *output) {
    struct batch *from = &output->writing, *to = &output->ready;
    pthread_mutex_lock(&output->lock);
    APPEND(&to->events, from->events.items, from->events.count);
    APPEND(&to->stacks, from->stacks.items, from->stacks.count);
    APPEND(&to->samples, from->samples.items, from->samples.count);
    APPEND(&to->waits, from->waits.items, from->waits.count);
    output->rows_waiting = 0;
    for (int kind = 0; kind < ROW_KINDS; kind++) {
        APPEND(&to->rows[kind], from->rows[kind].items, from->rows[kind].count);
        from->rows[kind].count = 0;
        output->rows_waiting += to->rows[kind].count;
    }
    size_t row_bytes = BYTES_IN(to->stacks) + BYTES_IN(to->samples) + BYTES_IN(to->waits);
    output->backed_up = to->events.count + row_bytes + output->rows_waiting * sizeof(struct row) > MAX_READY_BYTES;
    pthread_mutex_unlock(&output->lock);
    from->events.count = from->stacks.count = from->samples.count = from->waits.count = 0;
}

static void free_batch(struct batch *batch) {
    free(batch->events.items);
    free(batch->stacks.items);
    free(batch->samples.items);
    free(batch->waits.items);
    for (int kind = 0; kind < ROW_KINDS; kind++) free(batch->rows[kind].items);
}

void output_release(struct output *output) {
    free_batch(&output->drained);
    output->drained = (struct batch){0};
}

void output_drain(struct output *output, struct drained *drained) {
    struct batch *batch = &output->drained;
    output_release(output);
    pthread_mutex_lock(&output->lock);
    *batch = output->ready;
    output->ready = (struct batch){0};
    pthread_mutex_unlock(&output->lock);
    drained->events = DRAINED(batch->events);
    drained->stacks = DRAINED(batch->stacks);
    drained->samples = DRAINED(batch->samples);
    drained->waits = DRAINED(batch->waits);
    for (int kind = 0; kind < ROW_KINDS; kind++) drained->rows[kind] = DRAINED(batch->rows[kind]);
}

void output_free(struct output *output) {
    free_batch(&output->writing);
    free_batch(&output->ready);
    free_batch(&output->drained);
    table_clear(&output->told_codes, NULL);
    table_clear(&output->locations, NULL);
    table_clear(&output->stacks, NULL);
    table_clear(&output->bytecode, NULL);
}
