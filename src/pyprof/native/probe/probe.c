/* The object that programs built with -fsanitize-coverage=trace-pc are linked with. It does nothing until the
 * agent finds its note and sets the listener, and needs no library. Each ELF file has a copy of its own. */
#include "probe/probe.h"

#define TEXT_OF(value) #value
#define TEXT(value) TEXT_OF(value)

static struct probe_listener *listener __asm__("pyprof_listener") __attribute__((used));

/* Weak, so that the object may be named twice on a command line. */
__attribute__((weak, visibility("hidden"))) void __sanitizer_cov_trace_pc(void) {
    struct probe_listener *found = __atomic_load_n(&listener, __ATOMIC_ACQUIRE);
    if (found) found->visit(found, __builtin_return_address(0), __builtin_dwarf_cfa(), *(void **)__builtin_frame_address(0));
}

__asm__(".pushsection .note.pyprof, \"a\", %note\n"
        ".balign 4\n"
        ".long 2f - 1f, " TEXT(PROBE_NOTE_BYTES) ", " TEXT(PROBE_NOTE_TYPE) "\n"
        "1: .asciz \"" PROBE_NOTE_NAME "\"\n"
        "2: .balign 4\n"
        ".long pyprof_listener - .\n"
        ".long __sanitizer_cov_trace_pc - .\n"
        ".popsection");
