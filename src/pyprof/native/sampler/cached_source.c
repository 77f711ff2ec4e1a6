/* Reads source that exists only in a process's memory: IPython, attrs, doctest and others put what they compile in
 * linecache.cache, for tracebacks. Runs on Python's main thread while the process runs on, so the caller checks
 * the text against the code. It also reads which file a module came from. */
#include "sampler/sampler.h"
#include "walk/python_objects.h"

#define MAX_LINES 20000

enum { CACHE_ENTRY_ITEMS = 4, CACHE_ENTRY_LINES = 2, METHOD_SELF = 8, LIST_ITEMS = 8 };

static uint64_t length_of(struct heap *heap, uint64_t sequence) { return heap_word(heap, fields_of(heap, sequence)); }

/* From 3.14 a tuple keeps its hash ahead of its items. */
static uint64_t tuple_item(struct heap *heap, uint64_t tuple, size_t index) {
    return heap_word(heap, fields_of(heap, tuple) + (heap->layout->minor >= 14 ? 16 : 8) + 8 * index);
}

static bool read_lines(struct heap *heap, uint64_t modules, const char *file, size_t most, byte_vector *text) {
    uint64_t cache = object_attribute(heap, dict_find(heap, modules, "linecache", NULL), "cache");
    uint64_t entry = dict_find(heap, cache, file, NULL);
    if (!entry || length_of(heap, entry) != CACHE_ENTRY_ITEMS) return false;
    uint64_t lines = tuple_item(heap, entry, CACHE_ENTRY_LINES);
    uint64_t count = length_of(heap, lines), items = heap_word(heap, fields_of(heap, lines) + LIST_ITEMS);
    for (size_t i = 0; i < MIN(count, MAX_LINES); i++) {
        uint64_t line = heap_word(heap, items + 8 * i);
        size_t before = text->count;
        if (object_kind(heap, line) != OBJECT_STRING || !string_append(heap->tid, heap->layout, line, text))
            return false;
        if (text->count == before || text->items[text->count - 1] != '\n') PUSH(text, '\n');
        if (text->count > most) return false;
    }
    return text->count;
}

/* get_ipython().compile._filename_map[file] */
static uint32_t cell_number(struct heap *heap, uint64_t modules, const char *file) {
    uint64_t method = object_attribute(heap, dict_find(heap, modules, "__main__", NULL), "get_ipython");
    if (!method) method = object_attribute(heap, dict_find(heap, modules, "builtins", NULL), "get_ipython");
    uint64_t shell = method ? heap_word(heap, fields_of(heap, method) + METHOD_SELF) : 0;
    uint64_t numbers = object_attribute(heap, object_attribute(heap, shell, "compile"), "_filename_map");
    uint64_t number;
    return int_read(heap, dict_find(heap, numbers, file, NULL), &number) ? number : 0;
}

static bool read_module_file(struct heap *heap, uint64_t modules, const char *module, size_t most, byte_vector *text) {
    uint64_t file = object_attribute(heap, dict_find(heap, modules, module, NULL), "__file__");
    return object_kind(heap, file) == OBJECT_STRING && string_append(heap->tid, heap->layout, file, text) &&
           text->count && text->count <= most;
}

/* Each generated file asks, so the pages themselves, a megabyte, are not cleared. */
static struct heap *heap_without_pages(void) {
    struct heap *heap = must(malloc(sizeof *heap));
    memset(heap, 0, offsetof(struct heap, pages));
    for (size_t i = 0; i < HEAP_PAGES; i++)
        heap->pages[i].address = heap->pages[i].epoch = 0;
    return heap;
}

typedef bool text_reader(struct heap *heap, uint64_t modules, const char *name, size_t most, byte_vector *text);

static size_t copy_text(struct sampler *sampler, pid_t pid, text_reader *read_text, const char *name, uint8_t *into,
                        size_t size, uint32_t *cell) {
    struct python_process python = process_table_get(&sampler->process_table, pid).python;
    struct heap *heap = heap_without_pages();
    byte_vector text = {0};
    bool is_found = false;
    for (const struct python_runtime *runtime = python.runtimes; runtime < python.runtimes + python.count && !is_found;
         runtime++) {
        heap_begin(heap, python.serial, pid, runtime->layout);
        heap_try_to_open(heap);
        uint64_t interpreter = heap_word(heap, runtime->address + runtime->layout->runtime_interpreters);
        uint64_t modules = modules_of(heap, runtime->address, interpreter);
        text.count = 0;
        if ((is_found = read_text(heap, modules, name, size, &text))) {
            memcpy(into, text.items, text.count);
            if (cell) *cell = cell_number(heap, modules, name);
        }
        heap_close(heap);
    }
    table_clear(&heap->kinds, NULL);
    free(heap);
    free(text.items);
    return is_found ? text.count : 0;
}

size_t pyprof_cached_source(struct sampler *sampler, pid_t pid, const char *file, uint8_t *into, size_t size,
                            uint32_t *cell) {
    return copy_text(sampler, pid, read_lines, file, into, size, cell);
}

size_t pyprof_module_file(struct sampler *sampler, pid_t pid, const char *module, uint8_t *into, size_t size) {
    return copy_text(sampler, pid, read_module_file, module, into, size, NULL);
}
