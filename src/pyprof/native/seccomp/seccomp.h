/* The system calls that the agent makes, and whether a seccomp filter lets a process survive them. The agent and the
 * recorder both ask. Any thread; nothing here allocates or takes a lock. */
#pragma once

#include <linux/filter.h>

#include "base/base.h"

#define ANY_VALUE (-1l) /* an argument that varies. As a pointer, a size or a descriptor it is invalid. */

/* The last is not among "anything": no attach uses the timer, and it ends before a program installs a filter. */
enum call_use { USED_ALWAYS = 1, USED_FOR_LEAKS = 2, USED_TO_ATTACH = 4, USED_FOR_ANYTHING = 7, USED_FOR_TIMER = 8 };

struct agent_call {
    char name[20];
    int number;
    uint8_t use;
    bool is_harmless; /* it can be tried with these arguments, and returns */
    long arguments[4];
};

extern const struct agent_call agent_calls[];
extern const size_t agent_call_count;

/* The name of a call at which the filter may kill, trap, wait for a supervisor or feign success; or NULL. */
const char *seccomp_forbidden_call(const struct sock_filter *filter, size_t count, unsigned uses);
