"""-spans: reads the memory in which the span API of each process keeps its spans."""
