/* Allocates amounts that the tests know by construction. The first argument names what it does. */
#define _GNU_SOURCE
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define APART __attribute__((noipa))
#define CHECK(condition) ((condition) ? (void)0 : abort())
#define MB (1 << 20)

static APART void *seen(void *block) { return block; }

static void *map(size_t size, int protection) { return mmap(NULL, size, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0); }

APART void by_malloc(void) { free(seen(malloc(1001))); }
APART void by_calloc(void) { free(seen(calloc(2, 501))); }
APART void by_aligned_alloc(void) { free(seen(aligned_alloc(64, 1024))); }
APART void by_memalign(void) { free(seen(memalign(256, 1004))); }
APART void by_valloc(void) { free(seen(valloc(1005))); }
APART void by_strdup(const char *text) { free(seen(strdup(text))); }
APART void by_reallocarray(void) { free(seen(reallocarray(seen(NULL), 2, 503))); }

APART void by_posix_memalign(void) {
    void *block;
    CHECK(!posix_memalign(&block, 128, 1003) && (uintptr_t)block % 128 == 0);
    free(block);
}

APART void by_realloc(void) {
    char *block = seen(realloc(seen(NULL), 100));
    strcpy(block, "kept");
    block = seen(realloc(block, 50000));
    block = seen(realloc(block, 10));
    CHECK(!strcmp(block, "kept"));
    seen(realloc(block, 0));
}

APART void *refused(size_t too_much) {
    char *block = seen(malloc(777));
    strcpy(block, "kept");
    errno = 0;
    CHECK(!seen(malloc(too_much)) && errno == ENOMEM && !seen(calloc(too_much, too_much)));
    CHECK(!seen(realloc(seen(block), too_much)) && !seen(realloc(seen(block), 1ul << 47)) && !strcmp(block, "kept"));
    errno = EDOM;
    free(seen(malloc(0)));
    CHECK(errno == EDOM);
    return block;
}

APART void by_mmap(void) {
    char *pages = map(8 * MB, PROT_READ | PROT_WRITE);
    munmap(pages + 2 * MB, 5 * MB);
    munmap(map(64 * MB, PROT_NONE), 64 * MB);
}

APART void by_mremap(void) { munmap(mremap(map(MB, PROT_READ | PROT_WRITE), MB, 2 * MB, MREMAP_MAYMOVE), 2 * MB); }

static void *kept[4000], *volatile survivor;

APART void before_peak(void) { free(seen(malloc(30 * MB))); }
APART void *xmalloc(size_t size) { return malloc(size); }
APART void at_peak(int i) { kept[i] = xmalloc(10000); }
APART void to_the_end(int i) { kept[i] = malloc(5000); }
APART void after_peak(void) { survivor = malloc(MB); }

static void every_form(void) {
    by_malloc(), by_calloc(), by_aligned_alloc(), by_memalign(), by_valloc(), by_posix_memalign(), by_realloc();
    by_strdup("seven b"), by_reallocarray(), by_mremap(), by_mmap();
}

static void every_kind(void) {
    every_form();
    kept[3999] = refused(SIZE_MAX - 3);
    before_peak();
    for (int i = 0; i < 3999; i++) i < 3000 ? at_peak(i) : to_the_end(i);
    for (int i = 0; i < 3000; i++) free(kept[i]);
    after_peak();
}

/* Each allocates 100 MiB. One round is 4 kB, which divides the step: a sampler that counts would see one of them. */
APART void tiny(void) { for (int i = 0; i < 32; i++) free(seen(malloc(32))); }
APART void small(void) { for (int i = 0; i < 4; i++) free(seen(malloc(256))); }
APART void zeroed(void) { free(seen(calloc(4, 256))); }
APART void grown(void) { free(seen(realloc(seen(malloc(256)), 768))); }
APART void near_the_step(void) { for (int i = 0; i < 1024; i++) free(seen(malloc(102400))); }
APART void large(void) { for (int i = 0; i < 100; i++) free(seen(malloc(MB))); }
APART void *in_thread(void *unused) { for (int i = 0; i < 1024; i++) free(seen(malloc(1024))); return unused; }

static void volume(void) {
    pthread_t threads[100];
    for (int i = 0; i < 100; i++) pthread_create(&threads[i], NULL, in_thread, NULL);
    for (int round = 0; round < 102400; round++) tiny(), small(), zeroed(), grown();
    near_the_step(), large();
    for (int i = 0; i < 100; i++) pthread_join(threads[i], NULL);
}

APART void in_child(void) { survivor = malloc(2 * MB); }

static void family(char *program) {
    to_the_end(0), before_peak();
    if (!fork()) free(kept[0]), in_child(), exit(0);
    wait(NULL);
    execl(program, program, "return", NULL);
}

/* Each line of input makes it allocate, and is answered. */
static void serve(void) {
    char line[16];
    at_peak(3999);
    for (int i = 0; write(1, "ready\n", 6) && read(0, line, sizeof line) > 0; i++) large(), to_the_end(i);
}

/* Nearly all its time is the allocator's: calloc clears what free gave back. */
APART void clears(void) { free(seen(calloc(1, 100000))); }

APART void busy(void) {
    void *above = seen(malloc(100000)), *wall = seen(malloc(100000));
    free(above);
    while (clock() < CLOCKS_PER_SEC / 2)
        for (int i = 0; i < 1000; i++) clears();
    free(wall);
}

/* With `is_old`, ioctl fails as it does for PAGEMAP_SCAN before Linux 6.7. */
APART void sparse(int is_old) {
    size_t words = (4ul << 40) / sizeof(void *);
    void **arena = mmap(NULL, 4ul << 40, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (arena == MAP_FAILED) exit(77);
    arena[0] = malloc(1), arena[words / 3] = malloc(2), arena[words - 1] = malloc(4);
    for (int i = 0; i < 100; i++) seen(malloc(1000));
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0), BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_ioctl, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOTTY), BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
    if (is_old)
        CHECK(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) && !prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, filter}));
}

int main(int count, char **words) {
    const char *task = count > 1 ? words[1] : "";
    if (!strcmp(task, "kinds")) every_kind();
    else if (!strcmp(task, "volume")) volume();
    else if (!strcmp(task, "family")) family(words[0]);
    else if (!strcmp(task, "forms")) every_form();
    else if (!strcmp(task, "serve")) serve();
    else if (!strcmp(task, "busy")) busy();
    else if (!strcmp(task, "sparse")) sparse(count > 2);
    else after_peak();
    if (!strcmp(task, "_exit")) _exit(0);
    if (!strcmp(task, "abort")) abort();
    if (!strcmp(task, "kill")) raise(SIGKILL);
}
