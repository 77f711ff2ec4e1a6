"""-allocations and -leaks. The agent counts, in native/agent/heap/; this copies its counts to the bundle."""
