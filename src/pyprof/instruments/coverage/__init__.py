"""-coverage: how often each line, basic block and branch ran."""
