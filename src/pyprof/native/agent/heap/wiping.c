/* For -leaks: clears the copies of pointers that are left in freed blocks and dead frames, where they would
 * make lost blocks look held. Any thread; no lock. */
#include <alloca.h>
#include <pthread.h>
#include <unistd.h>

#include "agent/heap/heap.h"

#define MOST_WIPED_BYTES (32u << 20)
#define HOOK_FRAMES_BYTES 512
#define CACHED_STACK_BYTES (24u << 10) /* glibc gives the rest of an ended thread's stack back to the kernel */
#define STACK_MARGIN_BYTES (8u << 10)

/* A large block is written only where it is not zero, so that untouched pages stay so. */
void heap_wipe(void *block, size_t size) {
    static const uint8_t zeros[512];
    if (size <= sizeof zeros) return explicit_bzero(block, size);
    size = MIN(size, MOST_WIPED_BYTES);
    for (size_t at = 0, part; at < size; at += part) {
        part = MIN(size - at, sizeof zeros);
        if (memcmp((uint8_t *)block + at, zeros, part)) explicit_bzero((uint8_t *)block + at, part);
    }
}

SLOW void heap_wipe_stack(void) {
    uint8_t frames[HOOK_FRAMES_BYTES];
    explicit_bzero(frames, sizeof frames);
}

void heap_wipe_ended_thread(void) {
    pthread_attr_t attributes;
    void *lowest;
    size_t size;
    int error = errno;
    if (heap.finds_leaks && agent_tid() != getpid() && !pthread_getattr_np(pthread_self(), &attributes)) {
        pthread_attr_getstack(&attributes, &lowest, &size);
        pthread_attr_destroy(&attributes);
        size_t room = (uintptr_t)&attributes - (uintptr_t)lowest;
        if (room < size && room > STACK_MARGIN_BYTES) {
            size_t wiped = MIN(room - STACK_MARGIN_BYTES, CACHED_STACK_BYTES);
            explicit_bzero(alloca(wiped), wiped);
        }
    }
    errno = error;
}
