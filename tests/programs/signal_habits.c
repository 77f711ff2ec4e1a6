/* signal_habits HABIT: does something that a profiler's signal could disturb, while it uses the CPU in `burn`.
 * It prints what it saw, and exits with a line number if a check fails. */
#include "signal_habits/calls.h"
#include "signal_habits/masks.h"
#include "signal_habits/resources.h"
#include "signal_habits/stacks.h"

int main(int count, char **words) {
#define HABIT(name) \
    if (!strcmp(words[1], #name)) return name(), puts("unharmed"), 0
    if (count != 2) return 2;
    program = words[0];
    memset(&every, 0xff, sizeof every);
    HABIT(blocks_all);
    HABIT(waits_for_all);
    HABIT(handles_all);
    HABIT(resets_all);
    HABIT(resets_all_past_libc);
    HABIT(blocks_all_past_libc);
    HABIT(after_exec);
    HABIT(execs_with_one_pending);
    HABIT(execs_in_a_thread);
    HABIT(forks);
    HABIT(has_a_static_signal_stack);
    HABIT(frees_its_signal_stack);
    HABIT(has_a_tiny_signal_stack);
    HABIT(has_tiny_stacks);
    HABIT(profiles_itself);
    HABIT(filters_all_threads);
    HABIT(changes_ids_and_cancels);
    HABIT(makes_long_calls);
    HABIT(is_interrupted_in_long_calls);
    HABIT(works_in_a_thread_of_libcs);
    HABIT(works_in_a_thread_that_no_hook_saw);
    HABIT(has_no_memory_left);
    HABIT(has_many_brief_threads);
    HABIT(scribbles);
    HABIT(outlives_the_profiler);
    return 2;
}
