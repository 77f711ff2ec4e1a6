/* Starts AddressSanitizer before any other library, since the agent runs before their constructors.
 * Link it with -nostartfiles -Wl,-z,initfirst. */
void __asan_init(void);

__attribute__((constructor)) static void first(void) { __asan_init(); }
