/* Ties -calls to the agent's core, which calls the callbacks inside agent_enter. */
#include "agent/calls/calls.h"
#include "agent/cpython/cpython.h"

_Atomic uint32_t calls_recording;

bool calls_are_wanted(uint32_t recording) {
    static _Atomic uint32_t unwanted;
    if (recording == unwanted) return false;
    bool is_wanted = agent_setting("calls");
    *(is_wanted ? &calls_recording : &unwanted) = recording;
    return is_wanted;
}

static void start(void) {
    if (agent.beginning == BEGAN_BY_FORK) counter_forked();
    tables_start();
    calls_hook_native();
}

static void loaded(const struct library *library) {
    if (library_uses(library, "__cyg_profile_func_enter")) calls_measure_native();
    const struct python *python = agent_python();
    if (python && python->library == library && python->build.layout.minor == 11) calls_hook_profile_setters();
    if (library_symbol(library, "Py_GetVersion") && !python) tables_note(TROUBLE_PYTHON_OUT_OF_REACH);
}

/* Another library's functions may get its addresses. */
static void unloaded(const struct library *library) {
    (void)library;
    for (size_t i = 0; i < COUNT_OF(token_ages); i++) token_ages[i]++;
}

static void thread_ended(void) {
    calls_check_profile(false);
    counter_thread_ended();
}

static void exiting(void) {
    calls_check_profile(true);
    tables_end();
}

FEATURE(calls, .start = start, .loaded = loaded, .unloaded = unloaded, .python_ready = calls_start_python,
        .python_ended = tool_forget_all, .thread_ended = thread_ended, .exiting = exiting);
