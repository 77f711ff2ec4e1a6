/* A survey tells where a process's resident memory is at one moment: its smaps, and how much of each recorded block
 * and of each pool is resident. The agent takes one at the end, and the recorder others from outside.
 *
 * It stops no thread, takes no lock, calls no allocator, and touches none of the program's pages. What it reads is
 * untrusted. */
#pragma once

#include "scan/scan.h"

/* Then come the rows, and then the text of smaps. */
struct survey_head {
    uint64_t time_ns; /* 0 until the rest is written */
    uint64_t row_count, text_bytes;
};

struct surveyed {
    uint64_t hidden; /* the address, inverted, so that a survey keeps no block from being lost */
    uint64_t size;
    uint64_t weight;   /* the bytes that it stands for, with those of the blocks that have no row */
    uint64_t resident; /* of its size; all ones if it is too vast to go through */
    uint32_t owner;    /* an enum mapping_owner; OWNER_PROGRAM for every block */
    uint32_t site, allocator, unused;
};

/* Fills an empty array with bytes. `proc` is the directory of the thread `tid`. */
bool survey_take(struct mapped_array *survey, const char *proc, pid_t tid, uint64_t totals_address);
