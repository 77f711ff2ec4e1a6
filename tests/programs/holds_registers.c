/* For aarch64: fills registers with known values, and checks them until its input ends.
 *
 *   holds_registers spins     the general, flag and vector registers, with SVE's if the CPU has them, in a loop
 *   holds_registers sleeps    those that a call keeps, over one relative sleep of ten minutes that SIGUSR1 ends
 *
 * It prints "ready", then a line for each thing that went wrong, then "done". */
#define _GNU_SOURCE
#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/auxv.h>
#include <time.h>

#define CHECK(condition) ((condition) ? (void)0 : (void)dprintf(1, "line %d\n", __LINE__))
#define GENERAL "3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30"
#define VECTORS "0,1,2," GENERAL ",31"
#define KEPT "19,20,21,22,23,24,25,26,27,28"
#define SLEEP_S 600

/* Each returns 0 if all was as it had left it. */
long spin(long turns), spin_scalable(long turns), sleep_holding(const struct timespec *span, struct timespec *left);

__asm__(".arch_extension sve\n"
        ".macro enter name\n\\name:\n.cfi_startproc\n  stp x29, x30, [sp, -160]!\n.cfi_def_cfa_offset 160\n"
        ".cfi_offset 29, -160\n.cfi_offset 30, -152\n"
        ".irp n," KEPT "\n  str x\\n, [sp, 8 * (\\n - 17)]\n.endr\n"
        ".irp n,8,9,10,11,12,13,14,15\n  str d\\n, [sp, 8 * (\\n + 4)]\n.endr\n.endm\n"
        ".macro leave\n"
        ".irp n," KEPT "\n  ldr x\\n, [sp, 8 * (\\n - 17)]\n.endr\n"
        ".irp n,8,9,10,11,12,13,14,15\n  ldr d\\n, [sp, 8 * (\\n + 4)]\n.endr\n"
        "  ldp x29, x30, [sp], 160\n  ret\n.cfi_endproc\n.endm\n"
        ".macro expect register, value\n  sub x1, \\register, \\value\n  orr x0, x0, x1\n.endm\n"

        "enter spin\n"
        ".irp n," GENERAL "\n  mov x\\n, \\n\n.endr\n"
        ".irp n," VECTORS "\n  movi v\\n\\().16b, \\n + 1\n.endr\n"
        "  mov x1, 0xa0000000\n  msr nzcv, x1\n"
        "1:sub x0, x0, 1\n  cbnz x0, 1b\n"
        "  mrs x2, nzcv\n  eor x0, x1, x2\n"
        ".irp n," GENERAL "\n  expect x\\n, \\n\n.endr\n"
        ".irp n," VECTORS "\n  umov w2, v\\n\\().b[15]\n  expect x2, \\n+1\n.endr\n"
        "leave\n"

        "enter spin_scalable\n"
        ".irp n," VECTORS "\n  dup z\\n\\().b, \\n + 1\n.endr\n  ptrue p3.b\n"
        "1:sub x0, x0, 1\n  cbnz x0, 1b\n"
        ".irp n," VECTORS "\n  lastb w2, p3, z\\n\\().b\n  expect x2, \\n+1\n.endr\n"
        "  cntp x2, p3, p3.b\n  cntb x3\n  expect x2, x3\n"
        "leave\n"

        "enter sleep_holding\n"
        ".irp n," KEPT "\n  mov x\\n, \\n\n.endr\n"
        ".irp n,8,9,10,11,12,13,14,15\n  movi v\\n\\().8b, \\n\n.endr\n"
        "  bl nanosleep\n  add w0, w0, 1\n"
        ".irp n," KEPT "\n  expect x\\n, \\n\n.endr\n"
        ".irp n,8,9,10,11,12,13,14,15\n  umov w2, v\\n\\().b[7]\n  expect x2, \\n\n.endr\n"
        "leave\n");

static volatile sig_atomic_t was_signalled;

static void on_signal(int number) { was_signalled = number; }

static long now_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

/* A sleep that had begun again would have more left. */
static void sleep_once(void) {
    struct timespec left = {0};
    long began_ms = now_ms();
    CHECK(!sleep_holding(&(struct timespec){SLEEP_S, 0}, &left) && errno == EINTR && was_signalled);
    CHECK(now_ms() - began_ms + left.tv_sec * 1000 + left.tv_nsec / 1000000 < SLEEP_S * 1000 + 500);
}

int main(int count, char **arguments) {
    static char room[1 << 16];
    stack_t stack = {room, 0, sizeof room};
    sigset_t mask;
    sigemptyset(&mask), sigaddset(&mask, SIGUSR2), sigprocmask(SIG_SETMASK, &mask, NULL);
    sigaltstack(&stack, NULL);
    signal(SIGUSR1, on_signal);
    dprintf(1, "ready\n");
    if (count > 1 && !strcmp(arguments[1], "sleeps")) sleep_once();
    while (!poll(&(struct pollfd){0, POLLIN, 0}, 1, 0)) {
        CHECK(!spin(3000000));
        if (getauxval(AT_HWCAP) & HWCAP_SVE) CHECK(!spin_scalable(3000000));
    }
    sigaltstack(NULL, &stack), sigprocmask(SIG_SETMASK, NULL, &mask);
    CHECK(stack.ss_sp == room && !stack.ss_flags && sigismember(&mask, SIGUSR2) && !sigismember(&mask, SIGUSR1));
    dprintf(1, "done\n");
}
