"""-mpi: the recorder's end of native/agent/mpi."""
