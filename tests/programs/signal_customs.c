/* signal_customs CUSTOM: relies on where and when Linux runs its own signal handlers, while it uses the CPU in `burn`.
 * It prints "unharmed", or exits with a line number if a check fails. */
#include "signal_customs/calls.h"
#include "signal_customs/handlers.h"
#include "signal_customs/placing.h"
#include "signal_customs/threads.h"

/* Reading the clock in user mode is then a fault. Only x86 has this. */
static void forbids_the_cycle_counter(void) {
    prctl(PR_SET_TSC, PR_TSC_SIGSEGV, 0, 0, 0);
    burn(BURN_MS);
}

static void only_burns(void) { burn(BURN_MS); }

static void traces_its_children(void) {
    for (int execs = 0, status; execs < 2; execs++) {
        pid_t child = fork();
        if (!child) {
            CHECK(!ptrace(PTRACE_TRACEME, 0, 0, 0));
            if (execs) CHECK(freopen("/dev/null", "w", stdout)), execl(program, program, "only_burns", NULL);
            raise(SIGTRAP), burn(BURN_MS), _exit(0);
        }
        CHECK(waitpid(child, &status, 0) == child && WSTOPSIG(status) == SIGTRAP && !ptrace(PTRACE_CONT, child, 0, 0));
        CHECK(waitpid(child, &status, 0) == child && !status);
    }
}

int main(int count, char **words) {
#define CUSTOM(name) \
    if (!strcmp(words[1], #name)) return name(), puts("unharmed"), 0
    if (count != 2) return 2;
    program = words[0];
    CUSTOM(handles_in_its_first_thread);
    CUSTOM(handles_by_the_older_call);
    CUSTOM(kills_one_thread);
    CUSTOM(aims_a_timer_at_a_thread);
    CUSTOM(profiles_itself_beside_a_thread);
    CUSTOM(keeps_signals_from_its_threads);
    CUSTOM(ignores_signals_beside_a_thread);
    CUSTOM(makes_calls_that_never_wait);
    CUSTOM(asks_for_a_signal_stack_and_has_none);
    CUSTOM(has_one_signal_stack_for_all);
    CUSTOM(is_aborted_in_its_waits);
    CUSTOM(has_its_waits_ended);
    CUSTOM(reads_its_handlers_back);
    CUSTOM(has_a_thread_that_libc_does_not_know);
    CUSTOM(has_many_handlers);
    CUSTOM(handles_past_libc);
    CUSTOM(has_timeouts_that_must_not_change);
    CUSTOM(reads_its_terminal_in_the_background);
#ifdef __x86_64__
    CUSTOM(switches_its_thread_pointer);
    CUSTOM(shares_a_word_of_its_stack);
#endif
    CUSTOM(has_c11_threads);
    CUSTOM(forbids_the_cycle_counter);
    CUSTOM(only_burns);
    CUSTOM(traces_its_children);
    return 2;
}
