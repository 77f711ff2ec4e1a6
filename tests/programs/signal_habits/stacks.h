/* Signal stacks, and stacks too small for a signal. */
#include "common.h"

static char *handler_place;

static void note_place(int number) {
    char here;
    handler_place = (char *)((unsigned long)&here + number);
    burn(BURN_MS / 4);
}

static void use_signal_stack(char *memory, size_t size) {
    stack_t before;
    burn(20);
    CHECK(!sigaltstack(&(stack_t){memory, 0, size}, &before) && before.ss_flags == SS_DISABLE && !before.ss_sp);
    handle(SIGUSR1, note_place, SA_ONSTACK);
    raise(SIGUSR1);
    CHECK(handler_place > memory && handler_place < memory + size);
    burn(BURN_MS / 2);
}

static void has_a_static_signal_stack(void) {
    static char memory[1 << 16];
    stack_t now;
    use_signal_stack(memory, sizeof memory);
    CHECK(!sigaltstack(&(stack_t){.ss_flags = SS_DISABLE}, &now) && now.ss_sp == memory);
    memset(memory, 0, sizeof memory);
    burn(BURN_MS / 2);
    CHECK(!sigaltstack(NULL, &now) && now.ss_flags == SS_DISABLE);
    for (size_t i = 0; i < sizeof memory; i++)
        CHECK(!memory[i]);
}

static char *map(size_t size) { return mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0); }

static void frees_its_signal_stack(void) {
    char *memory = map(1 << 16);
    use_signal_stack(memory, 1 << 16);
    mprotect(memory, 1 << 16, PROT_NONE);
    burn(BURN_MS);
}

static void has_a_tiny_signal_stack(void) {
    static char memory[5120];
    sigaltstack(&(stack_t){memory, 0, sizeof memory}, NULL);
    burn(BURN_MS);
    for (size_t i = 0; i < sizeof memory; i++)
        CHECK(!memory[i]);
}

static void burn_as_coroutine(void) { burn(BURN_MS / 2); }

/* It is smaller than any signal frame. */
static void *run_coroutine(void *unused) {
    ucontext_t back, coroutine;
    size_t page = getpagesize();
    char *memory = map(2 * page);
    mprotect(memory, page, PROT_NONE);
    getcontext(&coroutine);
    coroutine.uc_stack = (stack_t){memory + page, 0, 512};
    coroutine.uc_link = &back;
    makecontext(&coroutine, burn_as_coroutine, 0);
    swapcontext(&back, &coroutine);
    return unused;
}

static void has_tiny_stacks(void) {
    pthread_t thread;
    pthread_attr_t attributes;
    burn(1); /* binding a symbol takes more stack than that */
    run_coroutine(NULL);
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, sysconf(_SC_THREAD_STACK_MIN));
    CHECK(!pthread_create(&thread, &attributes, run_coroutine, NULL) && !pthread_join(thread, NULL));
}
