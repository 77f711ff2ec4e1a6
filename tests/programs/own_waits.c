/* With -DLIBRARY, a library whose `pause` and `sleep` are not the C library's. Without, a program that uses them. */
#include <stdio.h>

double sleep(double hours);
int paused_thrice(void);

#ifdef LIBRARY
int pause;

int paused_thrice(void) { return pause += 3; }

double sleep(double hours) { return hours / 2; }
#else
int main(void) { return printf("%d %g\n", paused_thrice(), sleep(5)) < 0; }
#endif
