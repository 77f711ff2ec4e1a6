/* Another tool on MPI's profiling interface. */
#include <mpi.h>
#include <stdio.h>

static int sends;

int MPI_Init(int *argc, char ***argv) { return PMPI_Init(argc, argv); }

int MPI_Send(const void *buffer, int count, MPI_Datatype type, int dest, int tag, MPI_Comm comm) {
    return sends++, PMPI_Send(buffer, count, type, dest, tag, comm);
}

int MPI_Finalize(void) { return printf("tool: %d\n", sends), PMPI_Finalize(); }
