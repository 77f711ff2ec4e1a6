"""-systemtrace: every system call, each thread's scheduling, and page faults."""
