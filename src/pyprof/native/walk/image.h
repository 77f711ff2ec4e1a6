/* A file of code, shared by all the processes that map it. Counted references; any thread may hold one. */
#pragma once

#include <stdatomic.h>

#include "walk/eh_frame.h"
#include "walk/python_build.h"

struct image {
    atomic_int references;
    uint32_t id;
    char *path;
    struct elf elf; /* elf.file is -1 when the file could not be read */
    struct python_build python;
    bool is_interpreter;  /* it is CPython and nothing else, as against a program that has it linked in */
    bool is_greenlet;     /* it is the extension module that switches greenlets */
    uint64_t owner_guide; /* its address, if this is the extension pyprof._spans */
    struct {
        bool is_it; /* it is pyprof's agent, in which these are the functions marked PASSES_ON */
        uint64_t passing_start, passing_size;
    } agent;
    /* The unwinding thread's alone: */
    struct eh_index unwind_index;
    int32_t loop_frame_size; /* see jit.c; 0 until it is needed */
    bool announced;
};

bool image_is_named_python(const char *path);
bool image_is_named_greenlet(const char *path);
/* Takes the descriptor, which may be -1. */
struct image *image_new(uint32_t id, const char *path, int file);
struct image *image_hold(struct image *image);
void image_release(struct image *image);

/* A range of executable memory. Without an image, it is code that was generated at run time. */
struct mapping {
    uint64_t start, end, bias;
    struct image *image;
};

/* A process's executable memory, sorted by address. One thread owns it. */
typedef VECTOR(struct mapping) address_space;

/* Adds a mapping, in the place of whatever it overlaps. */
void space_map(address_space *space, struct mapping mapping);
const struct mapping *space_find(const address_space *space, uint64_t address);
void space_copy(address_space *copy, const address_space *space);
void space_clear(address_space *space);
