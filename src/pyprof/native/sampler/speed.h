/* Measures how fast the CPUs are while the target runs on them. The same work can take nearly twice the CPU time when
 * a core's other hardware thread is busy, or its clock is slow, and that changes many times a second.
 *
 * A thread of its own goes to the CPU of a thread that was just sampled, and times a fixed piece of work there. It does
 * so ever more rarely as the recording goes on. */
#pragma once

#include "sampler/sampler.h"

struct speed;

/* NULL if there is no thread to be had. */
struct speed *speed_start(void);
/* For the event loop: a sample of this thread stands for so much CPU time. */
void speed_note(struct speed *speed, pid_t pid, pid_t tid, uint64_t cpu_ns);
/* After the event loop has ended. Frees it, and returns how long the work took at the mean speed, or 0. */
uint64_t speed_end(struct speed *speed);
