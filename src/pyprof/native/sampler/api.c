/* The functions that Python calls, from its main thread. api.h describes them. */
#include <unistd.h>

#include "base/own.h"
#include "sampler/bpf/bpf.h"
#include "sampler/event_loop.h"
#include "sampler/perf/perf.h"
#include "sampler/poller/poller.h"
#include "sampler/speed.h"
#include "sampler/syscalls/ptrace_syscalls.h"
#include "sampler/timer/timer.h"

int pyprof_is_own(pid_t pid) { return is_marked_as_own(pid); }

struct sampler *pyprof_new(const struct options *options) {
    mark_as_own(getpid());
    struct sampler *sampler = NEW(struct sampler);
    sampler->options = *options;
    sampler->pid = getpid();
    sampler->output.origin_ns = options->origin_ns;
    /* A collector that sleeps on a lock lets the target run on, so these spin first. */
    sampler->inbox.lock = sampler->process_table.lock = (pthread_mutex_t)PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP;
    return sampler;
}

int pyprof_use_perf(struct sampler *sampler, int kernel_time, uint64_t ring_bytes) {
    return perf_new(sampler, kernel_time, ring_bytes);
}

int pyprof_try_rings(struct sampler *sampler) { return perf_prepare(sampler, 0); }

void pyprof_use_polling(struct sampler *sampler, int stop_threads) { poller_new(sampler, stop_threads); }

int pyprof_use_timers(struct sampler *sampler, const char *socket_name, int may_share, int may_give_way, int spare_threads) {
    return timers_new(sampler, socket_name, may_share, may_give_way, spare_threads);
}

int pyprof_await_exec(struct sampler *sampler, pid_t pid) {
    int error = sampler->perf ? perf_prepare(sampler, pid) : 0;
    if (error) return error;
    if (sampler->tracer) sampler->tracer->held = pid;
    announce_found(sampler, pid, pid, 0);
    return sampler->trigger->watch(sampler, pid, pid, true);
}

int pyprof_attach(struct sampler *sampler, pid_t pid) {
    sampler->follows_all = !pid;
    int error = sampler->perf ? perf_prepare(sampler, pid) : 0;
    return error ? error : attach_tree(sampler, pid);
}

void pyprof_measure_speed(struct sampler *sampler) { sampler->speed = speed_start(); }

int pyprof_start(struct sampler *sampler) {
    int error = event_loop_start(sampler);
    if (!error && sampler->tracer) error = tracer_start(sampler->tracer);
    return error ? error : sampler->trigger->start(sampler);
}

void pyprof_drain(struct sampler *sampler, struct drained *drained) { output_drain(&sampler->output, drained); }

void pyprof_release(struct sampler *sampler) { output_release(&sampler->output); }

void pyprof_sample_anyway(struct sampler *sampler, pid_t pid) {
    process_table_set_foreign(&sampler->process_table, pid, false);
}

void pyprof_forget(struct sampler *sampler) { sampler->should_forget = true; }

void pyprof_pause(struct sampler *sampler, int paused) {
    if (sampler->poller) poller_pause(sampler->poller, paused);
    if (sampler->tracer && paused) tracer_stop(sampler->tracer);
    if (sampler->tracer && !paused && !sampler->stopping) tracer_start(sampler->tracer);
}

void pyprof_stop(struct sampler *sampler) {
    if (sampler->stopping) return;
    if (sampler->tracer) tracer_stop(sampler->tracer);
    if (sampler->trigger) sampler->trigger->stop(sampler);
    sampler->stopping = true;
    if (sampler->loop) event_loop_join(sampler->loop);
    if (sampler->speed) sampler->probe_ns = speed_end(sampler->speed);
    sampler->speed = NULL;
}

uint64_t pyprof_probe_ns(const struct sampler *sampler) { return sampler->probe_ns; }

void pyprof_free(struct sampler *sampler) {
    event_vector unread = {0};
    pyprof_stop(sampler);
    if (sampler->trigger) sampler->trigger->free(sampler);
    if (sampler->timers) timers_free(sampler);
    if (sampler->bpf) bpf_free(sampler->bpf);
    if (sampler->loop) event_loop_free(sampler->loop);
    if (sampler->tracer) tracer_free(sampler->tracer);
    inbox_take(&sampler->inbox, &unread);
    for (size_t i = 0; i < unread.count; i++) event_free(&sampler->inbox, &unread.items[i]);
    free(unread.items);
    free(sampler->inbox.events.items);
    output_free(&sampler->output);
    process_table_free(&sampler->process_table);
    exits_free(&sampler->exits);
    image_cache_free(&sampler->image_cache);
    free(sampler);
}
