/* The parts of an ELF file that a walk needs. The file is untrusted, and may be rewritten while it is
 * open, so it is read with pread and never mapped. After elf_open any thread may call these. */
#pragma once

#include <elf.h>

#include "base/base.h"

struct elf {
    int file;
    bool is_loaded; /* in this process, with this bias: then it is read from memory, and has no sections */
    uint64_t bias;
    Elf64_Ehdr header;
    Elf64_Phdr segments[32];
    size_t segment_count;
    uint8_t build_id[32];
    size_t build_id_size;
};

/* False if the file is not ELF for this machine. It does not take the descriptor. */
bool elf_open(struct elf *elf, int file);
void elf_open_loaded(struct elf *elf, uint64_t bias, const Elf64_Phdr *segments, size_t count);
uint32_t elf_sysv_hash(const char *name);
const Elf64_Phdr *elf_segment(const struct elf *elf, uint32_t type);
/* Reads what the file holds at a virtual address. Returns how many bytes there were. */
size_t elf_read(const struct elf *elf, uint64_t address, void *into, size_t size);
/* What to add to a virtual address, given that the code at `file_offset` is mapped at `start`. */
bool elf_bias(const struct elf *elf, uint64_t start, uint64_t file_offset, uint64_t *bias);
bool elf_section(const struct elf *elf, const char *name, Elf64_Shdr *section);
/* Looks up a symbol that the file defines and exports. */
bool elf_exported(const struct elf *elf, const char *name, Elf64_Sym *symbol);
/* Looks up a symbol in the full symbol table, by reading all of it. */
bool elf_private(const struct elf *elf, const char *name, Elf64_Sym *symbol);
