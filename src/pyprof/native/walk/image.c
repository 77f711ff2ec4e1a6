/* Allocates; takes no lock. */
#include "walk/image.h"

#include "walk/span_owner.h"

#include <stdio.h>
#include <unistd.h>

/* For a build that the walker does not know. */
static uint32_t version_in_name(const char *path) {
    const char *name = strstr(basename(path), "python");
    uint8_t major, minor;
    return name && sscanf(name, "python%hhu.%hhu", &major, &minor) == 2 ? (uint32_t)major << 24 | minor << 16 | 0xfff0
                                                                        : 0;
}

bool image_is_named_python(const char *path) {
    return !strncmp(basename(path), "python", 6) || !strncmp(basename(path), "libpython", 9);
}

/* The module is greenlet._greenlet, and before its release 1.0 plain greenlet. */
bool image_is_named_greenlet(const char *path) {
    return strstr(path, "greenlet/_greenlet.") || !strncmp(basename(path), "greenlet.", 9);
}

static void identify_spans(struct image *image) {
    Elf64_Sym symbol;
    if (!strncmp(basename(image->path), "_spans.", 7) && elf_exported(&image->elf, OWNER_GUIDE_SYMBOL, &symbol))
        image->owner_guide = symbol.st_value;
}

static void identify_agent(struct image *image) {
    Elf64_Sym symbol;
    Elf64_Shdr section;
    if (!(image->agent.is_it = elf_exported(&image->elf, "__pyprof_agent_held", &symbol))) return;
    /* A copy from memory has no sections. */
    if (!elf_section(&image->elf, "pyprof_passes_on", &section)) section = (Elf64_Shdr){.sh_size = UINT64_MAX};
    image->agent.passing_start = section.sh_addr;
    image->agent.passing_size = section.sh_size;
}

struct image *image_new(uint32_t id, const char *path, int file) {
    struct image *image = NEW(struct image);
    image->references = 1;
    image->id = id;
    image->path = must(strdup(path));
    image->is_greenlet = image_is_named_greenlet(path);
    if (elf_open(&image->elf, file)) {
        identify_agent(image);
        identify_spans(image);
        python_identify(&image->elf, &image->python);
        if (image->python.kind && !image->python.version) image->python.version = version_in_name(path);
        image->is_interpreter = image->python.kind && image_is_named_python(path);
        /* 3.6's GIL is known only as a static lock, and a program with CPython linked in has its own too. */
        if (image->python.layout.minor == 6 && !image->is_interpreter) image->python.layout.gil_size = 0;
    } else {
        if (file >= 0) close(file);
        image->elf = (struct elf){.file = -1};
    }
    return image;
}

struct image *image_hold(struct image *image) {
    if (image) image->references++;
    return image;
}

void image_release(struct image *image) {
    if (!image || --image->references) return;
    if (image->elf.file >= 0) close(image->elf.file);
    eh_index_free(&image->unwind_index);
    free(image->path);
    free(image);
}

/* The index of the first mapping that ends above an address. */
static size_t first_above(const address_space *space, uint64_t address) {
    size_t low = 0, high = space->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (space->items[middle].end <= address) low = middle + 1;
        else high = middle;
    }
    return low;
}

const struct mapping *space_find(const address_space *space, uint64_t address) {
    size_t at = first_above(space, address);
    return at < space->count && space->items[at].start <= address ? &space->items[at] : NULL;
}

void space_map(address_space *space, struct mapping mapping) {
    if (mapping.start >= mapping.end) return;
    size_t first = first_above(space, mapping.start), last = first, count = 0;
    while (last < space->count && space->items[last].start < mapping.end) last++;

    struct mapping pieces[3];
    if (first < last && space->items[first].start < mapping.start) {
        pieces[count] = space->items[first];
        pieces[count++].end = mapping.start;
    }
    pieces[count++] = mapping;
    if (first < last && space->items[last - 1].end > mapping.end) {
        pieces[count] = space->items[last - 1];
        pieces[count++].start = mapping.end;
    }
    for (size_t i = 0; i < count; i++) image_hold(pieces[i].image);
    for (size_t i = first; i < last; i++) image_release(space->items[i].image);
    RESERVE(space, space->count + 2);
    memmove(space->items + first + count, space->items + last, (space->count - last) * sizeof mapping);
    memcpy(space->items + first, pieces, count * sizeof mapping);
    space->count += count - (last - first);
}

void space_copy(address_space *copy, const address_space *space) {
    space_clear(copy);
    APPEND(copy, space->items, space->count);
    for (size_t i = 0; i < copy->count; i++) image_hold(copy->items[i].image);
}

void space_clear(address_space *space) {
    for (size_t i = 0; i < space->count; i++) image_release(space->items[i].image);
    free(space->items);
    *space = (address_space){0};
}
