/* Prints the agent's table of calls: each name, and then a role or a dash for each argument. */
#include <stdio.h>

#include "agent/mpi/calls.c"

int main(void) {
    for (size_t at = 0; at < COUNT_OF(rows); at++) printf("MPI_%s %s\n", rows[at].name, rows[at].arguments);
}
