/* How handlers are installed and read back, and on which stack they run. */
#include "common.h"

static void *volatile returns_to;

static void note_return(int number, siginfo_t *about, void *context) {
    returns_to = __builtin_return_address(0);
    CHECK(about->si_signo == number && about->si_code == SI_TKILL && context);
}

static void reads_its_handlers_back(void) {
    struct sigaction found;
    struct {
        void *handler;
        long flags;
        void *restorer;
        long mask;
    } bare;
    handle(SIGUSR1, (void *)note_return, SA_SIGINFO | SA_RESETHAND);
    CHECK(!sigaction(SIGUSR1, NULL, &found) && found.sa_sigaction == note_return && found.sa_flags & SA_SIGINFO);
    CHECK(!syscall(SYS_rt_sigaction, SIGUSR1, NULL, &bare, 8) && bare.handler == note_return);
    raise(SIGUSR1);
    CHECK(returns_to && (!bare.restorer || returns_to == bare.restorer) && signal(SIGUSR1, note) == SIG_DFL);
    CHECK(!syscall(SYS_rt_sigaction, SIGUSR1, NULL, &bare, 8) && bare.handler == note && !(bare.flags & SA_SIGINFO));
    handle(SIGUSR1, note, 0);
#ifdef __x86_64__
    /* It puts back what it has read past the C library. */
    register long size __asm__("r10") = 8;
    long result = SYS_rt_sigaction;
    __asm__ volatile("syscall" : "+a"(result) : "D"(SIGUSR1), "S"(0L), "d"(&bare), "r"(size) : "rcx", "r11", "memory");
    handle(SIGUSR1, bare.handler, (int)bare.flags);
#endif
    CHECK(!raise(SIGUSR1) && handled == 1 && ssignal(SIGUSR1, SIG_DFL) == note);
    burn(BURN_MS);
}

/* None of these is called. */
static void has_many_handlers(void) {
    handle(SIGUSR1, note, 0);
    for (char *handler = (char *)note; handler < (char *)note + 500; handler++)
        CHECK(sysv_signal(SIGUSR1, (void *)(handler + 1)) == (void *)handler);
    burn(BURN_MS);
}

static void handles_past_libc(void) {
    CHECK(!syscall(SYS_rt_sigaction, SIGUSR1, (long[4]){(long)note}, NULL, 8));
    burn(BURN_MS);
}

static void use_much_stack(int number) {
    volatile char room[1 << 20];
    for (size_t at = sizeof room; at; at -= 1024)
        room[at - 1] = (char)number;
}

static void asks_for_a_signal_stack_and_has_none(void) {
    handle(SIGUSR1, use_much_stack, SA_ONSTACK);
    raise(SIGUSR1);
    burn(BURN_MS);
}

static char common_stack[1 << 16];

static void *burn_with_common_stack(void *unused) {
    CHECK(!sigaltstack(&(stack_t){common_stack, 0, sizeof common_stack}, NULL));
    return burn(BURN_MS), unused;
}

/* It is meant for a crash, which one thread has at most. */
static void has_one_signal_stack_for_all(void) {
    pthread_t threads[3];
    for (int i = 0; i < 3; i++)
        CHECK(!pthread_create(&threads[i], NULL, burn_with_common_stack, NULL));
    for (int i = 0; i < 3; i++)
        pthread_join(threads[i], NULL);
}
