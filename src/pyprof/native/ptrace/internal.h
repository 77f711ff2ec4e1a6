/* What the files of ptrace/ share. All of it runs in a tracer task, and allocates nothing. */
#pragma once

#include "ptrace/ptrace.h"

/* A task's signal handler uses these, so they must be found without __tls_get_addr, which can replace them with
 * zeros if it interrupts itself after a dlopen. glibc has about 1.6 kB for this kind, in all late libraries. */
#define PER_TASK __thread __attribute__((tls_model("initial-exec")))

#define TIMEOUT_UNKNOWN UINT64_MAX

/* task.c. Between these two the tracees may be in no state to be let go, so pyprof's death is dealt with after. */
void task_enter(void);
void task_leave(void);

/* tracee.c */
/* Takes a step towards letting all go. False once the task may end with no harm. */
bool tracees_wind_down(void);
/* For the timer's handler. */
void tracees_unblock_seize(void);
/* For the host thread, before and after the task. */
void tracees_new(void);
void tracees_free(void);

/* restart.c */
/* At the first stop since a call returned: has it made again, or marks it unfinished, if the stop cut it. */
void restart_examine(struct tracee *tracee, bool was_interrupted);
/* In its place, for a thread that has missed a signal. False if it has left that wait, or acted on the signal. */
bool restart_forgo(struct tracee *tracee);
/* Sets a stopped thread's registers for what is left of its call. */
void restart_prepare(struct tracee *tracee);
/* At a stop of a followed thread. True if the call is over, and the thread has its registers back. */
bool restart_follow(struct tracee *tracee, bool was_interrupted);
/* Whether the call would go wrong if the thread were left to itself. */
bool restart_needs_tracer(const struct tracee *tracee);

/* remainder.c */
enum remainder { REMAINDER_NONE, REMAINDER_STEP, REMAINDER_LOST };
/* The next call to make for the rest of one that has got as far as its result. */
enum remainder remainder_of(pid_t tid, const struct system_call *whole, struct system_call *step);
void remainder_add(pid_t tid, struct system_call *whole, const struct system_call *step);

/* files.c */
struct open_file {
    /* One that never blocks is FILE_OTHER. /dev/zero and /dev/urandom are endless; /dev/random may not be. */
    enum { FILE_OTHER, FILE_REGULAR, FILE_PIPE, FILE_SOCKET, FILE_TERMINAL, FILE_ENDLESS, FILE_RANDOM } kind;
    /* Of a socket. */
    enum { STREAM_UNKNOWN, STREAM_NO, STREAM_YES } stream;
    bool is_unix, has_failed, has_hung_up;
    uint64_t receive_timeout_ns, send_timeout_ns;
};

struct open_file open_file_of(pid_t tid, int descriptor);
/* 0 if it has none; or TIMEOUT_UNKNOWN. */
uint64_t call_timeout_ns(pid_t tid, const struct system_call *call);

/* signals.c */
bool is_ignored(pid_t tid, int signal);
bool has_ignored_signal_pending(pid_t tid);

/* first_argument.c. Puts it back in the `call` of a thread that has just left one, where the result has replaced it. */
enum recovered { ARGUMENT_LOST, ARGUMENT_IN_DOUBT, ARGUMENT_KNOWN, ARGUMENT_NOT_NEEDED };
enum recovered first_argument_recover(struct tracee *tracee);

/* exec.c, for a thread that has stopped on its way out of an exec. */
void exec_mend(struct tracee *tracee);

/* arch/ */
extern const uint8_t arch_call_instruction[];
extern const size_t arch_call_instruction_bytes;
/* Where the result has replaced the first argument, that must come from an earlier look, or from the next function. */
extern const bool arch_keeps_first_argument;
/* Takes from `now` the registers that `saved` may lack, if it was read at a call's entry or exit. */
void arch_keep_hidden_registers(struct user_regs_struct *saved, const struct user_regs_struct *now);
/* Sets the registers to make a call, by the instruction that ends at its pc. */
void arch_set_call(struct user_regs_struct *saved, const struct system_call *call);
/* The same at a stop inside the kernel's signal handling. If a handler runs first, the call fails with EINTR. */
void arch_restart_call(struct user_regs_struct *saved, const struct system_call *call);
/* Sets the registers as after a call that ends at `pc`, and has failed with EINTR. */
void arch_interrupt_call(struct user_regs_struct *saved, uint64_t pc);
