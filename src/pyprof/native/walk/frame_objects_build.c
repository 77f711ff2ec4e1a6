/* Takes no lock, and only reads the file. These versions publish neither their number nor their offsets. The
 * table has only what no release of a version changed: the rest is found in the file, or in the process. */
#include <stdio.h>

#include "walk/frame_objects.h"

#define MAX_RODATA_BYTES (32u << 20)
#define SEMAPHORE_BYTES 32

#define OBJECTS .has_frame_objects = true, .object_type = 8, .object_length = 16, .type_name = 24, \
                .interpreter_next = 0, .interpreter_threads = 8, .frame_previous = 24, .frame_code = 32
#define PYTHON_3 OBJECTS, .thread_next = 8, .thread_interpreter = 16, .thread_frame = 24, .bytes_data = 32, \
                 .string_state = 32, .string_kind_shift = 2, .string_length = 16, .string_ascii_data = 48, \
                 .string_data = 72
#define CODE_3_6 .code_first_line = 36, .code_bytecode = 40, .code_file = 96, .code_name = 104, .code_lines = 112
#define CODE_3_8 .code_first_line = 40, .code_bytecode = 48, .code_file = 104, .code_name = 112, .code_lines = 120
#define THREAD_3_7 .thread_native_id = 176, .thread_gilstate_counter = 160

/* Newest first, each with a function that it was the first to export. */
static const struct series {
    const char *function;
    struct python_layout layout;
} all_series[] = {
    {"PyGC_Enable", {PYTHON_3, CODE_3_8, THREAD_3_7, .minor = 10, .runtime_interpreters = 32,
                     .runtime_signal_flag = 344,
                     .frame_stack_top = 80, .frame_instruction = 96, .frame_size = 100}},
    {"PyFrame_GetCode", {PYTHON_3, CODE_3_8, THREAD_3_7, .minor = 9, .runtime_interpreters = 32,
                         .runtime_signal_flag = 344,
                         .frame_stack_top = 72, .frame_instruction = 104, .frame_size = 108}},
    {"PyConfig_InitPythonConfig", {PYTHON_3, CODE_3_8, THREAD_3_7, .minor = 8, .runtime_interpreters = 32,
                                   .runtime_signal_flag = 1144,
                                   .frame_stack_top = 72, .frame_instruction = 104, .frame_size = 108}},
    {"PyContext_New", {PYTHON_3, CODE_3_6, THREAD_3_7, .minor = 7, .runtime_interpreters = 24,
                       .frame_stack_top = 72, .frame_instruction = 104, .frame_size = 108}},
    {"PyOS_FSPath", {PYTHON_3, CODE_3_6, .minor = 6, .thread_native_id = 152, .thread_gilstate_counter = 136,
                     .frame_stack_top = 72, .frame_instruction = 120, .frame_size = 124}},
    {"PyCapsule_New", {OBJECTS, .minor = PYTHON_2_7, .thread_next = 0, .thread_interpreter = 8, .thread_frame = 16,
                       .thread_native_id = 144, .thread_gilstate_counter = 132,
                       .frame_stack_top = 72, .frame_instruction = 120, .frame_size = 124,
                       .code_bytecode = 32, .code_file = 80, .code_name = 88, .code_first_line = 96, .code_lines = 104,
                       .bytes_data = 36, .string_length = 16, .string_ascii_data = 36}},
};

/* Signs of a later version, of a build that traces references, and of forks with structures of their own. */
static const char *const unknown_builds[] = {"Py_Version", "PyType_GetName", "_Py_ForgetReference",
                                             "PyStackless_Schedule", "_PyJIT_Initialize"};

static bool exports(const struct elf *elf, const char *name) {
    Elf64_Sym symbol;
    return elf_exported(elf, name, &symbol);
}

/* The address of the first 64-bit static variable that a small exported function loads, or 0. */
static uint64_t variable_loaded_by(const struct elf *elf, const char *function) {
    Elf64_Sym symbol;
    uint8_t code[96];
    if (!elf_exported(elf, function, &symbol)) return 0;
    size_t size = elf_read(elf, symbol.st_value, code, MIN(symbol.st_size, sizeof code));
    if (elf->header.e_machine == EM_X86_64) {
        for (size_t at = 0; at + 7 <= size; at++) /* mov REGISTER, [rip + OFFSET] */
            if ((code[at] & 0xfb) == 0x48 && code[at + 1] == 0x8b && (code[at + 2] & 0xc7) == 0x05)
                return symbol.st_value + at + 7 + (int32_t)load32(code + at + 3);
        return 0;
    }
    uint64_t registers[32] = {0};
    for (size_t at = 0; at + 4 <= size; at += 4) {
        uint32_t word = load32(code + at), target = word & 31, source = word >> 5 & 31, offset = word >> 10 & 0xfff;
        int64_t pages = (int32_t)((word >> 5 & 0x7ffff) << 13 | (word >> 29 & 3) << 11) >> 11;
        if ((word & 0x9f000000) == 0x90000000) /* adrp */
            registers[target] = ((symbol.st_value + at) & ~0xfffull) + pages * 4096;
        else if ((word & 0xffc00000) == 0x91000000 && registers[source]) /* add */
            registers[target] = registers[source] + offset;
        else if ((word & 0xffc00000) == 0xf9400000 && registers[source]) /* ldr */
            return registers[source] + 8 * offset;
    }
    return 0;
}

/* The part of the file's memory that starts as zeros and holds an address; or an empty range. */
static struct range bss_around(const struct elf *elf, uint64_t address) {
    for (const Elf64_Phdr *segment = elf->segments; segment < elf->segments + elf->segment_count; segment++) {
        struct range bss = {segment->p_vaddr + segment->p_filesz, segment->p_vaddr + segment->p_memsz};
        if (segment->p_type == PT_LOAD && bss.start <= address && address < bss.end) return bss;
    }
    return (struct range){0};
}

/* Before 3.7 the interpreter's state is in static variables. The list of interpreters stands in for _PyRuntime. */
static bool find_statics(const struct elf *elf, struct python_build *build) {
    struct python_layout *layout = &build->layout;
    Elf64_Sym current;
    build->runtime = variable_loaded_by(elf, "PyInterpreterState_Head");
    struct range bss = bss_around(elf, build->runtime);
    if (!bss.end) return false;
    if (elf_exported(elf, "_PyThreadState_Current", &current))
        layout->runtime_current = current.st_value - build->runtime;
    if (layout->minor == PYTHON_2_7) {
        uint64_t lock = variable_loaded_by(elf, "PyEval_ReleaseLock");
        layout->runtime_gil = lock - build->runtime;
        layout->gil_size = bss_around(elf, lock).end ? SEMAPHORE_BYTES : 0;
    } else { /* CPython allocates all its other locks */
        layout->runtime_gil = bss.start - build->runtime;
        layout->gil_size = bss.end - bss.start;
    }
    return true;
}

static bool find_runtime(const struct elf *elf, struct python_build *build) {
    Elf64_Sym runtime;
    if (!elf_exported(elf, "_PyRuntime", &runtime)) return false;
    build->runtime = runtime.st_value;
    build->layout.gil_size = runtime.st_size; /* its other locks are pointers */
    return true;
}

/* The end of PY_VERSION_HEX from the text after "3.8.", or 0. */
static uint32_t parse_release(const char *text) {
    char *rest;
    unsigned long micro = strtoul(text, &rest, 10), serial = 0;
    if (*text < '0' || *text > '9' || micro > 99) return 0;
    unsigned level = *rest == 'a' ? 0xa : *rest == 'b' ? 0xb : !strncmp(rest, "rc", 2) ? 0xc : 0xf;
    if (level != 0xf) serial = strtoul(rest + 1 + (level == 0xc), &rest, 10);
    return rest[*rest == '+'] ? 0 : micro << 8 | level << 4 | (serial & 15);
}

/* PY_VERSION is among the file's strings. The linker may have merged it into a path that ends the same. */
static uint32_t read_release(const struct elf *elf, uint32_t major, uint32_t minor) {
    Elf64_Shdr section;
    enum { CHUNK = 1 << 16, OVERLAP = 32 };
    char prefix[16], *text = must(malloc(CHUNK + 1));
    size_t length = snprintf(prefix, sizeof prefix, "%u.%u.", major, minor);
    uint64_t total = elf_section(elf, ".rodata", &section) ? MIN(section.sh_size, MAX_RODATA_BYTES) : 0;
    uint32_t release = 0;
    for (uint64_t at = 0; at < total && !release; at += CHUNK - OVERLAP) {
        char *end = text + elf_read(elf, section.sh_addr + at, text, CHUNK), *found = text + 1;
        *end = 0;
        for (; !release && found < end && (found = memmem(found, end - found, prefix, length)); found++)
            if (found + OVERLAP / 2 <= end && (!found[-1] || found[-1] == '/' || found[-1] == '-'))
                release = parse_release(found + length);
    }
    free(text);
    return release ? release : 0xfff0;
}

static const struct series *series_of(const struct elf *elf) {
    for (size_t i = 0; i < COUNT_OF(unknown_builds); i++)
        if (exports(elf, unknown_builds[i])) return NULL;
    for (const struct series *series = all_series; series < all_series + COUNT_OF(all_series); series++)
        if (exports(elf, series->function))
            return series->layout.minor != PYTHON_2_7 || exports(elf, "PyString_FromString") ? series : NULL;
    return NULL;
}

bool frame_objects_identify(const struct elf *elf, struct python_build *build) {
    const struct series *series = series_of(elf);
    if (!series) return false;
    bool is_2_7 = series->layout.minor == PYTHON_2_7;
    uint32_t major = is_2_7 ? 2 : 3, minor = is_2_7 ? 7 : series->layout.minor;
    Elf64_Sym loop;
    build->layout = series->layout;
    build->version = major << 24 | minor << 16 | read_release(elf, major, minor);
    if (is_alpha_or_beta(build->version) ||
        !elf_exported(elf, is_2_7 ? "PyEval_EvalFrameEx" : "_PyEval_EvalFrameDefault", &loop))
        return false;
    build->loop_start = loop.st_value;
    build->loop_size = loop.st_size;
    return frame_objects_find_loop(elf, build) && (series->layout.minor < 7 ? find_statics : find_runtime)(elf, build);
}
