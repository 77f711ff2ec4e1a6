/* Takes no lock. Every loop is bounded by a constant, whatever the file claims. */
#include "walk/elf.h"

#include <unistd.h>

#include "walk/arch.h"

#define MAX_SECTIONS 256
#define MAX_DYNAMIC_BYTES 8192
#define MAX_CHAIN 1024
#define MAX_SYMBOLS (4u << 20)

static bool read_at(const struct elf *elf, uint64_t offset, void *into, size_t size) {
    for (size_t i = 0; elf->is_loaded && i < elf->segment_count; i++) {
        const Elf64_Phdr *segment = &elf->segments[i];
        if (segment->p_type == PT_LOAD && offset - segment->p_offset < segment->p_filesz)
            return elf_read(elf, segment->p_vaddr + offset - segment->p_offset, into, size) == size;
    }
    return pread(elf->file, into, size, (off_t)offset) == (ssize_t)size;
}

static void find_build_id(struct elf *elf, const Elf64_Phdr *segment) {
    uint8_t notes[512];
    uint64_t size = MIN(segment->p_filesz, sizeof notes), align = segment->p_align == 8 ? 7 : 3;
    if (!read_at(elf, segment->p_offset, notes, size)) return;
    for (uint64_t at = 0; at + sizeof(Elf64_Nhdr) <= size;) {
        Elf64_Nhdr note;
        memcpy(&note, notes + at, sizeof note);
        uint64_t name = at + sizeof note, body = (name + note.n_namesz + align) & ~align;
        if (body + note.n_descsz > size) return;
        if (note.n_type == NT_GNU_BUILD_ID && note.n_namesz == 4 && !memcmp(notes + name, "GNU", 4) &&
            note.n_descsz <= sizeof elf->build_id) {
            memcpy(elf->build_id, notes + body, elf->build_id_size = note.n_descsz);
            return;
        }
        at = (body + note.n_descsz + align) & ~align;
    }
}

bool elf_open(struct elf *elf, int file) {
    *elf = (struct elf){.file = file};
    Elf64_Ehdr *header = &elf->header;
    if (!read_at(elf, 0, header, sizeof *header) || memcmp(header->e_ident, ELFMAG, SELFMAG) ||
        header->e_ident[EI_CLASS] != ELFCLASS64 || header->e_machine != arch_elf_machine)
        return false;
    size_t count = MIN(header->e_phnum, COUNT_OF(elf->segments));
    if (!read_at(elf, header->e_phoff, elf->segments, count * sizeof(Elf64_Phdr))) return false;
    elf->segment_count = count;
    for (size_t i = 0; i < count && !elf->build_id_size; i++)
        if (elf->segments[i].p_type == PT_NOTE) find_build_id(elf, &elf->segments[i]);
    return true;
}

void elf_open_loaded(struct elf *elf, uint64_t bias, const Elf64_Phdr *segments, size_t count) {
    *elf = (struct elf){.file = -1, .is_loaded = true, .bias = bias, .segment_count = MIN(count, COUNT_OF(elf->segments))};
    memcpy(elf->segments, segments, elf->segment_count * sizeof *segments);
    read_at(elf, 0, &elf->header, sizeof elf->header);
    elf->header.e_shnum = 0;
    for (size_t i = 0; i < elf->segment_count && !elf->build_id_size; i++)
        if (segments[i].p_type == PT_NOTE) find_build_id(elf, &segments[i]);
}

const Elf64_Phdr *elf_segment(const struct elf *elf, uint32_t type) {
    for (size_t i = 0; i < elf->segment_count; i++)
        if (elf->segments[i].p_type == type) return &elf->segments[i];
    return NULL;
}

size_t elf_read(const struct elf *elf, uint64_t address, void *into, size_t size) {
    for (const Elf64_Phdr *segment = elf->segments; segment < elf->segments + elf->segment_count; segment++) {
        uint64_t offset = address - segment->p_vaddr;
        if (segment->p_type != PT_LOAD || offset >= segment->p_filesz) continue;
        size = MIN(size, segment->p_filesz - offset);
        if (elf->is_loaded) return segment->p_flags & PF_R ? memcpy(into, (void *)(elf->bias + address), size), size : 0;
        ssize_t done = pread(elf->file, into, size, (off_t)(segment->p_offset + offset));
        return MAX(done, 0);
    }
    return 0;
}

bool elf_bias(const struct elf *elf, uint64_t start, uint64_t file_offset, uint64_t *bias) {
    uint64_t page_mask = (uint64_t)getpagesize() - 1;
    for (const Elf64_Phdr *segment = elf->segments; segment < elf->segments + elf->segment_count; segment++) {
        if (segment->p_type == PT_LOAD && segment->p_flags & PF_X &&
            file_offset >= (segment->p_offset & ~page_mask) &&
            file_offset < segment->p_offset + segment->p_filesz) {
            *bias = start - file_offset + segment->p_offset - segment->p_vaddr;
            return true;
        }
    }
    return false;
}

static bool is_named(const struct elf *elf, uint64_t offset, const char *name) {
    char found[64];
    size_t size = strlen(name) + 1;
    return size <= sizeof found && read_at(elf, offset, found, size) && !memcmp(found, name, size);
}

static bool section_at(const struct elf *elf, size_t index, Elf64_Shdr *section) {
    return index < elf->header.e_shnum &&
           read_at(elf, elf->header.e_shoff + index * sizeof *section, section, sizeof *section);
}

bool elf_section(const struct elf *elf, const char *name, Elf64_Shdr *section) {
    Elf64_Shdr names;
    if (!section_at(elf, elf->header.e_shstrndx, &names)) return false;
    for (size_t i = 1; i < MAX_SECTIONS && section_at(elf, i, section); i++)
        if (is_named(elf, names.sh_offset + section->sh_name, name)) return true;
    return false;
}

static uint32_t word_at(const struct elf *elf, uint64_t address) {
    uint32_t word = 0;
    elf_read(elf, address, &word, sizeof word);
    return word;
}

struct dynamic {
    uint64_t symbols, strings, gnu_hash, hash;
};

static struct dynamic read_dynamic(const struct elf *elf) {
    struct dynamic dynamic = {0};
    const Elf64_Phdr *segment = elf_segment(elf, PT_DYNAMIC);
    size_t size = segment ? MIN(segment->p_filesz, MAX_DYNAMIC_BYTES) : 0;
    Elf64_Dyn *entries = must(malloc(size + 1));
    if (segment) size = elf_read(elf, segment->p_vaddr, entries, size);
    for (Elf64_Dyn *entry = entries; entry < entries + size / sizeof *entry && entry->d_tag; entry++) {
        if (elf->is_loaded && entry->d_un.d_ptr >= elf->bias) entry->d_un.d_ptr -= elf->bias; /* the loader added it */
        if (entry->d_tag == DT_SYMTAB) dynamic.symbols = entry->d_un.d_ptr;
        if (entry->d_tag == DT_STRTAB) dynamic.strings = entry->d_un.d_ptr;
        if (entry->d_tag == DT_GNU_HASH) dynamic.gnu_hash = entry->d_un.d_ptr;
        if (entry->d_tag == DT_HASH) dynamic.hash = entry->d_un.d_ptr;
    }
    free(entries);
    return dynamic;
}

static bool defines(const struct elf *elf, const struct dynamic *dynamic, uint64_t index, const char *name,
                    Elf64_Sym *symbol) {
    char found[64];
    size_t size = strlen(name) + 1;
    return elf_read(elf, dynamic->symbols + index * sizeof *symbol, symbol, sizeof *symbol) == sizeof *symbol &&
           symbol->st_shndx != SHN_UNDEF && size <= sizeof found &&
           elf_read(elf, dynamic->strings + symbol->st_name, found, size) == size && !memcmp(found, name, size);
}

static bool in_gnu_hash(const struct elf *elf, const struct dynamic *dynamic, const char *name, Elf64_Sym *symbol) {
    uint32_t hash = 5381, head[4]; /* buckets, first hashed symbol, words of filter, shift */
    for (const char *letter = name; *letter; letter++) hash = hash * 33 + (uint8_t)*letter;
    if (elf_read(elf, dynamic->gnu_hash, head, sizeof head) != sizeof head || !head[0]) return false;
    uint64_t buckets = dynamic->gnu_hash + sizeof head + 8ull * head[2], chains = buckets + 4ull * head[0];
    uint64_t index = word_at(elf, buckets + 4ull * (hash % head[0]));
    for (int step = 0; index && index >= head[1] && step < MAX_CHAIN; step++, index++) {
        uint32_t link = word_at(elf, chains + 4 * (index - head[1]));
        if ((link | 1) == (hash | 1) && defines(elf, dynamic, index, name, symbol)) return true;
        if (link & 1) break;
    }
    return false;
}

uint32_t elf_sysv_hash(const char *name) {
    uint32_t hash = 0;
    for (const char *letter = name; *letter; letter++) {
        hash = (hash << 4) + (uint8_t)*letter;
        hash = (hash ^ (hash >> 24 & 0xf0)) & 0x0fffffff;
    }
    return hash;
}

static bool in_sysv_hash(const struct elf *elf, const struct dynamic *dynamic, const char *name, Elf64_Sym *symbol) {
    uint32_t hash = elf_sysv_hash(name), buckets = word_at(elf, dynamic->hash);
    uint64_t index = buckets ? word_at(elf, dynamic->hash + 8 + 4ull * (hash % buckets)) : 0;
    for (int step = 0; index && step < MAX_CHAIN; step++) {
        if (defines(elf, dynamic, index, name, symbol)) return true;
        index = word_at(elf, dynamic->hash + 8 + 4 * (buckets + index));
    }
    return false;
}

bool elf_exported(const struct elf *elf, const char *name, Elf64_Sym *symbol) {
    struct dynamic dynamic = read_dynamic(elf);
    if (dynamic.gnu_hash) return in_gnu_hash(elf, &dynamic, name, symbol);
    return dynamic.hash && in_sysv_hash(elf, &dynamic, name, symbol);
}

bool elf_private(const struct elf *elf, const char *name, Elf64_Sym *symbol) {
    Elf64_Shdr table, names;
    if (!elf_section(elf, ".symtab", &table) || !section_at(elf, table.sh_link, &names)) return false;
    size_t count = MIN(table.sh_size / sizeof *symbol, MAX_SYMBOLS), size = strlen(name) + 1;
    size_t names_size = MIN(names.sh_size, 16 * MAX_SYMBOLS);
    char *strings = must(malloc(names_size + 1));
    bool found = false, readable = read_at(elf, names.sh_offset, strings, names_size);
    for (size_t first = 0; readable && !found && first < count; first += 1024) {
        Elf64_Sym symbols[1024];
        size_t batch = MIN(count - first, COUNT_OF(symbols));
        readable = read_at(elf, table.sh_offset + first * sizeof *symbol, symbols, batch * sizeof *symbol);
        for (size_t i = 0; readable && !found && i < batch; i++) {
            *symbol = symbols[i];
            found = symbol->st_shndx != SHN_UNDEF && symbol->st_name + size <= names_size &&
                    !memcmp(strings + symbol->st_name, name, size);
        }
    }
    free(strings);
    return found;
}
