/* kernel.h has the rules. */
#include "sampler/bpf/kernel.h"

#include <errno.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

/* The kernel lends its helpers for reading memory only to a program under such a licence. */
#define LICENCE "Dual MIT/GPL"

/* The kernel wants the bytes that a command does not use to be zero, and an initializer clears only one member. */
#define CLEARED(name)    \
    union bpf_attr name; \
    memset(&name, 0, sizeof name)

static int call(enum bpf_cmd command, union bpf_attr *attributes) {
    int result = (int)syscall(SYS_bpf, command, attributes, sizeof *attributes);
    return result < 0 ? -errno : result;
}

/* Before Linux 5.11, programs and maps count as locked memory, even for root. */
static int create(enum bpf_cmd command, union bpf_attr *attributes) {
    int result = call(command, attributes);
    struct rlimit before, unlimited = {RLIM_INFINITY, RLIM_INFINITY};
    if (result != -EPERM || getrlimit(RLIMIT_MEMLOCK, &before) || setrlimit(RLIMIT_MEMLOCK, &unlimited)) return result;
    result = call(command, attributes);
    setrlimit(RLIMIT_MEMLOCK, &before);
    return result;
}

int program_load(const struct bpf_insn *code, size_t count) {
    CLEARED(program);
    program.prog_type = BPF_PROG_TYPE_PERF_EVENT;
    program.insns = (uintptr_t)code;
    program.insn_cnt = count;
    program.license = (uintptr_t)LICENCE;
    strcpy(program.prog_name, "pyprof");
    int result;
    while ((result = create(BPF_PROG_LOAD, &program)) == -EAGAIN) {
    } /* a signal stopped the verifier */
    return result;
}

int map_create(enum bpf_map_type type, size_t key_size, size_t value_size, size_t entries, uint32_t flags) {
    CLEARED(map);
    map.map_type = type;
    map.key_size = key_size;
    map.value_size = value_size;
    map.max_entries = entries;
    map.map_flags = flags;
    strcpy(map.map_name, "pyprof");
    return create(BPF_MAP_CREATE, &map);
}

static int change(enum bpf_cmd command, int map, const void *key, const void *value) {
    CLEARED(entry);
    entry.map_fd = map;
    entry.key = (uintptr_t)key;
    entry.value = (uintptr_t)value;
    return call(command, &entry);
}

bool map_update(int map, const void *key, const void *value) { return !change(BPF_MAP_UPDATE_ELEM, map, key, value); }

void map_delete(int map, const void *key) { change(BPF_MAP_DELETE_ELEM, map, key, NULL); }
