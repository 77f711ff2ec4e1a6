/* Makes a span in a library just after a dlopen, with a signal at each of its first instructions in turn. The handler
 * uses a thread-local variable. Prints how often the library forgot an outer span. x86-64 only. */
#define _GNU_SOURCE
#if defined(SPANS)
#include <pyprof.h>
void begin(void) { PYPROF_START("span"); }
void end(void) { PYPROF_STOP(); }
unsigned depth(void) { return pyprof_self_.depth; }

#elif defined(STORAGE)
static __thread int variable;
int touch(void) { return ++variable; }

#else
#include <dlfcn.h>
#include <signal.h>
#include <stdio.h>
#include <ucontext.h>

#define TRAP_FLAG 0x100
static volatile int steps_left;
static int (*touch)(void);

static void on_step(int signal, siginfo_t *info, void *context) {
    (void)signal, (void)info;
    if (steps_left--) return;
    touch();
    ((ucontext_t *)context)->uc_mcontext.gregs[REG_EFL] &= ~TRAP_FLAG;
}

static __attribute__((noinline)) void step(void) { __asm__ volatile("pushf; orl $0x100, (%%rsp); popf" ::: "memory"); }

int main(int count, char **paths) {
    if (count != 4) return 2;
    void *spans = dlopen(paths[1], RTLD_NOW);
    void (*begin)(void) = dlsym(spans, "begin"), (*end)(void) = dlsym(spans, "end");
    unsigned (*depth)(void) = dlsym(spans, "depth"), forgotten = 0;
    (touch = dlsym(dlopen(paths[2], RTLD_NOW), "touch"))();
    sigaction(SIGTRAP, &(struct sigaction){.sa_sigaction = on_step, .sa_flags = SA_SIGINFO}, NULL);
    for (int steps = 0; steps < 100; steps++) {
        begin();
        void *other = dlopen(paths[3], RTLD_NOW);
        steps_left = steps;
        step();
        begin(), end();
        forgotten += depth() != 1;
        end();
        dlclose(other);
    }
    printf("%u\n", forgotten);
}
#endif
