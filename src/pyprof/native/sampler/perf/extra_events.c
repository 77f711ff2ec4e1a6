/* The perf events that instruments ask for, beyond the trigger's own. Called from Python's thread, before
 * any thread is watched. */
#include <errno.h>
#include <unistd.h>

#include "sampler/perf/perf.h"

struct perf_event_attr attributes_of(const struct event_spec *spec) {
    return (struct perf_event_attr){.type = spec->type, .config = spec->config[0], .config1 = spec->config[1],
                                    .config2 = spec->config[2], .exclude_user = spec->exclude_user,
                                    .exclude_kernel = spec->exclude_kernel};
}

/* With a frequency the kernel moves the period, and each sample says what it was. */
static struct perf_event_attr sampling(const struct event_spec *spec, uint64_t period, uint64_t interval_ns) {
    struct perf_event_attr attributes = attributes_of(spec);
    attributes.sample_period = period ? period : MAX(SECOND / interval_ns, 1);
    attributes.freq = !period;
    attributes.sample_type = period ? 0 : PERF_SAMPLE_PERIOD;
    return attributes;
}

int pyprof_try_event(const struct event_spec *spec, int sampled) {
    struct perf_event_attr attributes = sampled ? sampling(spec, 0, MS) : attributes_of(spec);
    attributes.disabled = 1;
    int event = perf_open(&attributes, 0, -1);
    return event < 0 ? errno : close(event);
}

void pyprof_count(struct sampler *sampler, const struct event_spec *spec, uint64_t poll_ns) {
    struct perf *perf = sampler->perf;
    struct event_template twin = {attributes_of(spec), SOURCE_COUNTER, perf->counters.specs.count};
    twin.attributes.inherit_stat = 1;
    if (spec->type == PERF_TYPE_SOFTWARE) PUSH(&perf->templates, twin);
    PUSH(&perf->counters.specs, *spec);
    perf->counters.poll_ns = poll_ns;
}

void pyprof_sample_event(struct sampler *sampler, const struct event_spec *spec, uint32_t index, uint64_t period) {
    sampler->perf->samples_events = true;
    sampler->perf->fills_quickly |= period != 0;
    PUSH(&sampler->perf->templates,
         (struct event_template){sampling(spec, period, sampler->options.interval_ns), SOURCE_EVENT, index});
}

static void trace(struct perf *perf, enum source kind, uint32_t type, uint64_t config) {
    struct perf_event_attr attributes = {.type = type, .config = config, .sample_period = 1,
                                         .sample_type = type == PERF_TYPE_TRACEPOINT ? PERF_SAMPLE_RAW : 0};
    PUSH(&perf->templates, (struct event_template){attributes, kind, 0});
}

void pyprof_trace_by_perf(struct sampler *sampler, const struct tracepoints *tracepoints) {
    struct perf *perf = sampler->perf;
    perf->fills_quickly = true;
    perf->tracepoints = *tracepoints;
    sampler->tracing = TRACING_BY_PERF;
    trace(perf, SOURCE_ENTER, PERF_TYPE_TRACEPOINT, tracepoints->enter);
    trace(perf, SOURCE_LEAVE, PERF_TYPE_TRACEPOINT, tracepoints->leave);
    trace(perf, SOURCE_WAKE, PERF_TYPE_TRACEPOINT, tracepoints->wake);
    trace(perf, SOURCE_MINOR_FAULT, PERF_TYPE_SOFTWARE, PERF_COUNT_SW_PAGE_FAULTS_MIN);
    trace(perf, SOURCE_MAJOR_FAULT, PERF_TYPE_SOFTWARE, PERF_COUNT_SW_PAGE_FAULTS_MAJ);
}
