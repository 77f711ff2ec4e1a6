/* The calls of bpf(2) that the sampler makes. Any thread may call them. Nothing is pinned: a program or a map lasts
 * while a descriptor or a perf event refers to it. */
#pragma once

#include <linux/bpf.h>

#include "base/base.h"

#define MAP_MMAPABLE (1u << 10)

/* These return a descriptor, or a negative errno. */
int program_load(const struct bpf_insn *code, size_t count);
int map_create(enum bpf_map_type type, size_t key_size, size_t value_size, size_t entries, uint32_t flags);

bool map_update(int map, const void *key, const void *value);
void map_delete(int map, const void *key);
