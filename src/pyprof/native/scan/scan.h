/* The search for lost blocks. The agent runs it in its own process at exit, and the recorder from outside.
 *
 * All threads stand still only while `scan_copy` runs. They may hold any lock, so nothing here takes one or
 * calls malloc, and none of it is a cancellation point. What it reads is untrusted. */
#pragma once

#include <sys/user.h>
#include <ucontext.h>

#include "ptrace/calls.h"
#include "scan/site_totals.h"

/* A growable array in pages of its own. All zero is empty. */
struct mapped_array {
    void *items;
    size_t count, size;
};

/* Room for `more` items after the last, which are zeros when new; or NULL. */
void *mapped_array_reserve(struct mapped_array *array, size_t more, size_t item_size);
void mapped_array_free(struct mapped_array *array);

struct scanned_thread {
    pid_t tid;
    bool was_asked, is_stopped, was_in_call;
    uint64_t sp; /* nothing below it is in use; 0 if that is not known */
    uint64_t tp; /* the thread pointer */
    uint64_t registers[576];
    struct system_call call; /* that it slept in */
    uint64_t arrivals;       /* on a CPU, if it is left asleep; else 0 */
};

struct scanned_block {
    uint64_t start, size;
    uint64_t first_pointer;
    uint32_t site;
    uint8_t state;
};

enum { UNREACHED, REACHED, INDIRECT, LEADER, FREED };

/* Which words of 512 bytes of memory could be pointers to blocks. */
struct stretch {
    uint64_t address, words;
};

#define NEAR_BITS (1u << 15)

struct scan {
    pid_t tid;                 /* any live thread */
    char proc[32];             /* its directory, such as /proc/self */
    struct mapped_array threads, mappings, blocks, kernel_roots;
    struct mapped_array stretches, pointers; /* in order of address */
    uint64_t lowest, highest;
    size_t site_count;
    uint64_t near_blocks[NEAR_BITS / 64]; /* a bit for each MiB that holds a block, by its low bits */
    bool follows_python;                  /* Python may have ended, and freed the ints that it held */
};

struct lost {
    struct amount all, indirect;
};

/* Reads only the table of blocks, and needs no stop. False if it is sure that the search would find nothing. */
bool scan_has_blocks(struct scan *scan, uint64_t totals_address);
/* Takes from a process all that the search needs. */
enum scan_result scan_copy(struct scan *scan, uint64_t totals_address);
/* The same in parts, so that several threads can share the memory. Each takes a stripe of it into a scan of its own:
 * a copy of the one that has the blocks. The merge needs no stop, and empties the stripes. */
enum scan_result scan_copy_blocks(struct scan *scan, uint64_t totals_address);
enum scan_result scan_copy_stripe(struct scan *scan, size_t stripe, size_t stripe_count);
enum scan_result scan_merge(struct scan *scan, struct scan *stripes, size_t stripe_count);
#define MOST_STRIPES 16
/* Adds to `lost`, which has an entry for each of the scan's sites. */
enum scan_result scan_search(struct scan *scan, struct lost *lost);
void scan_discard_copy(struct scan *scan);
void scan_free(struct scan *scan);

/* No user address has a bit above these, so some programs keep tags there. */
static inline uint64_t untagged(uint64_t word) { return word & ((1ull << 48) - 1); }

/* process.c */
int scan_open(const struct scan *scan, const char *name);
/* Reads a file of one thread, and ends it with a zero byte. */
bool scan_read_of(const struct scan *scan, pid_t tid, const char *name, char *text, size_t capacity);
/* False for one that has ended, and for the kernel's workers, which never run the program's code. */
bool scan_is_live(const struct scan *scan, pid_t tid);
/* Notes the system call that a thread sleeps in. */
void scan_read_call(const struct scan *scan, struct scanned_thread *thread);
/* For a thread that is not to be stopped. Its call's arguments are all that is known of its registers. */
void scan_leave_asleep(struct scanned_thread *thread);
/* Adds the live threads that are not yet listed, up to a number in all. False if it cannot. */
bool scan_list_threads(struct scan *scan, size_t most);
/* An event loop may keep its only pointer to a connection in an epoll set. */
void scan_list_kernel_roots(struct scan *scan);

struct scanned_mapping {
    uint64_t first_page, end_page; /* of 4 kB: as addresses they would be pointers */
    bool is_shared, is_stack, is_guarded;
};

/* The mappings that may hold pointers, in order. */
enum scan_result scan_list_mappings(const struct scan *scan, struct mapped_array *mappings);

/* arch/. Vector registers are dead during a system call, and would only bring stale pointers. */
void thread_from_signal(struct scanned_thread *thread, const ucontext_t *context);
/* Whether the signal made a call fail with EINTR. */
bool signal_cut_call(const ucontext_t *context);
/* Has a call that was cut made again when the handler returns. False if it was some other call. */
bool signal_repeat_call(ucontext_t *context, const struct system_call *call);
void thread_from_ptrace(struct scanned_thread *thread, const struct user_regs_struct *saved);
/* How many words below a return address its callee keeps the caller's registers. */
extern const size_t words_saved_below_return;
