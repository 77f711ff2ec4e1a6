/* Takes no lock. The offsets that a file publishes are untrusted, and are checked once, here. */
#include "walk/python_build.h"

#include <stdio.h>

#include "walk/frame_objects.h"

/* From the headers in Include/internal, for 64-bit builds. They hold across each version's releases. */
static const struct python_layout before_3_13[] = {
    {.minor = 11, .runtime_interpreters = 40, .runtime_gil = 360, .runtime_signal_flag = 352,
     .interpreter_next = 0, .interpreter_threads = 16, .interpreter_collecting = 848,
     .thread_next = 8, .thread_interpreter = 16, .thread_native_id = 160, .thread_frame = 56,
     .cframe_frame = 8, .cframe_previous = 16,
     .frame_size = 72, .frame_previous = 48, .frame_code = 32, .frame_instruction = 56, .frame_owner = 69,
     .frame_is_entry = 68,
     .code_first_line = 72, .code_file = 112, .code_name = 128, .code_lines = 136, .code_bytecode = 184,
     .object_type = 8, .object_length = 16, .type_name = 24, .bytes_data = 32,
     .string_state = 32, .string_kind_shift = 2, .string_length = 16, .string_ascii_data = 48, .string_data = 72},
    {.minor = 12, .runtime_interpreters = 40, .runtime_signal_flag = 1512,
     .interpreter_next = 0, .interpreter_threads = 72, .interpreter_gil = 384, .interpreter_collecting = 312,
     .thread_next = 8, .thread_interpreter = 16, .thread_native_id = 144, .thread_frame = 56,
     .cframe_frame = 0, .cframe_previous = 8,
     .frame_size = 72, .frame_previous = 8, .frame_code = 0, .frame_instruction = 56, .frame_owner = 70,
     .code_first_line = 68, .code_file = 112, .code_name = 128, .code_lines = 136, .code_bytecode = 192,
     .object_type = 8, .object_length = 16, .type_name = 24, .bytes_data = 32,
     .string_state = 32, .string_kind_shift = 2, .string_length = 16, .string_ascii_data = 40, .string_data = 56},
};

/* From 3.13, _PyRuntime starts with _Py_DebugOffsets: words, in a group per structure. These are the
 * indexes of the groups, and of the fields that move within their group. */
static const struct published {
    uint8_t interpreter_gc, interpreter_gil, thread, thread_native_id, frame, code, object, type, bytes, string, gc;
} from_3_13[] = {
    {10, 14, 19, 25, 28, 34, 44, 46, 64, 67, 71},
    {11, 15, 22, 28, 31, 39, 50, 52, 74, 77, 81},
    {11, 15, 22, 31, 39, 47, 58, 60, 86, 89, 94},
};

static bool is_sane(const struct python_layout *layout) {
    uint32_t in_frame = MAX(MAX(layout->frame_previous, layout->frame_code), layout->frame_instruction);
    uint32_t in_thread = MAX(MAX(layout->thread_next, layout->thread_interpreter), layout->thread_frame);
    uint32_t in_code = MAX(MAX(layout->code_file, layout->code_name), layout->code_first_line);
    return layout->frame_size <= 256 && in_frame + 8 <= layout->frame_size &&
           layout->frame_owner < layout->frame_size && layout->frame_copy + 4 <= layout->frame_size &&
           in_thread < layout->thread_native_id && layout->thread_native_id <= 504 &&
           in_code + 4 <= layout->code_lines && MAX(layout->code_lines, layout->code_copies) <= 248 &&
           layout->object_type + 8 == layout->object_length && layout->object_length + 8 <= layout->code_first_line &&
           MAX(layout->string_state, layout->string_length) + 8 <= layout->string_ascii_data &&
           layout->string_ascii_data <= 128;
}

static bool read_published(const uint64_t *word, size_t count, struct python_build *build) {
    uint32_t minor = build->version >> 16 & 0xff;
    if (minor - 13 >= COUNT_OF(from_3_13)) return false;
    for (size_t i = 3; i < count; i++)
        if (word[i] >> 24) return false;
    const struct published *at = &from_3_13[minor - 13];
    bool copies = build->free_threaded && minor >= 14;
    build->layout = (struct python_layout){
        .minor = minor, .runtime_interpreters = word[5],
        .interpreter_next = word[8], .interpreter_threads = word[9], .interpreter_gil = word[at->interpreter_gil],
        .interpreter_collecting = word[at->interpreter_gc] + word[at->gc + 1],
        .thread_next = word[at->thread + 2], .thread_interpreter = word[at->thread + 3],
        .thread_frame = word[at->thread + 4], .thread_native_id = word[at->thread_native_id],
        .frame_previous = word[at->frame + 1], .frame_code = word[at->frame + 2],
        .frame_instruction = word[at->frame + 3], .frame_size = word[at->frame + 4],
        .frame_owner = word[at->frame + 5], .frame_copy = copies ? word[at->frame + 7] : 0,
        .code_file = word[at->code + 1], .code_name = word[at->code + 3], .code_lines = word[at->code + 4],
        .code_first_line = word[at->code + 5], .code_bytecode = word[at->code + 9],
        .code_copies = copies ? word[at->code + 10] : 0,
        .object_type = word[at->object + 1], .type_name = word[at->type + 1],
        .object_length = word[at->bytes + 1], .bytes_data = word[at->bytes + 2],
        .string_state = word[at->string + 1], .string_kind_shift = copies ? 8 : 2,
        .string_length = word[at->string + 2], .string_ascii_data = word[at->string + 3],
        .string_data = word[at->string + 3] + 16,
    };
    return is_sane(&build->layout);
}

/* A program that has CPython linked in, and exports nothing, still holds the tag of its .pyc files. */
static uint32_t version_from_cache_tag(const struct elf *elf) {
    Elf64_Shdr section;
    if (!elf_section(elf, ".rodata", &section)) return 0;
    char text[1 << 16];
    for (uint64_t at = 0; at < MIN(section.sh_size, 256u << 20); at += sizeof text - 16) {
        size_t size = elf_read(elf, section.sh_addr + at, text, sizeof text);
        for (uint32_t minor = 11; minor <= 12; minor++) {
            char tag[16];
            if (memmem(text, size, tag, snprintf(tag, sizeof tag, "cpython-3%u", minor) + 1))
                return 3 << 24 | minor << 16 | 0xfff0; /* the micro version is not known */
        }
    }
    return 0;
}

static bool choose_layout(const struct elf *elf, struct python_build *build) {
    uint64_t word[100] = {0};
    Elf64_Sym symbol;
    elf_read(elf, build->runtime, word, sizeof word);
    bool publishes = !memcmp(word, "xdebugpy", 8);
    if (publishes) {
        build->version = word[1];
        build->free_threaded = word[2];
    } else if (elf_exported(elf, "Py_Version", &symbol) || elf_private(elf, "Py_Version", &symbol)) {
        elf_read(elf, symbol.st_value, &build->version, sizeof build->version);
    } else if (!elf_exported(elf, "Py_GetVersion", &symbol)) {
        build->version = version_from_cache_tag(elf);
    }
    uint32_t minor = build->version >> 16 & 0xff;
    if (build->version >> 24 != 3 || is_alpha_or_beta(build->version)) return false;
    if (publishes) return read_published(word, minor == 13 ? 73 : minor == 14 ? 83 : 96, build);
    /* A build that traces references has a longer object header. */
    if (minor - 11 >= COUNT_OF(before_3_13) || elf_exported(elf, "_Py_ForgetReference", &symbol)) return false;
    build->layout = before_3_13[minor - 11];
    return true;
}

void python_identify(const struct elf *elf, struct python_build *build) {
    Elf64_Sym symbol;
    Elf64_Shdr section;
    if (elf_exported(elf, "_PyRuntime", &symbol)) build->runtime = symbol.st_value;
    else if (elf_section(elf, ".PyRuntime", &section)) build->runtime = section.sh_addr;
    else if (!elf_exported(elf, "Py_GetVersion", &symbol)) return;

    const char *loop = "_PyEval_EvalFrameDefault";
    bool has_loop = elf_exported(elf, loop, &symbol) || (build->runtime && elf_private(elf, loop, &symbol));
    if (has_loop) build->loop_start = symbol.st_value, build->loop_size = symbol.st_size;
    bool is_known = (build->runtime && choose_layout(elf, build)) || frame_objects_identify(elf, build);
    build->kind = is_known ? PYTHON_WALKED : PYTHON_FOREIGN;
}
