/* deny CALL[,CALL] PROGRAM [ARGS...]: runs PROGRAM under a seccomp filter, as a container would. */
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

static int deny(unsigned number) {
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    return prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, steps});
}

/* Stands in for a kernel on which the timer trigger cannot be used. The id of a thread's clock is negative. */
static int deny_cpu_timers(void) {
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_timer_create, 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args)),
        BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, 1u << 31, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    return prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){6, steps});
}

int main(int count, char **words) {
    if (count < 3 || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)) return 2;
    if (strstr(words[1], "perf_event_open") && deny(SYS_perf_event_open)) return 2;
    if (strstr(words[1], "cpu_timers") && deny_cpu_timers()) return 2;
    if (strstr(words[1], "ptrace") && deny(SYS_ptrace)) return 2;
    if (strstr(words[1], "process_vm_readv") && deny(SYS_process_vm_readv)) return 2;
    if (strstr(words[1], "pidfd_getfd") && deny(438)) return 2;
    if (strstr(words[1], "close_range") && deny(436)) return 2;
    if (strstr(words[1], "unshare") && deny(SYS_unshare)) return 2;
    execvp(words[2], words + 2);
    perror(words[2]);
    return 127;
}
