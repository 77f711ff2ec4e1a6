/* Unwinds its own stack with the walker, for machines that are only emulated: an emulator has no perf events
 * and no ptrace. A timer interrupts a known chain of calls, and the handler takes the registers and the stack.
 *
 *   walk_itself SCENE SAMPLES    prints a line for each: whether it is whole, then the names, outermost first
 *
 * Build it with -rdynamic. A function that has no exported name is left out. */
#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <signal.h>
#include <stdio.h>
#include <sys/time.h>
#include <unistd.h>

#include "walk/unwind.h"

#define CALLED __attribute__((noipa))

extern void *__libc_stack_end;

static struct sample {
    struct user_regs_struct saved;
    struct window stack;
    uint8_t bytes[128 << 10];
} samples[64];
static volatile sig_atomic_t wanted, taken, is_in_scene;
static volatile int sink;

static void take_sample(int signal, siginfo_t *info, void *context) {
    (void)signal, (void)info;
    if (!is_in_scene || taken == wanted) return;
    struct sample *sample = &samples[taken];
    memcpy(&sample->saved, ((ucontext_t *)context)->uc_mcontext.regs, sizeof sample->saved);
    size_t size = MIN((uint64_t)__libc_stack_end + 64 - sample->saved.sp, sizeof sample->bytes);
    sample->stack = (struct window){sample->saved.sp, size, memcpy(sample->bytes, (void *)sample->saved.sp, size)};
    taken++;
}

/* Its return address never leaves the link register. */
CALLED void leaf(void) { sink++; }

CALLED void large_frame(void) {
    volatile char room[40000];
    room[sink & 0xff] = 1;
    leaf();
    sink += room[0];
}

CALLED void sized_at_run_time(int size) {
    volatile char room[size];
    room[0] = 1;
    large_frame();
    sink += room[0];
}

CALLED void busy(void) {
    for (is_in_scene = 1; taken < wanted;) sized_at_run_time(16 + (sink & 0xff));
    is_in_scene = 0;
}

CALLED int compare(const void *a, const void *b) { return busy(), a < b; }

CALLED void through_libc(void) { qsort((int[]){2, 1}, 2, sizeof(int), compare); }

CALLED void handler(int signal) { busy(), sink += signal; }

CALLED void faulting_leaf(void) { __builtin_trap(); }

CALLED void on_fault(int signal, siginfo_t *info, void *context) {
    mcontext_t *saved = &((ucontext_t *)context)->uc_mcontext;
    handler(signal + !info);
    saved->pc = saved->regs[30];
}

CALLED void through_signal(void) {
    sigaction(SIGTRAP, &(struct sigaction){.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO}, NULL);
    void (*volatile call)(void) = faulting_leaf;
    call();
}

/* As a just-in-time compiler's code: a frame record below its locals, and no unwind table. */
void no_table(void (*function)(void));
__asm__(".text\n.globl no_table\n.type no_table, %function\nno_table:\n"
        "  stp x29, x30, [sp, -96]!\n  mov x29, sp\n  blr x0\n  ldp x29, x30, [sp], 96\n  ret\n"
        ".size no_table, . - no_table\n");

CALLED void through_no_table(void) { no_table(busy); }

static int add_library(struct dl_phdr_info *info, size_t size, void *space) {
    static uint32_t id;
    const char *path = *info->dlpi_name ? info->dlpi_name : "/proc/self/exe";
    struct image *image = image_new(++id, path, open(path, O_RDONLY));
    for (const Elf64_Phdr *segment = info->dlpi_phdr; segment < info->dlpi_phdr + info->dlpi_phnum; segment++) {
        uint64_t start = info->dlpi_addr + segment->p_vaddr;
        if (segment->p_type == PT_LOAD && segment->p_flags & PF_X)
            space_map(space, (struct mapping){start, start + segment->p_memsz, info->dlpi_addr, image});
    }
    return !size;
}

/* The page of code that a signal handler returns to belongs to no file. */
static void add_generated_code(address_space *space) { space_map(space, (struct mapping){PAGE_BYTES, 1ull << 48, 0, NULL}); }

static void print_samples(void) {
    address_space space = {0};
    struct unwinder unwinder = {0};
    add_generated_code(&space);
    dl_iterate_phdr(add_library, &space);
    for (struct sample *sample = samples; sample < samples + taken; sample++) {
        struct registers registers = {0};
        arch_from_ptrace(&registers, &sample->saved);
        printf("%s", unwind(&unwinder, &space, registers, &sample->stack) == UNWOUND_WHOLE ? "whole" : "cut");
        for (size_t i = unwinder.frames.count; i--;) {
            const struct native_frame *frame = &unwinder.frames.items[i];
            Dl_info found = {0};
            for (const struct mapping *each = space.items; frame->image && each < space.items + space.count; each++)
                if (each->image == frame->image) dladdr((void *)(each->bias + frame->address), &found);
            if (found.dli_sname) printf(" %s", found.dli_sname);
        }
        puts("");
    }
}

int main(int count, char **words) {
    if (count != 3) return 2;
    wanted = MIN((size_t)atoi(words[2]), COUNT_OF(samples));
    sigaction(SIGALRM, &(struct sigaction){.sa_sigaction = take_sample, .sa_flags = SA_SIGINFO | SA_RESTART}, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 1000}, {0, 1000}}, NULL);
    ((void (*)(void))dlsym(RTLD_DEFAULT, words[1]))();
    print_samples();
}
