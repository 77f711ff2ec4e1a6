/* Which CPython a file holds, and where that version keeps what a walk reads. Pure but for file reads. */
#pragma once

#include "walk/elf.h"

#define PYTHON_2_7 0 /* as a layout's `minor`, so that it counts as the oldest */

/* Offsets in bytes, named STRUCTURE_FIELD. Zero, where a comment says so, means that there is none. */
struct python_layout {
    uint32_t minor;
    uint32_t runtime_interpreters;
    int32_t runtime_gil; /* to 3.11 the GIL is here, or 2.7's pointer to it; later, interpreter_gil points to it */
    uint32_t runtime_signal_flag; /* ceval.signals_pending in 3.8 to 3.11, signals.is_tripped in 3.12; else zero */
    uint32_t interpreter_next, interpreter_threads, interpreter_gil, interpreter_collecting;
    uint32_t thread_next, thread_interpreter, thread_native_id;
    uint32_t thread_frame; /* before 3.13, of the cframe, which lies on the C stack and points to the frame */
    uint32_t cframe_frame, cframe_previous; /* cframe_previous is zero from 3.13 */
    uint32_t frame_size, frame_previous, frame_code, frame_instruction, frame_owner;
    uint32_t frame_is_entry; /* zero from 3.12, which marks an entry with a frame of its own */
    uint32_t frame_copy;     /* which copy of the bytecode it runs; zero unless free-threaded, from 3.14 */
    uint32_t code_first_line, code_file, code_name, code_lines, code_bytecode, code_copies;
    uint32_t object_type, object_length, type_name, bytes_data;
    uint32_t string_state, string_kind_shift, string_length, string_ascii_data, string_data;

    /* Before 3.11: see frame_objects.h. There thread_native_id is of a pthread_t, frame_instruction of an index,
     * and code_bytecode of a pointer to a bytes object. */
    uint32_t has_frame_objects;
    uint32_t thread_gilstate_counter, frame_stack_top;
    uint32_t gil_size;       /* of a range that has the GIL and no other lock; zero if none is known */
    int32_t runtime_current; /* before 3.7, of the pointer to the thread state that has the GIL */
};

/* The same in every version from 3.11. */
enum { GIL_HOLDER = 8, GIL_LOCKED = 16, GIL_BYTES = 208, OWNED_BY_GENERATOR = 1, FIRST_ENTRY_OWNER = 3 };

/* From 3.11: where a frame has its function. From 3.14 the low bits there are tags. */
static inline uint32_t frame_function(const struct python_layout *layout) { return layout->minor == 11 ? 0 : 16; }

enum python_kind { PYTHON_NONE, PYTHON_WALKED, PYTHON_FOREIGN };

struct python_build {
    enum python_kind kind;
    uint32_t version; /* as PY_VERSION_HEX; 0 if the file does not say */
    bool free_threaded;
    uint64_t runtime;               /* the address in the file of _PyRuntime; before 3.7, of interp_head */
    uint64_t loop_start, loop_size; /* of _PyEval_EvalFrameDefault, if the file names it */
    uint64_t cold_start, cold_size; /* of the loop's rare paths, if they lie apart; known only before 3.11 */
    struct python_layout layout;
};

/* Structures still change in these. */
static inline bool is_alpha_or_beta(uint32_t version) { return (version >> 4 & 0xf) < 0xc; }

void python_identify(const struct elf *elf, struct python_build *build);
