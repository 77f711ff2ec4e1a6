/* Finds asyncio's tasks in a process that runs on, and what each awaits. One thread owns all that is passed in. */
#pragma once

#include "walk/image.h"
#include "walk/python_objects.h"

#define MAX_TASKS 200000
#define FIRST_MINOR_WITH_TASKS 7

/* What _asyncio says about itself from 3.14, in bytes. All zero until it is loaded. */
struct asyncio_offsets {
    uint32_t task_name, task_coroutine, task_node, interpreter_tasks, thread_tasks;
};

/* What is remembered of one interpreter between listings. */
struct task_registry {
    uint64_t interpreter;
    struct bookmark modules_end, searched;
    uint64_t set; /* of weak references to tasks; 0 until asyncio is imported */
    uint64_t check_due_ns;
};

struct asyncio {
    struct asyncio_offsets offsets;
    VECTOR(struct task_registry) registries;
    bool imported;
};

typedef VECTOR(uint64_t) address_vector;

/* asyncio_list.c */
/* Leaves `offsets` alone unless the image holds _asyncio. Any thread may call it. */
void asyncio_identify(const struct image *image, struct asyncio_offsets *offsets);
/* Adds what may be tasks, of every interpreter and thread. False if some may be missing. */
bool asyncio_list(struct heap *heap, uint64_t runtime, struct asyncio *asyncio, address_vector *tasks);

/* asyncio_chain.c */
enum task_state {
    TASK_GONE, /* it has finished, or is no task */
    TASK_RUNNING,
    TASK_ALIVE, /* a greenlet that runs, has not started, or has no Python frames */
    TASK_SUSPENDED,
    TASK_UNREAD, /* suspended, at a chain that does not add up or cannot be followed */
};

struct await_chain {
    enum task_state state;
    bool is_native;                /* it is an _asyncio.Task or a greenlet, which is emptied before it is freed */
    uint64_t loop;                 /* 0 unless it is native */
    uint64_t context_field;        /* where it keeps its context; 0 unless it is native */
    uint64_t name_hash, signature; /* the signature covers the state, the name and the frames */
    struct short_text name;
    VECTOR(struct awaiting { uint64_t code, instruction; uint32_t copy; uint64_t address; }) frames; /* outermost first */
};

/* Reads a task, or a greenlet. */
void chain_read(struct heap *heap, const struct asyncio_offsets *offsets, uint64_t task, struct await_chain *chain);
void chain_give_up(struct await_chain *chain);
struct awaiting chain_frame_of(const struct python_layout *layout, uint64_t address, const uint8_t *frame);
bool chain_add_frame(struct heap *heap, struct awaiting frame, struct await_chain *chain);
/* Puts the chain's frames in walker->frames, innermost first. */
bool chain_resolve(const struct await_chain *chain, const struct heap *heap, struct python_walker *walker);

/* frame_objects_tasks.c: before 3.11. */
/* The address of a task's field for its coroutine. */
uint64_t frame_objects_task_coroutine(struct heap *heap, uint64_t task);
/* Of one that is suspended it also gives where, and what it awaits or 0. */
enum task_state frame_objects_generator(struct heap *heap, uint64_t generator, struct awaiting *where,
                                        uint64_t *awaited);
