/* Writes which asynchronous span each sample and wait belongs to. The event loop's thread.
 *
 * A reader gives a moment of a thread to the last sighting before it, so a sample needs none while the span stays the
 * same. A wait is seen sooner than the samples before it are, so it always has one, and so has the sample after it. */
#include "sampler/event_loop.h"

static void write_sighting(struct event_loop *loop, struct thread *thread, uint64_t time_ns, uint32_t span) {
    thread->sightings.any = true;
    output_event(&loop->sampler->output,
                 (struct sampler_event){OUTPUT_SPAN_SIGHTING, thread->process->pid, time_ns,
                                        .span_sighting = {tree_thread_serial(loop, thread), span}});
}

void sight_sample(struct event_loop *loop, struct thread *thread, uint64_t time_ns, uint32_t span) {
    struct span_sightings *seen = &thread->sightings;
    if (span != seen->span || (seen->any && seen->sample_ns <= seen->wait_ns))
        write_sighting(loop, thread, time_ns, span);
    seen->span = span;
    seen->sample_ns = time_ns;
}

void sight_wait(struct event_loop *loop, struct thread *thread, uint64_t start_ns, uint32_t span) {
    if (!span && !thread->sightings.any) return;
    /* The start of a wait is an estimate, which may lie before the last sample. */
    thread->sightings.wait_ns = MAX(start_ns, thread->sightings.sample_ns + 1);
    write_sighting(loop, thread, thread->sightings.wait_ns, span);
}
