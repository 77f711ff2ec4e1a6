/* Prints the CPU seconds that so many calls of an empty function take. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

__attribute__((noipa)) void nothing(void) { __asm__ volatile(""); }

__attribute__((noipa)) void functions(long size) {
    for (long i = 0; i < size; i++) nothing();
}

int main(int count, char **words) {
    clock_t began = clock();
    functions(atol(words[count - 1]));
    printf("%f\n", (double)(clock() - began) / CLOCKS_PER_SEC);
}
