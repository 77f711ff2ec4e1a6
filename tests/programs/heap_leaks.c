/* Every function named loses_* loses all that it allocates, and every keeps_* keeps it in some other way.
 * With a second argument it runs on, and checks that the scan did its threads no harm. */
#define _GNU_SOURCE
#include <alloca.h>
#include <dlfcn.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

#define APART __attribute__((noipa))
#define CHECK(condition) ((condition) ? (void)0 : abort())

struct node {
    struct node *next;
    char text[40];
};

static APART void *seen(void *block) { return block; }

#ifdef LIBRARY
static __thread void *volatile in_dynamic_storage[1000];
APART void keeps_in_dynamic_tls(void) { in_dynamic_storage[999] = malloc(1010); }
#else

static void *volatile global, *volatile interior, *volatile list, *volatile tagged, *volatile empty;
static __thread void *volatile local;
static sem_t started;

APART void loses_plainly(void) { for (int i = 0; i < 1000; i++) seen(malloc(24)); }
APART void loses_large(void) { seen(malloc(3 << 20)); }

APART void loses_list(void) {
    struct node *head = NULL;
    for (int i = 0; i < 500; i++) {
        struct node *node = seen(malloc(sizeof *node));
        node->next = head;
        head = seen(node);
    }
}

APART void loses_ring(void) {
    struct node *a = seen(malloc(sizeof *a)), *b = seen(malloc(sizeof *b));
    a->next = b, b->next = a;
    seen(a);
}

APART void *loses_with_its_owner(void) { return seen(malloc(72)); }

APART void frees_only_the_owner(void) {
    void **owner = NULL;
    for (int i = 0; i < 2000; i++) {
        owner = realloc(owner, (i + 1) * sizeof *owner);
        owner[i] = loses_with_its_owner();
    }
    free(seen(owner));
}

APART void *loses_in_thread(void *unused) {
    for (int i = 0; i < 10; i++) seen(malloc(5000));
    return unused;
}

APART void keeps_in_global(void) { global = malloc(1001), empty = malloc(0); }
APART void keeps_by_interior(void) { interior = (char *)seen(malloc(1002)) + 1001; }
APART void keeps_in_tls(void) { local = malloc(1003); }

APART void keeps_in_list(void) {
    for (int i = 0; i < 100000; i++) {
        struct node *node = seen(malloc(sizeof *node));
        node->next = list;
        list = node;
    }
}

APART void keeps_in_mapping(int protection) {
    void **page = mmap(NULL, 1 << 20, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    page[70000] = malloc(1004);
    mprotect(page, 1 << 20, protection);
}

APART void keeps_under_key(void) {
    pthread_key_t key;
    pthread_key_create(&key, NULL);
    pthread_setspecific(key, malloc(1005));
}

APART void *keeps_in_register(void *unused) {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, NULL);
    void *block = malloc(1006);
    sem_post(&started);
    for (;;) CHECK(!sleep(1000)), seen(block);
    return unused;
}

#ifdef __x86_64__
/* No call is made that could save the register, and until then the pointer is inverted. */
APART uintptr_t keeps_only_in_register(void) { return ~(uintptr_t)malloc(1013); }

APART void *holds_register(void *unused) {
    uintptr_t inverted = keeps_only_in_register();
    explicit_bzero(alloca(8192), 8192);
    sem_post(&started);
    __asm__ volatile("mov %0, %%r13; not %%r13; 1: mov $34, %%eax; syscall; jmp 1b" : : "r"(inverted) : "r13", "rax", "rcx", "r11");
    return unused;
}
#else
#define holds_register keeps_in_register
#endif

APART void *keeps_on_stack(void *unused) {
    void *volatile blocks[] = {malloc(1007), malloc(1007)};
    int events = epoll_create1(0);
    sem_post(&started);
    for (;;) CHECK(epoll_wait(events, &(struct epoll_event){0}, 1, -1) >= 0), seen(blocks[1]);
    return unused;
}

/* At any moment it is as likely as not to be in the allocator, or in the agent. */
APART void *keeps_while_busy(void *unused) {
    void *blocks[64] = {0};
    sem_post(&started);
    for (unsigned i = 0;; i++) {
        void **slot = &blocks[i * 7 % 64];
        *slot = i % 3 ? realloc(*slot, i % 500 + 1) : (free(*slot), malloc(i % 90));
        seen(blocks);
        if (i % 2000 == 0) usleep(2000);
    }
    return unused;
}

static ucontext_t outer, inner;

APART void keeps_in_coroutine(void) {
    void *volatile block = malloc(1008);
    swapcontext(&inner, &outer);
    seen(block);
}

APART void keeps_coroutine(void) {
    getcontext(&inner);
    inner.uc_stack = (stack_t){malloc(65536), 0, 65536};
    makecontext(&inner, keeps_in_coroutine, 0);
    swapcontext(&outer, &inner);
}

/* Valgrind would call these two lost. */
APART void keeps_by_tag(void) { tagged = (void *)((uintptr_t)malloc(1009) | 0xfff9ul << 48); }

APART void keeps_in_kernel(void) {
    int ends[2];
    CHECK(!pipe(ends));
    epoll_ctl(epoll_create1(0), EPOLL_CTL_ADD, ends[0], &(struct epoll_event){EPOLLIN, {malloc(1011)}});
}

/* It is wrong, but works with glibc. */
APART void reads_after_free(void) {
    struct late { long first[3]; struct late *next; } *head = NULL;
    int count = 0;
    for (int i = 0; i < 5; i++) {
        struct late *node = seen(malloc(sizeof *node));
        node->next = head;
        head = node;
    }
    for (; head; head = head->next) free(seen(head)), count++;
    CHECK(count == 5);
}

static void run(void *(*function)(void *)) {
    pthread_t thread;
    pthread_create(&thread, NULL, function, NULL);
    function == loses_in_thread ? pthread_join(thread, NULL) : sem_wait(&started);
}

static void wait_for_line(void) {
    char line[16];
    CHECK(write(1, "ready\n", 6) == 6 && read(0, line, sizeof line) >= 0);
}

int main(int count, char **words) {
    void **earlier = seen(malloc(64));
    if (count > 2) wait_for_line();
    loses_plainly(), loses_large(), loses_list(), loses_ring(), frees_only_the_owner();
    keeps_in_global(), keeps_by_interior(), keeps_in_tls(), keeps_in_list(), keeps_under_key(), keeps_coroutine();
    keeps_in_mapping(PROT_READ | PROT_WRITE), keeps_in_mapping(PROT_READ);
    ((void (*)(void))dlsym(dlopen(words[1], RTLD_NOW), "keeps_in_dynamic_tls"))();
    if (!getenv("PLAIN")) keeps_by_tag(), keeps_in_kernel(), keeps_in_mapping(PROT_NONE), reads_after_free();
    sem_init(&started, 0, 0);
    run(keeps_in_register), run(holds_register), run(keeps_on_stack), run(keeps_while_busy), run(loses_in_thread);
    earlier[3] = malloc(1012);
    if (count > 2) wait_for_line(), wait_for_line();
    seen(earlier);
    exit(0);
}
#endif
