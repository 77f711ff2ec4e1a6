/* The inbox, through which triggers post events to the event loop. event.h has the rules. */
#include "sampler/event.h"

#include "sampler/bpf/bpf.h"

#define MAX_SAMPLE_BYTES (24u << 20)

/* It must not change while the sample is in the inbox, and a snapshot gains its frames there. */
static size_t size_of(const struct sample *sample) {
    size_t python = sample->snapshot.count ? sample->snapshot.capacity : sample->python.capacity * sizeof(struct python_frame);
    return sizeof *sample + sample->stack.capacity + python;
}

void sample_clear(struct sample *sample) {
    for (size_t i = 0; i < sample->python.count; i++) code_release(sample->python.items[i].code);
    free(sample->python.items);
    free(sample->snapshot.items);
    lesson_free(sample->lesson);
    free(sample->file);
    free(sample->kernel.items);
    free(sample->stack.items);
}

void event_free(struct inbox *inbox, struct event *event) {
    if (event->type == EVENT_MAP) image_release(event->mapping.image);
    if (event->type != EVENT_SAMPLE) return;
    inbox->sample_bytes -= size_of(event->sample);
    sample_clear(event->sample);
    free(event->sample);
}

void inbox_post(struct inbox *inbox, struct event *events, size_t count) {
    for (struct event *event = events; event < events + count; event++) {
        if (event->type != EVENT_SAMPLE || (inbox->sample_bytes += size_of(event->sample)) <= MAX_SAMPLE_BYTES)
            continue;
        uint64_t weight = event->sample->event ? 1 : event->sample->weight;
        event_free(inbox, event);
        event->type = EVENT_DROPPED;
        event->dropped.reason = DROP_OVERFLOW;
        event->dropped.count = weight;
    }
    pthread_mutex_lock(&inbox->lock);
    for (size_t i = 0; i < count; i++) events[i].order = inbox->posted++;
    APPEND(&inbox->events, events, count);
    pthread_mutex_unlock(&inbox->lock);
}

static int by_time(const void *a, const void *b) {
    const struct event *left = a, *right = b;
    if (left->time_ns != right->time_ns) return left->time_ns < right->time_ns ? -1 : 1;
    return (left->order > right->order) - (left->order < right->order);
}

void events_sort(event_vector *events) {
    if (events->count) qsort(events->items, events->count, sizeof *events->items, by_time);
}

void inbox_take(struct inbox *inbox, event_vector *events) {
    pthread_mutex_lock(&inbox->lock);
    APPEND(events, inbox->events.items, inbox->events.count);
    inbox->events.count = 0;
    pthread_mutex_unlock(&inbox->lock);
    events_sort(events);
}
