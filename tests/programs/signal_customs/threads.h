/* Threads that pthread_create does not make, thread pointers, and words that threads share. */
#include "common.h"

static void note_plainly(int number) { handled += !!number; }

static int sleep_and_await_signal(void *done) {
    syscall(SYS_nanosleep, &(struct timespec){0, 1000}, NULL);
    stack_t stack;
    if (sigaltstack(NULL, &stack) || prctl(PR_GET_DUMPABLE) != 1 || signal(SIGUSR2, SIG_IGN) != SIG_DFL) _exit(1);
    while (!handled) {
    }
    *(_Atomic int *)done = 1;
    return 0;
}

/* Of the block that the thread pointer leads to, only the first words can be read. */
static char *foreign_block(void) {
    char *block = (char *)mmap(NULL, 2 << 20, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) + (1 << 20);
    CHECK(!mprotect(block, 64, PROT_READ | PROT_WRITE));
    return *(char **)block = block;
}

#ifdef __x86_64__
enum { SET_FS = 0x1002, GET_FS };
int arch_prctl(int, void *);

static void switches_its_thread_pointer(void) {
    char *usual, *block = foreign_block();
    CHECK(!arch_prctl(GET_FS, &usual));
    CHECK(!syscall(SYS_arch_prctl, SET_FS, block) && !arch_prctl(SET_FS, usual));
    CHECK(!arch_prctl(SET_FS, block) && !syscall(SYS_arch_prctl, SET_FS, usual));
    stack_t stack;
    CHECK(!sigaltstack(NULL, &stack) && stack.ss_flags == SS_DISABLE);
    burn(BURN_MS);
}
#endif

static void has_a_thread_that_libc_does_not_know(void) {
    static _Alignas(16) char stack[1 << 18];
    static _Atomic int done;
    char *block = foreign_block();
    handle(SIGUSR1, note_plainly, 0);
    int flags = CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD | CLONE_SETTLS;
    pid_t thread = clone(sleep_and_await_signal, stack + sizeof stack, flags, &done, NULL, block, NULL);
    CHECK(thread > 0);
    burn(BURN_MS);
    CHECK(!syscall(SYS_tgkill, getpid(), thread, SIGUSR1));
    while (!done)
        usleep(1000);
}

#ifdef __x86_64__
static _Atomic long *_Atomic counter;

static void *count_up(void *unused) {
    while (!counter) {
    }
    for (int i = 0; i < 20000000; i++)
        ++*counter;
    return handled = 1, unused;
}

/* Calls `syscall` while its lowest word, where a seventh argument would be, is a counter. Returns that. */
long call_beside_a_counter(_Atomic long *_Atomic *counter, _Atomic int *is_done);
__asm__(".text\ncall_beside_a_counter: push %rbx; push %rbx; push $0; mov %rsi, %rbx; mov %rsp, (%rdi)\n"
        "1: mov $39, %edi; call syscall@PLT; cmpl $0, (%rbx); je 1b\n"
        "pop %rax; pop %rbx; pop %rbx; ret\n");

static void shares_a_word_of_its_stack(void) {
    pthread_t thread;
    CHECK(!pthread_create(&thread, NULL, count_up, NULL));
    CHECK(call_beside_a_counter(&counter, &handled) == 20000000);
    burn(BURN_MS);
}
#endif

static int burn_and_answer(void *unused) { return (void)unused, burn(BURN_MS), -7; }

static void has_c11_threads(void) {
    thrd_t thread;
    int answer;
    CHECK(thrd_create(&thread, burn_and_answer, NULL) == thrd_success && !thrd_join(thread, &answer) && answer == -7);
}
