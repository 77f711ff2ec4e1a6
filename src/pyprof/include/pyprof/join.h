/* Gives every copy of this header in a process (the executable's, each library's, Python's) the same core.
 *
 * Symbols cannot do that: Python loads libraries with RTLD_LOCAL, and executables export nothing. So each ELF file
 * carries a note that leads to its pointer to the core. A newcomer looks through the notes of the loaded files, and
 * if none has a core yet it provides its own, and is never unloaded.
 *
 * Rules: runs once per ELF file, as a constructor, which the loader serialises. It makes no memory or descriptor.
 */
#ifndef PYPROF_JOIN_H
#define PYPROF_JOIN_H

#include <dlfcn.h>
#include <elf.h>

#include "hooks.h"

#if UINTPTR_MAX != UINT64_MAX
#error "pyprof.h is for 64-bit Linux: compile with -DPYPROF_NO_SPANS"
#endif

#define PYPROF_QUOTE_(text) #text
#define PYPROF_QUOTED_(macro) PYPROF_QUOTE_(macro)

#ifdef __cplusplus
extern "C" {
#endif
typedef struct { /* The start of dl_phdr_info, which libc declares only under _GNU_SOURCE. */
    uintptr_t base;
    const char *path;
    const Elf64_Phdr *headers;
    Elf64_Half header_count;
} pyprof_file_;
int pyprof_each_file_(int (*)(pyprof_file_ *, size_t, void *), void *) __asm__("dl_iterate_phdr");
void *pyprof_dlopen_(const char *, int) __asm__("dlopen") __attribute__((weak));
extern pyprof_core_t_ *pyprof_joined_ __attribute__((visibility("hidden")));
__attribute__((weak, used)) pyprof_core_t_ *pyprof_joined_ = NULL;
#ifdef __cplusplus
}
#endif

__asm__(".pushsection .note.pyprof, \"a\", %note\n"
        ".balign 4\n"
        ".long 8, 4, " PYPROF_QUOTED_(PYPROF_VERSION_) "\n"
        ".ascii \"pyprof\\0\\0\"\n"
        ".long pyprof_joined_ - .\n"
        ".popsection");

static inline int pyprof_search_file_(pyprof_file_ *file, size_t size, void *own_path) {
    (void)size;
    for (const Elf64_Phdr *header = file->headers; header < file->headers + file->header_count; header++) {
        if (header->p_type != PT_NOTE || header->p_align > 4) continue;
        uintptr_t at = file->base + header->p_vaddr, end = at + header->p_memsz;
        while (at + sizeof(Elf64_Nhdr) + 12 <= end) {
            const Elf64_Nhdr *note = (const Elf64_Nhdr *)at;
            if (note->n_type == PYPROF_VERSION_ && note->n_namesz == 8 && !memcmp(note + 1, "pyprof\0", 8)) {
                const int32_t *distance = (const int32_t *)(note + 1) + 2;
                pyprof_core_t_ **joined = (pyprof_core_t_ **)((intptr_t)distance + *distance);
                if (joined == &pyprof_joined_) *(const char **)own_path = file->path;
                if (*joined) return (pyprof_joined_ = *joined) != NULL;
            }
            at += sizeof *note + (((size_t)note->n_namesz + 3) & ~3ul) + (((size_t)note->n_descsz + 3) & ~3ul);
        }
    }
    return 0;
}

__attribute__((constructor(101))) static void pyprof_join_(void) {
    const char *own_path = NULL;
    if (pyprof_joined_ || pyprof_each_file_(pyprof_search_file_, &own_path)) return;
    int error = errno;
    if (own_path && *own_path && pyprof_dlopen_) pyprof_dlopen_(own_path, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
    pyprof_core_t_ *core = &pyprof_own_;
    core->start = pyprof_start_;
    core->stop = pyprof_stop_;
    core->leave = pyprof_leave_;
    core->async_start = pyprof_async_start_;
    core->async_stop = pyprof_async_stop_;
    core->unmatched = pyprof_unmatched_;
    core->point = pyprof_point_;
    core->chunks = PYPROF_DEFAULT_CHUNKS_;
    core->file = -1;
    pthread_mutex_init(&core->reading, NULL);
    core->has_key = !pthread_key_create(&core->key, pyprof_thread_ends_);
    core->failed = pthread_atfork(pyprof_before_fork_, pyprof_in_parent_, pyprof_in_child_) != 0;
    pyprof_joined_ = core;
    errno = error;
}

static inline pyprof_core_t_ *pyprof_core_(void) {
    if (__builtin_expect(!pyprof_joined_, 0)) pyprof_join_(); /* from an even earlier constructor */
    return pyprof_joined_;
}

#endif
