/* Receives a process's ring, and turns its records into samples. The process may write anything there at any moment,
 * so each value is copied before it is checked. timer.h has the rules. */
#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "sampler/timer/timer.h"
#include "walk/cursor.h"

#define MAX_CALLERS 256
#define CALLER_PATIENCE_NS SECOND
#define MAX_CODE_BYTES (64u << 20)
#define MAX_WAITING_SAMPLES 4096
#define SPARE_INTERVALS 16 /* that a sample may stand for beyond all the time since its timers began */

/* A file that could shrink would make reading its mapping fatal. */
static struct timer_source *source_of(int file, pid_t pid, uint64_t origin_ns) {
    struct stat status;
    int seals = fcntl(file, F_GET_SEALS);
    if (seals < 0 || !(seals & F_SEAL_SHRINK) || fstat(file, &status)) return NULL;
    size_t size = status.st_size, ring_bytes = size - TIMER_HEADER_BYTES;
    if (ring_bytes < PAGE_BYTES || ring_bytes > TIMER_MAX_RING_BYTES || ring_bytes & (ring_bytes - 1)) return NULL;
    struct timer_header *header = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (header == MAP_FAILED) return NULL;
    struct timer_source *source = NEW(struct timer_source);
    *source = (struct timer_source){.pid = pid,
                                    .header = header,
                                    .ring_bytes = ring_bytes,
                                    .start_ns = header->start_ns,
                                    .end_ns = UINT64_MAX,
                                    .is_forked = header->is_forked};
    /* In another PID or time namespace its threads' ids or its clock are not ours. */
    if (header->pid == pid && source->start_ns >= origin_ns && source->start_ns <= now_ns()) return source;
    source_free(source);
    return NULL;
}

/* Returns the descriptor that was sent, or -1 and an errno. */
static int receive_file(int caller) {
    union {
        struct cmsghdr header;
        char space[CMSG_SPACE(sizeof(int))];
    } control = {0};
    char byte;
    struct msghdr message = {.msg_iov = &(struct iovec){&byte, 1},
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = CMSG_LEN(sizeof(int))};
    if (recvmsg(caller, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC) < 0) return -1;
    errno = EPROTO;
    return control.header.cmsg_type == SCM_RIGHTS && control.header.cmsg_len == CMSG_LEN(sizeof(int))
               ? (int)load32(CMSG_DATA(&control.header))
               : -1;
}

struct timer_source *source_accept(struct timers *timers, uint64_t origin_ns) {
    for (int file; timers->callers.count < MAX_CALLERS && (file = accept4(timers->listener, 0, 0, SOCK_CLOEXEC)) >= 0;)
        PUSH(&timers->callers, (struct caller){file, now_ns()});
    struct timer_source *source = NULL;
    size_t kept = 0;
    for (size_t i = 0; i < timers->callers.count; i++) {
        struct caller caller = timers->callers.items[i];
        int file = source ? -1 : receive_file(caller.file);
        if (source || (file < 0 && errno == EAGAIN && now_ns() - caller.since_ns < CALLER_PATIENCE_NS)) {
            timers->callers.items[kept++] = caller;
            continue;
        }
        struct ucred peer;
        if (file >= 0 && !getsockopt(caller.file, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}))
            source = source_of(file, peer.pid, origin_ns);
        if (file >= 0) close(file);
        close(caller.file);
    }
    timers->callers.count = kept;
    return source;
}

static const uint8_t *take_bytes(struct cursor *cursor, uint64_t size) {
    const uint8_t *start = cursor->at;
    if (size > (size_t)(cursor->end - start)) return NULL;
    cursor->at += size;
    return start;
}

static void forget_codes(struct sent_codes *codes) {
    table_clear(&codes->by_identity, code_release);
    codes->bytes = 0;
}

static bool take_code(struct sent_codes *codes, struct cursor *cursor) {
    const uint8_t *bytes = take_bytes(cursor, sizeof(struct timer_code));
    uint64_t size = bytes ? load64(bytes) : 0;
    if (size < sizeof(struct python_code) || size > MAX_CODE_BYTES - codes->bytes ||
        !(bytes = take_bytes(cursor, in_words(size))))
        return false;
    struct python_code *code = memcpy(must(malloc(size)), bytes, size);
    code->references = 1;
    code->charged_bytes = 0;
    code->has_bytecode = *(const uint8_t *)&code->has_bytecode == 1 && code->bytecode_size <= size;
    if (code_size(code) != size || table_get(&codes->by_identity, code->identity, 0)) return free(code), false;
    table_keep(&codes->by_identity, code->identity, 0, code);
    codes->bytes += size;
    return true;
}

static bool take_python(struct timer_source *source, const struct timer_record *head, struct cursor *cursor,
                        struct sample *sample) {
    if (head->walker >= TIMER_MAX_WALKERS || head->frame_count > MAX_PYTHON_FRAMES) return false;
    if (!source->codes[head->walker]) source->codes[head->walker] = NEW(struct sent_codes);
    struct sent_codes *codes = source->codes[head->walker];
    if (head->forgets_codes) forget_codes(codes);
    for (uint32_t i = 0; i < head->code_count; i++)
        if (!take_code(codes, cursor)) return false;
    for (uint32_t i = 0; i < head->frame_count; i++) {
        struct python_frame frame;
        const uint8_t *bytes = take_bytes(cursor, sizeof frame);
        if (!bytes) return false;
        memcpy(&frame, bytes, sizeof frame);
        frame.code = table_find(&codes->by_identity, (uint64_t)frame.code, 0);
        if (!frame.code || frame.offset < 0) return false;
        code_hold(frame.code);
        PUSH(&sample->python, frame);
    }
    return true;
}

static bool take_record(struct timer_source *source, const uint8_t *bytes, size_t size, uint64_t interval_ns) {
    struct cursor cursor = cursor_over(bytes, size, 0);
    struct timer_record head;
    if (!take_bytes(&cursor, sizeof head)) return false;
    memcpy(&head, bytes, sizeof head);
    if (head.stack_size > TIMER_MAX_STACK_BYTES) return false;
    struct sample *sample = NEW(struct sample);
    *sample = (struct sample){
        .taken_ns = MIN(MAX(head.taken_ns, source->start_ns), now_ns()),
        .weight = MIN(head.weight, (now_ns() - source->start_ns) / interval_ns + SPARE_INTERVALS),
        .by_timer = true,
        .is_own_work = head.is_own_work,
        .has_registers = true,
        .registers = head.registers,
        .reading = READ_STOPPED,
        .python_result = MIN(head.python_result, WALK_FAILED),
        .python_state = head.python_state,
        .span = head.span,
        .collecting = head.is_collecting,
    };
    const uint8_t *stack = take_python(source, &head, &cursor, sample) ? take_bytes(&cursor, head.stack_size) : NULL;
    if (!stack) return sample_clear(sample), free(sample), false;
    APPEND(&sample->stack, stack, head.stack_size);
    source->sampled_ns += sample->weight * interval_ns;
    source->sharing.sampled_ns += sample->weight * interval_ns;
    PUSH(&source->samples,
         (struct event){sample->taken_ns, .type = EVENT_SAMPLE, .pid = source->pid, .tid = head.tid, .sample = sample});
    return true;
}

void source_drain(struct timer_source *source, uint64_t interval_ns) {
    uint8_t *ring = (uint8_t *)source->header + TIMER_HEADER_BYTES;
    for (size_t taken = 0; taken < source->ring_bytes && source->samples.count < MAX_WAITING_SAMPLES;) {
        uint64_t span = source->header->span;
        uint32_t first = (uint32_t)span, offset = first % source->ring_bytes & ~7u;
        struct timer_record *record = (void *)(ring + offset);
        uint32_t size = first == span >> 32 ? 0 : atomic_load_explicit(&record->size, memory_order_acquire);
        if (!size) return;
        if (size % 8 || size > source->ring_bytes - offset) return source_end(source, TIMER_END_SILENT);
        bool is_padding = !record->tid;
        if (!is_padding && !take_record(source, ring + offset, size, interval_ns))
            return source_end(source, TIMER_END_SILENT);
        memset(record, 0, is_padding ? sizeof record->size : size);
        /* No writer moves the start of a ring that is not empty, so this needs no retry. It must not carry. */
        source->header->span += (uint64_t)(uint32_t)(first + size) - first;
        taken += size;
    }
}

void source_end(struct timer_source *source, enum timer_end why) {
    if (source->end) return;
    source->header->end = source->end = why;
    source->end_ns = now_ns();
}

void source_free(struct timer_source *source) {
    source_end(source, TIMER_END_UNWANTED);
    munmap(source->header, TIMER_HEADER_BYTES + source->ring_bytes);
    for (size_t i = 0; i < source->samples.count; i++) {
        sample_clear(source->samples.items[i].sample);
        free(source->samples.items[i].sample);
    }
    for (size_t i = 0; i < TIMER_MAX_WALKERS; i++) {
        if (source->codes[i]) forget_codes(source->codes[i]);
        free(source->codes[i]);
    }
    free(source->samples.items);
    free(source);
}
