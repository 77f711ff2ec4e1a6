/* An MPI that nobody knows. With -DLOOKALIKE it has the symbol by which Open MPI is recognised. */
#include <stdio.h>

#ifdef LOOKALIKE
char ompi_mpi_comm_world[512];
#endif

int MPI_Init(int *argc, char ***argv) { return puts("started") < 0; }
int MPI_Finalize(void) { return puts("ended") < 0; }

#ifdef PROGRAM
int main(void) { return MPI_Init(NULL, NULL) || getchar() == EOF || MPI_Finalize(); }
#endif
