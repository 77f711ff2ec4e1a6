/* A process's CPU time and peak memory vanish with it, and only its parent may ask the kernel for them.
 * So the event loop reads them while the process lives, far more often than the activity monitor polls. */
#include "base/proc.h"
#include "sampler/event_loop.h"

#define CLOCKS_PER_ROUND 512
#define STATUSES_PER_ROUND 24

static bool read_memory(const struct process *process, uint64_t *resident_bytes, uint64_t *peak_bytes) {
    char status[STATUS_BYTES];
    proc_read(process->threads ? process->threads->tid : process->pid, "status", status, sizeof status);
    int64_t resident_kb = proc_field(status, "VmRSS"), peak_kb = proc_field(status, "VmHWM");
    *resident_bytes = 1024 * (uint64_t)resident_kb;
    *peak_bytes = 1024 * (uint64_t)peak_kb;
    return resident_kb >= 0 && peak_kb >= 0;
}

void usage_begin(struct process *process, bool was_running) {
    uint64_t resident_bytes, peak_bytes;
    if (clock_getcpuclockid(process->pid, &process->clock)) process->clock = 0;
    if (!was_running) return;
    process->cpu_ns = process->cpu_before_ns = process->clock ? clock_ns(process->clock) : 0;
    if (read_memory(process, &resident_bytes, &peak_bytes)) {
        process->peak_before_bytes = peak_bytes;
        process->peak_bytes = resident_bytes;
    }
}

bool usage_read(struct process *process) {
    uint64_t resident_bytes, peak_bytes, cpu_ns = process->clock ? clock_ns(process->clock) : 0;
    process->cpu_ns = MAX(process->cpu_ns, cpu_ns);
    if (!read_memory(process, &resident_bytes, &peak_bytes)) {
        process->is_cpu_final = cpu_ns && !process->threads;
        return false;
    }
    /* The kernel's mark is for the process's whole life. It tells of the recording only once it has moved. */
    process->peak_bytes =
        MAX(process->peak_bytes, peak_bytes > process->peak_before_bytes ? peak_bytes : resident_bytes);
    return true;
}

bool usage_poll(struct event_loop *loop) {
    const struct table *table = &loop->processes;
    bool growing = false;
    for (size_t passed = 0, clocks = 0, statuses = 0;
         passed < table->capacity && clocks < CLOCKS_PER_ROUND && statuses < STATUSES_PER_ROUND; passed++) {
        struct process *process = (void *)table->slots[loop->next_usage++ & (table->capacity - 1)].value;
        if (!process || !process->threads || !process->clock) continue;
        clocks++;
        /* The clock of a running process moves only at the scheduler's ticks. */
        if (!process->growing && process->peak_bytes && clock_ns(process->clock) == process->cpu_ns) continue;
        statuses++;
        uint64_t before_bytes = process->peak_bytes;
        usage_read(process);
        growing |= process->growing = process->peak_bytes > before_bytes + before_bytes / 512;
    }
    return growing;
}

/* The clock lacks what came after its last reading, unless that was of a zombie. The threads' own records lack those
 * that were running at the start, and count some time at each context switch that the clock does not. */
uint64_t usage_cpu_ns(const struct process *process) {
    return MAX(process->cpu_ns - process->cpu_before_ns, process->is_cpu_final ? 0 : process->exited_threads_ns);
}

void usage_report(struct event_loop *loop, const struct process *process, uint64_t time_ns, bool ended) {
    uint64_t status = ended ? exits_take(&loop->sampler->exits, process->pid) + 1 : 0;
    uint64_t cpu_ns = usage_cpu_ns(process);
    if (process->bpf_samples)
        output_event(&loop->sampler->output, (struct sampler_event){OUTPUT_BPF_SAMPLES, process->pid, time_ns,
                                                                    .bpf_samples = {process->bpf_samples}});
    output_event(&loop->sampler->output, (struct sampler_event){OUTPUT_USAGE, process->pid, time_ns,
                                                             .usage = {cpu_ns, process->peak_bytes, ended, status}});
}
