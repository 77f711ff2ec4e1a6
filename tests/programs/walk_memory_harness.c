/* walk_memory_harness SEED ROUNDS PYTHON ARGS...
 *
 * Starts an interpreter, which prints a line when it is at rest, and reads its threads and tasks as the sampler
 * does. In each round a few of the words that a sound reading used have other values. The process itself is never
 * changed: the linker's --wrap puts these functions in the way of the reads. To be built with sanitizers.
 *
 * Prints the frames of the sound reading, and how many rounds found something else. */
#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "walk/greenlet_objects.h"
#include "walk/threading.h"
#include "walk/merge.h"

#define FIELD_READ_BYTES 512 /* a longer read is of a page, most of which nobody looks at */

struct word {
    uint64_t address, value;
};

static uint64_t seed;
static pid_t target;
static bool is_noting, spoils_offsets;
static VECTOR(struct word) used, spoilt;
static struct heap heap;
static struct python_walker walker = {.max_cached = 1000, .asks_about_gc = true};
static struct asyncio_offsets offsets;
static struct image *interpreter;
static uint64_t interpreter_bias;

static uint64_t draw(uint64_t below) { return hash_mix(++seed) % below; }

ssize_t __real_process_vm_readv(pid_t, const struct iovec *, size_t, const struct iovec *, size_t, size_t);
const uint8_t *__real_memory_at(struct memory *, uint64_t, size_t);
const uint8_t *__real_memory_in_heap(struct memory *, uint64_t, size_t);
size_t __real_elf_read(const struct elf *, uint64_t, void *, size_t);

static void note(uint64_t address, size_t size) {
    for (uint64_t at = address & -8ull; is_noting && size <= FIELD_READ_BYTES && at < address + size; at += 8) {
        struct word word = {at, 0};
        __real_process_vm_readv(target, &(struct iovec){&word.value, 8}, 1, &(struct iovec){(void *)at, 8}, 1, 0);
        PUSH(&used, word);
    }
}

ssize_t __wrap_process_vm_readv(pid_t tid, const struct iovec *local, size_t count, const struct iovec *remote,
                                size_t remote_count, size_t flags) {
    ssize_t done = __real_process_vm_readv(tid, local, count, remote, remote_count, flags);
    for (size_t i = 0; i < count; i++) {
        uint64_t start = (uint64_t)remote[i].iov_base;
        note(start, remote[i].iov_len);
        for (size_t each = 0; each < 8 * spoilt.count; each++) {
            const struct word *word = &spoilt.items[each / 8];
            uint64_t offset = word->address + each % 8 - start;
            if (offset < local[i].iov_len) ((uint8_t *)local[i].iov_base)[offset] = word->value >> 8 * (each % 8);
        }
    }
    return done;
}

const uint8_t *__wrap_memory_at(struct memory *memory, uint64_t address, size_t size) {
    note(address, size);
    return __real_memory_at(memory, address, size);
}

const uint8_t *__wrap_memory_in_heap(struct memory *memory, uint64_t address, size_t size) {
    note(address, size);
    return __real_memory_in_heap(memory, address, size);
}

/* This is how heap_read takes a field out of a page. */
void *__wrap_mempcpy(void *into, const void *from, size_t size) {
    size_t index = ((uintptr_t)from - (uintptr_t)heap.pages) / sizeof *heap.pages;
    if (index < HEAP_PAGES) note(heap.pages[index].address + ((const uint8_t *)from - heap.pages[index].bytes), size);
    return (uint8_t *)memcpy(into, from, size) + size;
}

/* From 3.13 the file says where each field is. */
size_t __wrap_elf_read(const struct elf *elf, uint64_t address, void *into, size_t size) {
    size_t done = __real_elf_read(elf, address, into, size);
    for (int left = 1 + draw(4); spoils_offsets && address == interpreter->python.runtime && left--;) {
        uint64_t *word = (uint64_t *)into + draw(size / 8);
        *word = draw(2) ? *word + 4 * draw(9) - 16 : draw(1 << draw(25));
    }
    return done;
}

static void start_target(char **command) {
    int in[2], out[2];
    char ready;
    if (pipe2(in, O_CLOEXEC) || pipe2(out, O_CLOEXEC)) exit(1);
    if (!(target = fork())) {
        dup2(in[0], 0), dup2(out[1], 1);
        execv(command[0], command);
        _exit(1);
    }
    close(out[1]);
    if (read(out[0], &ready, 1) != 1) exit(1);
}

static void find_interpreter(void) {
    char line[4200], path[4097];
    sprintf(path, "/proc/%d/maps", target);
    FILE *maps = fopen(path, "r");
    for (uint64_t start, offset; fgets(line, sizeof line, maps);) {
        if (sscanf(line, "%lx-%*x r-xp %lx %*s %*s %4096[^\n]", &start, &offset, path) != 3) continue;
        struct image *image = image_new(1, path, open(path, O_RDONLY));
        asyncio_identify(image, &offsets);
        if (!interpreter && image->python.kind == PYTHON_WALKED && elf_bias(&image->elf, start, offset, &interpreter_bias))
            interpreter = image_hold(image);
        image_release(image);
    }
    fclose(maps);
    if (!interpreter) exit(1);
}

/* Touches all that the sampler would pass on. */
static uint64_t use_frames(uint64_t hash) {
    for (size_t i = 0; i < walker.frames.count; i++) {
        const struct python_code *code = walker.frames.items[i].code;
        size_t size = code_bytecode(code) - code->text + code->has_bytecode * (code->bytecode_size + code->handlers_size);
        hash_bytes(0, code->text, size);
        hash = hash_bytes(hash + code_line(code, walker.frames.items[i].offset), code->text, code->name_size);
        if (is_noting) printf("%.*s ", (int)code->name_size, code->text);
    }
    return hash;
}

static uint64_t read_threads(const struct python_process *process, uint64_t hash) {
    char path[64];
    sprintf(path, "/proc/%d/task", target);
    DIR *threads = opendir(path);
    for (struct dirent *entry; (entry = readdir(threads));) {
        pid_t tid = atoi(entry->d_name);
        enum python_result result = tid ? python_walk(&walker, process, tid, &(struct window){0}, NULL) : WALK_FAILED;
        if (result == WALK_FAILED) continue;
        mixed_stack stack = {0};
        merge(&(struct halves){0, NULL, 0, UNWOUND_STUCK, walker.frames.items, walker.frames.count, result}, &stack);
        free(stack.items);
        hash = use_frames(hash);
    }
    closedir(threads);
    return hash;
}

static uint64_t read_tasks(const struct python_process *process, uint64_t hash) {
    struct asyncio asyncio = {.offsets = offsets};
    struct await_chain chain = {0};
    address_vector tasks = {0};
    heap_begin(&heap, process->serial, target, process->runtimes->layout);
    asyncio_list(&heap, process->runtimes->address, &asyncio, &tasks);
    gc_watch_vector collectors = {0};
    named_thread_vector named = {0};
    bool was_noting = is_noting;
    is_noting = false; /* every object is on the collector's lists, and would crowd out the words that matter */
    greenlets_list(&heap, process->runtimes->address, &collectors, &tasks);
    is_noting = was_noting;
    threading_list(&heap, process->runtimes->address, NULL, &named);
    for (size_t i = 0; i < named.count; i++) hash = hash_bytes(hash, named.items[i].name, strlen(named.items[i].name));
    free(collectors.items);
    free(named.items);
    for (size_t i = 0; i < tasks.count; i++) {
        chain_read(&heap, &offsets, tasks.items[i], &chain);
        if (chain.state == TASK_SUSPENDED && chain_resolve(&chain, &heap, &walker)) hash = use_frames(hash + chain.name_hash);
    }
    free(tasks.items);
    free(chain.frames.items);
    free(asyncio.registries.items);
    return hash;
}

static uint64_t read_all(uint64_t serial, const struct python_layout *layout) {
    struct python_process process = {serial, 1, {{interpreter_bias + interpreter->python.runtime, layout}}};
    return read_tasks(&process, read_threads(&process, 0));
}

static int by_address(const void *a, const void *b) { return (load64(a) > load64(b)) - (load64(a) < load64(b)); }

static void drop_repeats(void) {
    size_t count = 0;
    qsort(used.items, used.count, sizeof *used.items, by_address);
    for (size_t i = 0; i < used.count; i++)
        if (!count || used.items[i].address != used.items[count - 1].address) used.items[count++] = used.items[i];
    used.count = count;
}

/* A pointer to just before itself makes a loop, and another word's value gives an object of the wrong type. */
static struct word spoil(void) {
    static const uint64_t extremes[] = {0, 1, 0xffff, INT32_MAX, UINT32_MAX, 1ull << 47, INT64_MAX, 1ull << 63, UINT64_MAX};
    struct word word = used.items[draw(used.count)];
    uint64_t values[] = {extremes[draw(COUNT_OF(extremes))], word.value ^ 1ull << draw(64), word.value + 8 * draw(9) - 32,
                         word.address - 8 * draw(10),        used.items[draw(used.count)].value, (1ull << draw(32)) - 1};
    return (struct word){word.address, values[draw(COUNT_OF(values))]};
}

int main(int count, char **words) {
    if (count < 4) return 2;
    seed = hash_mix(strtoull(words[1], NULL, 10));
    start_target(words + 3);
    find_interpreter();
    is_noting = true;
    uint64_t sound = read_all(1, &interpreter->python.layout);
    is_noting = false;
    drop_repeats();
    int changed = 0;
    for (int round = 0; round < atoi(words[2]); round++) {
        struct python_build build = {0};
        spoils_offsets = !draw(4);
        python_identify(&interpreter->elf, &build);
        spoils_offsets = false;
        if (build.kind != PYTHON_WALKED) build = interpreter->python;
        /* Half the rounds begin with all that the walker remembers of sound memory. */
        spoilt.count = 0;
        if (draw(2)) read_all(2 + round, &build.layout);
        for (uint64_t left = 1 + draw(1 << draw(8)); left--;) PUSH(&spoilt, spoil());
        changed += read_all(2 + round, &build.layout) != sound;
    }
    printf("\n%d\n", changed);
}
