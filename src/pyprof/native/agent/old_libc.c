/* Lets an agent that was built with a new glibc load into a program that has an old one. setup.py does the rest.
 *
 * Rules: these only pass a call on. From 2.38, glibc's headers send some calls to names that older ones lack. */
unsigned long long plain_strtoull(const char *text, char **end, int base) __asm__("strtoull");
long long plain_strtoll(const char *text, char **end, int base) __asm__("strtoll");

unsigned long long __isoc23_strtoull(const char *text, char **end, int base) { return plain_strtoull(text, end, base); }
unsigned long __isoc23_strtoul(const char *text, char **end, int base) { return plain_strtoull(text, end, base); }
long long __isoc23_strtoll(const char *text, char **end, int base) { return plain_strtoll(text, end, base); }
long __isoc23_strtol(const char *text, char **end, int base) { return plain_strtoll(text, end, base); }
