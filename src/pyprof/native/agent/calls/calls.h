/* -calls: counts and times every call of Python code, and of native code built with -finstrument-functions. */
#pragma once

#include <pthread.h>
#include <signal.h>

#include "agent/calls/counter.h"

extern _Atomic uint32_t calls_recording __attribute__((visibility("hidden")));
bool calls_are_wanted(uint32_t recording);

/* The hooks outlast a recording, and the next attach may be for another instrument. */
static inline bool calls_live(void) {
    uint32_t recording = atomic_load_explicit(&agent.recording, memory_order_acquire);
    return recording && (LIKELY(recording == calls_recording) || calls_are_wanted(recording));
}

/* agent_enter and agent_leave, with signals held back in between. */
bool calls_enter_agent(sigset_t *signals);
void calls_leave_agent(const sigset_t *signals);

/* native.c */
void calls_hook_native(void);
void calls_measure_native(void);

/* python.c: what both kinds of hook report. A frame is an interpreter frame, and may be NULL. */
void calls_start_python(void);
/* Whether a function of sys, such as getprofile, gives anything but None. */
bool calls_python_has(const char *getter);
void calls_enter_python(const void *code, const void *frame, bool is_resumed);
void calls_enter_builtin(const void *callable, const void *method, const void *frame);

/* builtin_names.c */
uint32_t calls_builtin_id(const void *callable);

/* profile_hook.c, for Python 3.11 */
void calls_hook_profile_setters(void);
void calls_hook_profile(void);
void calls_notice_builtin(const char *name, void *method);
void calls_check_profile(bool is_exiting);

/* monitoring.c, from 3.12 */
bool calls_hook_monitoring(void);

/* unseen_returns.c, from 3.12 */
void calls_hold_unseen_returns(void);

/* rehearsal.c. A round makes REHEARSED_CALLS calls that do nothing, and says whether it could. */
#define REHEARSED_CALLS 100
typedef bool rehearsal_round(void *subject);
/* The ticks of the quickest of some rounds, or 0. */
uint64_t rehearse_bare(rehearsal_round *round, void *subject);
/* Sets a kind's cost from rounds with the hook in place. */
bool rehearse_hooked(enum call_kind kind, uint64_t bare_ticks, rehearsal_round *round, void *subject);
