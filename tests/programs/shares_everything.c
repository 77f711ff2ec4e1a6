/* Calls, branches and loses a block, so that each of the agent's tables has something in it. */
#include <stdlib.h>

static void *pick(int number) {
    switch (number % 3) {
    case 0: return malloc(100000);
    case 1: return calloc(number, 8);
    default: return NULL;
    }
}

int main(void) {
    for (int number = 0; number < 9; number++)
        if (pick(number)) free(pick(number + 1));
}
