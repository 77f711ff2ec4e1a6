/* Samples that wake nobody. A BPF program on each sampling perf event copies the registers, the C stack and the Python
 * frames to a ring, as a snapshot that the event loop walks later.
 *
 * The program takes only the threads and the code objects that it has been taught. It hands any other sample over to
 * the collector, and the event loop teaches it what the collector found. So all searching and naming is the walker's,
 * and a sample that the program cannot take costs what it would without one.
 *
 * Only the event loop calls these, unless a comment says otherwise. */
#pragma once

#include "sampler/bpf/maps.h"
#include "sampler/event_loop.h"

#define NOTES_KEPT 64

struct bpf_cpu {
    struct collector *collector;
    struct snapshot_ring *ring;
    struct record notes[NOTES_KEPT]; /* the last about unknown threads */
    size_t note_count;
};

struct bpf {
    struct maps maps;
    uint8_t *rings;
    size_t ring_count;
    VECTOR(struct bpf_cpu *) cpus; /* those that have been given a ring */
    struct table cpus_by_number;

    pthread_mutex_t events_lock; /* over these four */
    struct table sources;        /* (tag, CPU) to the perf event's id */
    struct event_program {
        int file;
        uint32_t tag;
        pid_t tid;
    } last_programs[MAX_EVENTS + 1]; /* for the timer and each sampled event: a thread's CPUs share one */
    uint32_t last_tag;

    /* teach.c */
    const struct python_layout *layouts[MAX_PROGRAMS]; /* by the slot of their program */
    uint32_t refused_layouts;                          /* a bit for each slot */
    struct table threads;                              /* tid to struct taught_thread */
    struct table taught_codes;                         /* the keys in the map, each to a hash of its entry */
    struct table codes, former_codes;                  /* id to struct python_code */
    size_t code_bytes;

    /* snapshots.c */
    struct python_walker *walker;
    VECTOR(struct window) copies;
    VECTOR(struct given_code) given;
};

/* What the collector's walk found out, beyond the frames. */
struct lesson {
    size_t state_count;
    struct python_state state; /* the first */
    bool is_settled;           /* the walker would not look for another soon */
    size_t chain_length, code_count;
    struct code_at codes[];
};

/* bpf.c. Python's thread frees it. */
void bpf_free(struct bpf *bpf);
/* Any thread. `event_number` is 0 for the timer. If it fails, the event's samples are the collector's. */
void bpf_attach(struct bpf *bpf, int event, uint64_t id, size_t event_number, pid_t tid, int cpu);

/* snapshots.c */
/* Posts the snapshots that are ready. */
void snapshots_post(struct sampler *sampler);
/* Gives a sample that has a snapshot its Python frames. */
void snapshot_walk(struct bpf *bpf, const struct thread *thread, struct sample *sample);

/* teach.c */
/* For the collector, after a walk. */
struct lesson *lesson_new(struct python_walker *walker, const struct python_process *process, pid_t tid);
/* Any thread. */
void lesson_free(struct lesson *lesson);
/* After a sample has been unwound: teaches the program to take the next itself, or to leave it to the collector. */
void teach(struct event_loop *loop, const struct thread *thread, const struct sample *sample);
void teach_forget_thread(struct bpf *bpf, pid_t tid);
void teach_free(struct bpf *bpf);
