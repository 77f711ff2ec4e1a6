/* Looks up dynamic symbols in place. dlsym would not do: it allocates, changes dlerror, and for a function
 * whose address a program takes it may give the program's own stub, which leads back to the hook. */
#include "agent/core.h"

#define HIDDEN_VERSION 0x8000

void symbols_read(struct object *object) {
    const struct library *library = &object->library;
    const Elf64_Phdr *segment = elf_segment(&object->image.elf, PT_DYNAMIC);
    uint64_t value[DT_NUM] = {0}, gnu_hash = 0, versions = 0, needed = 0, defined = 0, relative = 0;
    for (const Elf64_Dyn *entry = segment ? (void *)(library->bias + segment->p_vaddr) : NULL; entry && entry->d_tag; entry++) {
        if ((uint64_t)entry->d_tag < DT_NUM) value[entry->d_tag] = entry->d_un.d_val;
        if (entry->d_tag == DT_GNU_HASH) gnu_hash = entry->d_un.d_ptr;
        if (entry->d_tag == DT_VERSYM) versions = entry->d_un.d_ptr;
        if (entry->d_tag == DT_VERNEED) needed = entry->d_un.d_ptr;
        if (entry->d_tag == DT_VERDEF) defined = entry->d_un.d_ptr;
        if (entry->d_tag == DT_RELACOUNT) relative = entry->d_un.d_val;
    }
/* The loader adds the bias where the dynamic section is writable. gVisor's vDSO is linked in the kernel's half. */
#define POINTER(address) ((void *)((address) && (int64_t)(address) < (int64_t)library->start ? (address) + library->bias : (address)))
    object->symbols = POINTER(value[DT_SYMTAB]);
    object->strings = POINTER(value[DT_STRTAB]);
    object->sysv_hash = POINTER(value[DT_HASH]);
    object->gnu_hash = POINTER(gnu_hash);
    object->versions = POINTER(versions);
    object->versions_needed = POINTER(needed);
    object->versions_defined = POINTER(defined);
    const Elf64_Rela *data = POINTER(value[DT_RELA]), *calls = POINTER(value[DT_JMPREL]);
    object->relocations[0] = object->relocations[1] = (struct relocations){0};
    if (data) object->relocations[0] = (struct relocations){data + relative, data + value[DT_RELASZ] / sizeof *data};
    if (calls) object->relocations[1] = (struct relocations){calls, calls + value[DT_PLTRELSZ] / sizeof *calls};
}

uint32_t symbol_hash(const char *name) {
    uint32_t hash = 5381;
    while (*name) hash = hash * 33 + (uint8_t)*name++;
    return hash;
}

/* `older` is the number of a version that is not the default one, or 0. */
static bool defines(const struct object *object, uint32_t index, const char *name, uint16_t older) {
    const Elf64_Sym *symbol = &object->symbols[index];
    uint16_t version = object->versions ? object->versions[index] : 0;
    return symbol->st_shndx != SHN_UNDEF && (older ? version == (older | HIDDEN_VERSION) : !(version & HIDDEN_VERSION)) &&
           !strcmp(object->strings + symbol->st_name, name);
}

static Elf64_Sym *look_up(const struct object *object, const char *name, uint16_t older) {
    const uint32_t *table = object->gnu_hash;
    if (table && table[0]) {
        uint32_t hash = symbol_hash(name);
        const uint32_t *buckets = table + 4 + 2 * table[2], *chains = buckets + table[0];
        for (uint32_t index = buckets[hash % table[0]]; index && index >= table[1]; index++) {
            uint32_t link = chains[index - table[1]];
            if ((link | 1) == (hash | 1) && defines(object, index, name, older)) return &object->symbols[index];
            if (link & 1) break;
        }
    } else if ((table = object->sysv_hash) && table[0]) {
        for (uint32_t index = table[2 + elf_sysv_hash(name) % table[0]]; index; index = table[2 + table[0] + index])
            if (defines(object, index, name, older)) return &object->symbols[index];
    }
    return NULL;
}

Elf64_Sym *symbol_defined(const struct object *object, const char *name) { return look_up(object, name, 0); }

#define AFTER(entry, distance) ((distance) ? (const void *)((const char *)(entry) + (distance)) : NULL)

static const char *version_needed(const struct object *object, uint32_t index) {
    uint16_t number = object->versions ? object->versions[index] & ~HIDDEN_VERSION : 0;
    for (const Elf64_Verneed *file = object->versions_needed; file; file = AFTER(file, file->vn_next))
        for (const Elf64_Vernaux *each = AFTER(file, file->vn_aux); each; each = AFTER(each, each->vna_next))
            if (each->vna_other == number) return object->strings + each->vna_name;
    return NULL;
}

void *symbol_of_older_version(const struct object *definer, const struct object *user, uint32_t index) {
    const char *wanted = version_needed(user, index), *name = user->strings + user->symbols[index].st_name;
    for (const Elf64_Verdef *each = definer->versions_defined; each && wanted; each = AFTER(each, each->vd_next)) {
        const Elf64_Verdaux *first = AFTER(each, each->vd_aux);
        if (!first || strcmp(definer->strings + first->vda_name, wanted)) continue;
        const Elf64_Sym *symbol = look_up(definer, name, each->vd_ndx);
        return symbol ? (void *)(definer->library.bias + symbol->st_value) : NULL;
    }
    return NULL;
}

static void *address_in(const struct object *object, const char *name) {
    const Elf64_Sym *symbol = object->is_agent ? NULL : symbol_defined(object, name);
    if (!symbol || ELF64_ST_TYPE(symbol->st_info) == STT_TLS) return NULL;
    void *address = (void *)(object->library.bias + symbol->st_value);
    return ELF64_ST_TYPE(symbol->st_info) == STT_GNU_IFUNC ? ((void *(*)(uint64_t))address)(0) : address;
}

void *library_symbol(const struct library *library, const char *name) {
    if (library) return address_in((const struct object *)library, name);
    void *address = NULL;
    lock_take(&objects_lock);
    for (const struct object *object = objects; object && !address; object = object->next) address = address_in(object, name);
    lock_release(&objects_lock);
    return address;
}

bool library_uses(const struct library *library, const char *name) {
    const struct object *object = (const struct object *)library;
    for (const struct relocations *list = object->relocations; list < object->relocations + 2; list++)
        for (const Elf64_Rela *entry = list->first; entry < list->end; entry++)
            if (ELF64_R_SYM(entry->r_info) && !strcmp(object->strings + object->symbols[ELF64_R_SYM(entry->r_info)].st_name, name))
                return true;
    return false;
}
