/* Makes the maps, and attaches the programs to the target's perf events. bpf.h has the rules. */
#include "sampler/bpf/bpf.h"

#include <errno.h>
#include <linux/perf_event.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "sampler/bpf/kernel.h"

#define MAX_RING_BYTES (512u << 10)
#define MIN_RING_BYTES (128u << 10)
#define ALL_RINGS_BYTES (8u << 20)
/* Each rank has a recorder, and runs on few CPUs. */
#define RANK_RINGS 4
#define MAX_THREADS 4096

static size_t highest_cpu_count(void) {
    cpu_set_t allowed;
    size_t count = MAX(sysconf(_SC_NPROCESSORS_CONF), 1);
    if (sched_getaffinity(0, sizeof allowed, &allowed)) return count;
    for (size_t cpu = count; cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET(cpu, &allowed)) count = cpu + 1;
    return count;
}

static int make_maps(struct bpf *bpf, const struct options *options) {
    struct maps *maps = &bpf->maps;
    size_t cpus = highest_cpu_count(), index = sizeof(uint32_t);
    bpf->ring_count = MIN(cpus, options->is_rank ? RANK_RINGS : (size_t)MAX(sysconf(_SC_NPROCESSORS_ONLN), RANK_RINGS));
    maps->ring_bytes = options->is_rank ? MIN_RING_BYTES : MAX_RING_BYTES;
    while (maps->ring_bytes > MIN_RING_BYTES && maps->ring_bytes * bpf->ring_count > ALL_RINGS_BYTES)
        maps->ring_bytes /= 2;
    maps->kernel_stack_bytes = options->stacks & STACKS_KERNEL ? KERNEL_STACK_BYTES : 0;

    if ((maps->programs = map_create(BPF_MAP_TYPE_PROG_ARRAY, index, sizeof(int), MAX_PROGRAMS, 0)) < 0)
        return -maps->programs;
    if ((maps->cpus = map_create(BPF_MAP_TYPE_ARRAY, index, sizeof(struct cpu_state), cpus, 0)) < 0) return -maps->cpus;
    if ((maps->rings = map_create(BPF_MAP_TYPE_ARRAY, index, ring_stride(maps), bpf->ring_count, MAP_MMAPABLE)) < 0)
        return -maps->rings;
    maps->threads = map_create(BPF_MAP_TYPE_HASH, sizeof(uint64_t), sizeof(struct thread_entry), MAX_THREADS, 0);
    if (maps->threads < 0) return -maps->threads;

    size_t size = bpf->ring_count * ring_stride(maps);
    void *rings = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, maps->rings, 0);
    if (rings == MAP_FAILED) return errno;
    madvise(bpf->rings = rings, size, MADV_DONTFORK);
    return 0;
}

static int install_sample_program(const struct maps *maps) {
    int program = load_sample_program(maps, true);
    if (program < 0) program = load_sample_program(maps, false);
    if (program < 0) return -program;
    int error = map_update(maps->programs, &(uint32_t){SAMPLE_PROGRAM}, &program) ? 0 : errno;
    close(program);
    return error;
}

int pyprof_use_bpf(struct sampler *sampler) {
    struct bpf *bpf = NEW(struct bpf);
    bpf->maps = (struct maps){-1, -1, -1, -1, -1, .ring_bytes = 0};
    int error = make_maps(bpf, &sampler->options);
    if (!error) error = install_sample_program(&bpf->maps);
    if (error) return bpf_free(bpf), error;
    bpf->walker = walker_new(sampler, 1);
    sampler->bpf = bpf;
    return 0;
}

void bpf_attach(struct bpf *bpf, int event, uint64_t id, size_t event_number, pid_t tid, int cpu) {
    pthread_mutex_lock(&bpf->events_lock);
    struct event_program *program = &bpf->last_programs[event_number];
    if (program->tid != tid || table_get(&bpf->sources, program->tag, cpu)) {
        if (program->tag && program->file >= 0) close(program->file);
        uint32_t tag = ++bpf->last_tag;
        *program = (struct event_program){load_event_program(&bpf->maps, tag), tag, tid};
    }
    table_put(&bpf->sources, program->tag, cpu, id);
    if (program->file >= 0) ioctl(event, PERF_EVENT_IOC_SET_BPF, program->file);
    pthread_mutex_unlock(&bpf->events_lock);
}

void bpf_free(struct bpf *bpf) {
    const struct maps *maps = &bpf->maps;
    int files[] = {maps->programs, maps->cpus, maps->rings, maps->threads, maps->codes};
    for (size_t i = 0; i < COUNT_OF(files); i++)
        if (files[i] >= 0) close(files[i]);
    for (size_t i = 0; i < COUNT_OF(bpf->last_programs); i++)
        if (bpf->last_programs[i].tag && bpf->last_programs[i].file >= 0) close(bpf->last_programs[i].file);
    if (bpf->rings) munmap(bpf->rings, bpf->ring_count * ring_stride(maps));
    teach_free(bpf);
    walker_free(bpf->walker);
    table_clear(&bpf->cpus_by_number, free);
    table_clear(&bpf->sources, NULL);
    free(bpf->cpus.items);
    free(bpf->copies.items);
    free(bpf->given.items);
    free(bpf);
}
